// Move between places. What is shown follows from the address alone, so Back, a reload and a link all agree.

import { placeIn, spell } from "./address.js";
import { editsOf } from "./edits.js";
import { recall, remember } from "./session.js";
import { get } from "./source.js";
import { blamed, blank, complain, state, update } from "./state.js";

// Browsers limit how often the address may change, and a held key would pass that.
const MS_BETWEEN_WRITES = 150;
let visits = 0;
let written = -Infinity;
let timer = null;

export function startNavigation() {
  addEventListener("popstate", follow);
  addEventListener("beforeunload", flush);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const place = placeIn(link.getAttribute("href"));
    const isSameRun = state.run && idAt(place) === state.run.id;
    go(isSameRun ? { q: state.query, raw: state.place.raw, step: state.n, ...place } : place, { isNew: true });
    if (isSameRun) update({ reveal: { what: "step" } });
  });
  follow();
}

/** A link to a step or a fork, of the open run or of another. */
export function address({ run = state.run, step, fork }) {
  return spell({ file: fileOf(run), step, fork: fork?.name });
}

/** The list of runs, as it was left. */
export const listAddress = () => recall("list") ?? "#";

/** Unless it `isNew`, it takes the place of this one in the history, so that Back does not retrace every key press. */
export const change = (changes, options) => go({ ...state.place, ...changes }, options);

export function select(n) {
  change({ step: n, fork: null });
  update({ reveal: { what: "step" } });
}

/** The server's word on a run's questions, as parts of the state. */
export function digest({ questions, busy, forks, problems }) {
  const of = (kind) => questions.filter((question) => question.kind === kind);
  return { whatIfs: of("whatif"), blames: of("blame"), busy, forks, problems };
}

function follow() {
  clearTimeout(timer);
  timer = null;
  update({ trouble: null });
  show(placeIn(location.hash)).catch(complain);
}

function go(place, { isNew = false } = {}) {
  const hash = spell(place);
  if (isNew && hash !== spell(state.place)) {
    flush();
    write("pushState", hash);
    update({ trouble: null });
  }
  show(placeIn(hash)).catch(complain);
}

/** It waits for nothing unless another run must be read. */
async function show(place) {
  const visit = ++visits;
  let id = idAt(place);
  if (id === undefined) id = await findFork(place.file);
  const opened = id !== null && id !== state.run?.id ? await open(id) : {};
  if (visit !== visits) return;
  if (id === null || !opened) {
    const isLost = !opened || place.file;
    if (isLost) await show({});
    else showList(place);
    if (isLost) update({ trouble: `There is no run ${place.file ?? place.run} here.` });
    return;
  }
  const next = { ...state, ...opened };
  const n = next.run.places.has(Number(place.step)) ? Number(place.step) : firstToSee(next);
  const fork = next.forks.find(({ name, id }) => [name, String(id)].includes(place.fork));
  const lost = place.fork && !fork ? { trouble: `This run has no fork ${place.fork}.` } : {};
  const whole = { file: fileOf(next.run), step: n, fork: fork?.name, q: place.q, raw: place.raw };
  arrive(whole, { ...opened, ...lost, n, fork: fork?.id ?? null });
}

function showList(place) {
  remember("list", spell(place));
  arrive(place, state.run ? { ...blank(), trouble: null } : {});
}

function arrive(place, changes) {
  update({ ...changes, place, query: place.q ?? "", raw: Boolean(place.raw) });
  const wait = written + MS_BETWEEN_WRITES - performance.now();
  timer ??= setTimeout(flush, wait);
  if (wait <= 0) flush();
}

function flush() {
  if (timer === null) return;
  clearTimeout(timer);
  timer = null;
  written = performance.now();
  write("replaceState", spell(state.place));
}

function write(how, hash) {
  try {
    history[how](null, "", hash);
  } catch {
    // A report in a sandboxed frame has no address of its own.
  }
}

/** Null for the list, and undefined for a name that is not known yet. */
function idAt({ file, run, step, fork }) {
  const { runs, names, is_list: isList } = state.library;
  if (file) return Object.hasOwn(names, file) ? names[file] : undefined;
  if (/^\d+$/.test(run)) return Number(run);
  return runs.length === 1 && (!isList || step || fork) ? runs[0].id : null;
}

function fileOf(run) {
  const { runs, is_list: isList } = state.library;
  return !isList && run.id === runs[0].id ? null : run.name;
}

/** An answer's fork is named after its run, and is known once that run's answers have been read. */
async function findFork(name) {
  const { names } = state.library;
  const owner = Object.keys(names).find((known) => name.startsWith(`${known}/`));
  const learn = (fork) => {
    names[fork.name] = fork.id;
    fork.forks.forEach(learn);
  };
  if (owner) (await get(`runs/${names[owner]}/answers`)).forks.forEach(learn);
  return Object.hasOwn(names, name) ? names[name] : null;
}

/** Null if there is no such run. */
async function open(id) {
  try {
    const [run, answers] = await Promise.all([get(`runs/${id}`), get(`runs/${id}/answers`)]);
    run.places = new Map(run.steps.map((step, index) => [step.n, index]));
    return { ...blank(), run, ...digest(answers), edits: run.probing ? editsOf(run) : [], trouble: null };
  } catch (error) {
    if (error.isNotFound && !(state.library.runs.length === 1 && state.library.runs[0].id === id)) return null;
    throw error;
  }
}

function firstToSee({ run, blames }) {
  return blamed(blames)?.decisive_step ?? (run.places.has(run.fork_at) ? run.fork_at : run.steps.at(-1)?.n) ?? null;
}
