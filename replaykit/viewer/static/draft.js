// The bar under the step: the edits so far, the command that matches them, and the button that asks.

import { ask } from "./asking.js";
import { byId, fill, h, show } from "./dom.js";
import { drop, flagsOf, keyOf, problemWith } from "./edits.js";
import { address } from "./navigation.js";
import { commandLine, note, warning } from "./parts.js";
import { post } from "./source.js";
import { canProbe, state, stepAt, watch } from "./state.js";
import { drawStep } from "./step.js";

const PAUSE_MS = 150;

const form = byId("draft");
const changes = h(".changes");
const samples = h("input", { type: "number", min: 1, max: 1000, required: true, oninput: check });
const submit = h("button.primary", { type: "submit" });
const replaced = h("div", { role: "status" });
const matching = h(".matching");
const labels = new Map(); // The server's line for each edit. An old one stays until the new one comes.
let timer;
let checks = 0;

const problem = () => state.edits.map(problemWith).find(Boolean);

export function startDraft() {
  fill(form, h(".draft-line", changes, h("label", samples, "samples"), submit), replaced, matching);
  watch(["run"], () => {
    samples.value = state.run?.probing?.samples ?? "";
    labels.clear();
  });
  watch(["run", "n", "fork", "edits"], draw);
  watch(["run", "busy", "edits"], () => (submit.disabled = state.busy !== null || Boolean(problem())));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!submit.disabled) ask("whatif", flags()).catch((error) => show(matching, warning(error.message)));
  });
}

function flags() {
  const size = Number(samples.value) === state.run.probing.samples ? [] : ["--samples", samples.value];
  return [...(state.edits.length ? flagsOf(state.edits) : ["--from", String(state.n)]), ...size];
}

function draw() {
  form.hidden = !canProbe() || state.fork !== null || state.n === null;
  if (form.hidden) return;
  const hasEdits = state.edits.length > 0;
  const lost = state.replaced.map(keyOf).join(", ");
  form.classList.toggle("ready", hasEdits);
  submit.classList.toggle("primary", hasEdits);
  fill(submit, hasEdits ? "What if" : `Go live from step ${state.n}`);
  show(replaced, lost && note(`This replaces the edit of ${lost}: a step has only one outcome.`));
  drawChanges();
  check();
}

function drawChanges() {
  const what = stepAt(state.n).kind === "model" ? "Edit the reply or a message" : "Change a value above";
  fill(changes, state.edits.length ? state.edits.map(chip) : h("span.faint", `${what} to ask what if.`));
}

function chip(edit) {
  const onclick = () => {
    labels.delete(keyOf(edit));
    drop(edit);
    drawStep();
  };
  const label = (!problemWith(edit) && labels.get(keyOf(edit))) || keyOf(edit);
  return h(
    "span.chip",
    h("a", { href: address({ step: edit.step }), title: label }, h("code", label)),
    h("button.quiet", { type: "button", onclick, "aria-label": `Undo the edit of ${keyOf(edit)}` }, "×"),
  );
}

/** The server spells the command, and says at once if an edit cannot apply. */
function check() {
  const number = ++checks;
  const { run, edits } = state;
  clearTimeout(timer);
  if (!edits.length || problem()) return show(matching, warning(problem()));
  timer = setTimeout(async () => {
    if (state.run !== run) return;
    const checked = await post(`runs/${run.id}/check`, flags()).catch((error) => ({ error }));
    if (number !== checks || state.run !== run) return;
    edits.forEach((edit, index) => labels.set(keyOf(edit), checked.changes?.[index]));
    drawChanges();
    show(matching, checked.error ? warning(checked.error.message) : commandLine(checked.command));
  }, PAUSE_MS);
}
