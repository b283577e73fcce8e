// The keyboard, the help that lists its keys and the page's words, and the choice of light or dark.

import { byId, fill, h } from "./dom.js";
import { change, select } from "./navigation.js";
import { clearSearch, nextMatch } from "./search.js";
import { blamed, findingsOn, state, stepAt } from "./state.js";
import { glossary } from "./terms.js";

const sameAgent = (step) => step.agent === stepAt(state.n).agent;
const isTroubled = (step) => step.status !== "ok" || findingsOn(step.n).length > 0;

const KEYS = [
  [["j", "ArrowDown"], "Next step", () => move(1)],
  [["k", "ArrowUp"], "Previous step", () => move(-1)],
  [["]"], "This agent's next step", () => move(1, sameAgent)],
  [["["], "This agent's previous step", () => move(-1, sameAgent)],
  [["g", "Home"], "First step", () => select(state.run.steps[0].n)],
  [["G", "End"], "Last step", () => select(state.run.steps.at(-1).n)],
  [["f"], "Next error or finding", () => move(1, isTroubled) || move(1, isTroubled, 0)],
  [["d"], "The decisive step", () => select(blamed()?.decisive_step ?? state.diagnosis?.decisive_step ?? state.n)],
  [["n"], "Next match", () => nextMatch(1)],
  [["N"], "Previous match", () => nextMatch(-1)],
  [["r"], "Raw or readable", () => change({ raw: state.raw ? null : "1" })],
  [["e"], "Edit the result", edit],
];
const KEYS_ANYWHERE = [
  [["/"], "Search", () => byId("query").select()],
  [["t"], "Light or dark", switchTheme],
  [["?"], "These words and keys", () => byId("keys").showModal()],
];

export function startKeys() {
  const line = ([keys, meaning]) => [
    h(
      "dt",
      keys.map((key) => h("kbd", { ArrowDown: "↓", ArrowUp: "↑" }[key] ?? key)),
    ),
    h("dd", meaning),
  ];
  const others = [
    [["Ctrl+Enter"], "Ask what if, while editing"],
    [["Esc"], "Leave a box, or clear the search"],
  ];
  const keys = h("dl", [...KEYS, ...KEYS_ANYWHERE, ...others].map(line));
  fill(
    byId("keys"),
    h(
      ".help",
      { tabindex: -1, autofocus: true },
      h("section", h("h2", "Words"), glossary()),
      h("section", h("h2", "Keys"), keys),
    ),
  );
  byId("keys").addEventListener("click", (event) => event.target.matches("summary") || byId("keys").close());
  byId("help").addEventListener("click", () => byId("keys").showModal());
  byId("theme").addEventListener("click", switchTheme);
  document.addEventListener("keydown", press);
  remembering(() => (document.documentElement.dataset.theme = localStorage.getItem("replaykit-theme") ?? ""));
}

function press(event) {
  const isTyping = event.target.matches("input, textarea, select");
  if (event.key === "Escape") {
    if (!isTyping || event.target === byId("query")) clearSearch();
    event.target.blur();
  }
  if (isTyping || event.ctrlKey || event.metaKey || byId("keys").open) return;
  const found = [...(state.n === null ? [] : KEYS), ...KEYS_ANYWHERE].find(([keys]) => keys.includes(event.key));
  if (!found) return;
  event.preventDefault();
  found[2]();
}

function move(direction, applies = () => true, from = state.n) {
  const { steps } = state.run;
  const next =
    direction > 0
      ? steps.find((step) => step.n > from && applies(step))
      : steps.findLast((step) => step.n < from && applies(step));
  if (next) select(next.n);
  return next;
}

function edit() {
  const box = () => document.querySelector("#step .result textarea");
  if (!box()) document.querySelector("#step .result .edit")?.click();
  box()?.focus();
  box()?.select();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  remembering(() => localStorage.setItem("replaykit-theme", dataset.theme));
}

function remembering(use) {
  try {
    use();
  } catch {
    // A report in a sandboxed frame has no storage, and follows the system's choice.
  }
}
