// The bar under the step: the edits so far, the command that matches them, and the button that asks.

import { byId, fill, h, show } from "./dom.js";
import { forget } from "./editing.js";
import { shorten } from "./format.js";
import { ask } from "./navigation.js";
import { commandLine, warning } from "./parts.js";
import { post } from "./source.js";
import { canProbe, state, stepAt, watch } from "./state.js";
import { drawStep } from "./step.js";

const PAUSE_MS = 150;

const form = byId("draft");
const changes = h(".changes");
const samples = h("input", { type: "number", min: 1, max: 1000, required: true, oninput: check });
const submit = h("button.primary", { type: "submit" });
const matching = h(".matching");
let timer;
let checks = 0;

export function startDraft() {
  fill(form, h(".draft-line", changes, h("label", samples, "samples"), submit), matching);
  watch(["run"], () => (samples.value = state.run?.probing?.samples ?? ""));
  watch(["run", "n", "fork", "edits"], draw);
  watch(["busy"], () => (submit.disabled = state.busy !== null));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (state.busy !== null) return;
    try {
      await ask("whatif", flags());
      byId("whatif").scrollIntoView({ block: "nearest" });
    } catch (error) {
      show(matching, warning(error.message));
    }
  });
}

function flags() {
  const words = [...state.edits].flatMap(([target, { value }]) => {
    const raised = /^(\d+)\.raise$/.exec(target);
    return raised ? ["--raise", `${raised[1]}=${value}`] : ["--set", `${target}=${value}`];
  });
  const size = Number(samples.value) === state.run.probing.samples ? [] : ["--samples", samples.value];
  return [...(words.length ? words : ["--from", String(state.n)]), ...size];
}

function draw() {
  form.hidden = !canProbe() || state.fork !== null;
  if (form.hidden) return;
  const hasEdits = state.edits.size > 0;
  const what = stepAt(state.n).kind === "model" ? "Edit the reply or a message" : "Change a value above";
  form.classList.toggle("ready", hasEdits);
  submit.classList.toggle("primary", hasEdits);
  fill(submit, hasEdits ? "What if" : `Go live from step ${state.n}`);
  fill(changes, hasEdits ? [...state.edits].map(chip) : h("span.faint", `${what} to ask what if.`));
  check();
}

function chip([target, { text }]) {
  const onclick = () => {
    forget((other) => other === target);
    drawStep();
  };
  const undo = h("button.quiet", { type: "button", onclick, "aria-label": `Undo the edit of ${target}` }, "×");
  return h("span.chip", h("code.line", `${target} = ${shorten(text, 60)}`), undo);
}

/** The server spells the command, and says at once if an edit cannot apply. */
function check() {
  const number = ++checks;
  clearTimeout(timer);
  if (!state.edits.size) return show(matching);
  timer = setTimeout(async () => {
    if (!canProbe()) return;
    const checked = post(`runs/${state.run.id}/check`, flags());
    const content = await checked.then(
      ({ command }) => commandLine(command),
      (error) => warning(error.message),
    );
    if (number === checks) show(matching, content);
  }, PAUSE_MS);
}
