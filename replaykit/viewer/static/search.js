// Find the steps that added a text to the run, and move between them.

import { byId, fill } from "./dom.js";
import { count } from "./format.js";
import { select } from "./navigation.js";
import { get } from "./source.js";
import { complain, state, update, watch } from "./state.js";
import { queryPattern } from "./text.js";

const box = byId("query");

export function startSearch() {
  box.addEventListener("focus", () => state.run && textsOf(state.run).catch(complain));
  box.addEventListener("input", () => update({ query: box.value }));
  box.addEventListener("keydown", (event) => event.key === "Enter" && nextMatch(event.shiftKey ? -1 : 1));
  watch(["run"], clearSearch);
  watch(["query"], () => search().catch(complain));
  watch(["query", "matches", "n"], drawCount);
}

export function clearSearch() {
  box.value = "";
  update({ query: "" });
}

export function nextMatch(direction) {
  const found = [...(state.matches ?? [])];
  const next =
    direction > 0 ? (found.find((n) => n > state.n) ?? found[0]) : (found.findLast((n) => n < state.n) ?? found.at(-1));
  if (next) select(next);
}

function textsOf(run) {
  return (run.texts ??= get(`runs/${run.id}/texts`));
}

async function search() {
  const { run, query } = state;
  const pattern = queryPattern();
  if (!run || !pattern) return update({ matches: null });
  const texts = await textsOf(run);
  if (run !== state.run || query !== state.query) return;
  const found = run.steps.filter((step, index) => pattern.test(texts[index])).map((step) => step.n);
  update({ matches: new Set(found) });
  if (found.length && !state.matches.has(state.n)) select(found[0]);
}

function drawCount() {
  const { run, matches, n } = state;
  if (!run || !queryPattern()) return fill(byId("hits"));
  if (!matches) return fill(byId("hits"), "…");
  const place = [...matches].indexOf(n) + 1;
  return fill(byId("hits"), place ? `${count(place)} of ${count(matches.size)}` : `${count(matches.size)} found`);
}
