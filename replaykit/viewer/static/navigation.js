// The address says what is shown: #run=0&step=5, or #run=0&fork=3. Links only change the address.

import { get, post } from "./source.js";
import { blamed, blank, complain, state, update } from "./state.js";

const POLL_MS = 250;
let visits = 0;
let timer;

export function address(place) {
  const whole = { run: state.run?.id, ...place };
  if (whole.run === 0 && state.library.runs.length === 1) delete whole.run;
  return `#${new URLSearchParams(whole)}`;
}

/** Without an entry in the history, so that Back does not retrace every key press. */
export function select(n) {
  update({ n, fork: null });
  // Browsers limit how often the address may change, and a held key would pass that.
  clearTimeout(timer);
  timer = setTimeout(() => history.replaceState(null, "", address({ step: n })), 100);
}

export async function follow() {
  clearTimeout(timer);
  const visit = ++visits;
  const asked = new URLSearchParams(location.hash.slice(1));
  const number = (name) => (/^\d+$/.test(asked.get(name)) ? Number(asked.get(name)) : null);
  const { runs } = state.library;
  const id = number("run") ?? (runs.length === 1 ? runs[0].id : null);
  if (id === null) return update({ ...blank(), trouble: null });
  let opened = {};
  if (id !== state.run?.id) {
    const [run, answers] = await Promise.all([get(`runs/${id}`), get(`runs/${id}/answers`)]);
    if (visit !== visits) return;
    run.places = new Map(run.steps.map((step, index) => [step.n, index]));
    opened = { ...blank(), run, ...digest(answers), trouble: null };
  }
  const { run, blame, n } = { ...state, ...opened };
  const step = run.places.has(number("step")) ? number("step") : (n ?? firstToSee(run, blame));
  update({ ...opened, n: step, fork: number("fork") });
  if (opened.run) await readFurther(run);
}

/** Ask the server to do something for the open run, and keep up with its answer. */
export async function ask(action, flags) {
  await post(`runs/${state.run.id}/${action}`, flags);
  await poll(state.run);
}

function firstToSee(run, blame) {
  return blame?.answer?.decisive_step ?? (run.places.has(run.fork_at) ? run.fork_at : run.steps.at(-1)?.n) ?? null;
}

/** These take longer on a long run, so the timeline does not wait for them. */
async function readFurther(run) {
  if (state.busy !== null) await poll(run);
  for (const part of ["handoffs", "diagnosis", "grounding"]) {
    const found = await get(`runs/${run.id}/${part}`);
    if (state.run !== run) return;
    update({ [part]: found });
  }
}

async function poll(run) {
  clearTimeout(run.timer);
  const answers = await get(`runs/${run.id}/answers`);
  if (state.run !== run) return;
  // Only what changed, or a panel would be redrawn under the pointer four times a second.
  const news = Object.entries(digest(answers)).filter(([key, it]) => JSON.stringify(it) !== JSON.stringify(state[key]));
  const wasSearching = state.blame?.state === "running";
  update(Object.fromEntries(news));
  if (wasSearching && blamed() && !state.edits.size) select(blamed().decisive_step);
  if (answers.busy !== null) run.timer = setTimeout(() => poll(run).catch(complain), POLL_MS);
}

function digest({ questions, busy, forks }) {
  const of = (kind) => questions.filter((question) => question.kind === kind);
  return { questions: of("whatif"), blame: of("blame").at(-1) ?? null, busy, forks };
}
