// All that the page knows, and who is told when a part of it changes.

const watchers = [];

/** What belongs to the open run, and is forgotten with it. */
export const blank = () => ({
  run: null,
  n: null, // The selected step.
  fork: null, // The fork that is being compared with the run, in the step's place.
  whatIfs: [], // These and the blames are questions, the oldest first.
  blames: [],
  problems: [], // Why an answer could not be read or kept.
  busy: null, // The run that is being probed, which may be another.
  forks: [],
  handoffs: [],
  diagnosis: null,
  grounding: null,
  edits: [], // See edits.js.
  replaced: [], // Those that the latest edit took the place of.
  matches: null, // For each step that the search found, the words around the match.
});

export const state = {
  library: null,
  groups: undefined, // Triage's. Null if the page has none to show.
  place: null, // See address.js. Only navigation.js changes it, and with it run, n, fork, raw and query.
  raw: false,
  query: "",
  reveal: null, // What the user last asked to see.
  trouble: null,
  isOffline: false,
  ...blank(),
};

export function watch(keys, react) {
  watchers.push({ keys, react });
}

export function update(changes) {
  const changed = Object.keys(changes).filter((key) => state[key] !== changes[key]);
  Object.assign(state, changes);
  for (const { keys, react } of watchers) {
    if (keys.some((key) => changed.includes(key))) react();
  }
}

export const complain = (error) => update({ trouble: error.message });
export const stepAt = (n) => state.run.steps[state.run.places.get(n)];
export const canProbe = () => Boolean(state.run?.probing && !state.run.probing.refusal);

/** The blame that stands. A later search that settles nothing does not unseat one that did. */
export function standingBlame(blames = state.blames) {
  const answered = blames.filter((question) => question.answer);
  const isSettled = (question) => question.is_current && question.answer.verdict !== "inconclusive";
  return answered.findLast(isSettled) ?? answered.at(-1);
}

/** Its answer, if it named a step. */
export function blamed(blames) {
  const answer = standingBlame(blames)?.answer;
  return answer?.verdict === "found" ? answer : null;
}

/** The names that blame gives to a step, gravest first. */
export function blameOn(n) {
  const found = blamed();
  const names = found ? ["decisive", "origin", "trigger"].filter((name) => found[`${name}_step`] === n) : [];
  return names.includes("decisive") ? ["decisive"] : names;
}

export const findingsOn = (n) => state.diagnosis?.findings.filter((finding) => finding.step === n) ?? [];
