// All that the page knows, and who is told when a part of it changes.

const watchers = [];

/** What belongs to the open run, and is forgotten with it. */
export const blank = () => ({
  run: null,
  n: null, // The selected step.
  fork: null, // The fork that is being compared with the run, in the step's place.
  questions: [],
  blame: null, // The last question of that kind.
  busy: null, // The run that is being probed, which may be another.
  forks: [],
  handoffs: [],
  diagnosis: null,
  grounding: null,
  edits: new Map(), // From a target, such as 5.result.state, to what was typed for it.
  matches: null,
});

export const state = { library: null, raw: false, query: "", trouble: null, ...blank() };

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

/** Blame's answer, if it named a step. */
export const blamed = () => (state.blame?.answer?.verdict === "found" ? state.blame.answer : null);

/** The names that blame gives to a step, gravest first. */
export function blameOn(n) {
  const found = blamed();
  const names = found ? ["decisive", "origin", "trigger"].filter((name) => found[`${name}_step`] === n) : [];
  return names.includes("decisive") ? ["decisive"] : names;
}

export const findingsOn = (n) => state.diagnosis?.findings.filter((finding) => finding.step === n) ?? [];
