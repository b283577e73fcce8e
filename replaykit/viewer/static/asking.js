// Ask the server about the open run, and keep up with its answers.

import { h } from "./dom.js";
import { fileName } from "./format.js";
import { change, digest } from "./navigation.js";
import { get, post } from "./source.js";
import { blamed, complain, state, update, watch } from "./state.js";

const POLL_MS = 250;

export function startAsking() {
  watch(["run"], () => state.run && readFurther(state.run).catch(complain));
}

export async function ask(action, body) {
  const { run } = state;
  try {
    await post(`runs/${run.id}/${action}`, body);
  } catch (error) {
    poll(run).catch(complain); // A request whose reply was lost may have arrived all the same.
    throw error;
  }
  await poll(run);
  if (state.run === run && ["whatif", "blame"].includes(action)) update({ reveal: { what: action } });
}

/** Download the run as one page, with its answers and their forks. */
export async function save() {
  const { run } = state;
  const page = new Blob([await post(`runs/${run.id}/save`)], { type: "text/html" });
  const download = `${fileName(run.name).replace(/\.\w+$/, "")}-post-mortem.html`;
  h("a", { href: URL.createObjectURL(page), download }).click();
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
  const number = (run.polls = (run.polls ?? 0) + 1);
  clearTimeout(run.timer);
  const answers = await get(`runs/${run.id}/answers`);
  if (state.run !== run || number !== run.polls) return;
  // Only what changed, or a panel would be redrawn under the pointer four times a second.
  const news = Object.entries(digest(answers)).filter(([key, it]) => JSON.stringify(it) !== JSON.stringify(state[key]));
  const before = blamed();
  const wasSearching = state.blames.at(-1)?.state === "running";
  update(Object.fromEntries(news));
  const listed = state.library.runs.find(({ id }) => id === run.id);
  if (listed) listed.answers = answers.questions.filter((question) => question.answer).length;
  const isFound = wasSearching && state.blames.at(-1).state === "answered" && blamed() && blamed() !== before;
  if (isFound && !state.edits.length) change({ step: blamed().decisive_step, fork: null });
  if (state.fork !== null && !state.forks.some(({ id }) => id === state.fork)) change({ fork: null });
  if (answers.busy !== null) run.timer = setTimeout(() => poll(run).catch(complain), POLL_MS);
}
