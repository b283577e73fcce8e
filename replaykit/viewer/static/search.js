// Find the steps that added a text to the run, and move between them.

import { byId, fill } from "./dom.js";
import { count } from "./format.js";
import { change, select } from "./navigation.js";
import { get } from "./source.js";
import { complain, state, update, watch } from "./state.js";
import { queryPattern } from "./text.js";

const AROUND = 120;

const box = byId("query");
let isTyped = false; // A search that comes with the address leaves the address's step alone.

export function startSearch() {
  box.addEventListener("focus", () => state.run && textsOf(state.run).catch(complain));
  box.addEventListener("input", () => {
    isTyped = Boolean(state.run);
    change({ q: box.value, rows: null });
  });
  box.addEventListener("keydown", (event) => event.key === "Enter" && nextMatch(event.shiftKey ? -1 : 1));
  watch(["run", "query"], () => {
    if (box.value !== state.query) box.value = state.query;
    search().catch(complain);
  });
  watch(["run", "query", "matches", "n"], drawCount);
}

export const clearSearch = () => change({ q: null });

export function nextMatch(direction) {
  const found = [...(state.matches?.keys() ?? [])];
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
  const matches = new Map();
  run.steps.forEach(({ n }, index) => {
    const at = texts[index].search(pattern);
    if (at >= 0) matches.set(n, texts[index].slice(Math.max(0, at - AROUND), at + query.length + AROUND));
  });
  const [first] = matches.keys();
  if (isTyped && first) select(matches.has(state.n) ? state.n : first);
  isTyped = false;
  update({ matches });
}

function drawCount() {
  const { run, matches, n } = state;
  if (!run || !queryPattern()) return fill(byId("hits"));
  if (!matches) return fill(byId("hits"), "…");
  const place = [...matches.keys()].indexOf(n) + 1;
  return fill(byId("hits"), place ? `${count(place)} of ${count(matches.size)}` : `${count(matches.size)} found`);
}
