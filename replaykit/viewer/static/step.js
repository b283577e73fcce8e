// The middle of the page: the selected step in full, or a fork beside the run.

import { conversation } from "./conversation.js";
import { comparison } from "./diff.js";
import { byId, fill, h } from "./dom.js";
import { editOnDemand, valueSection } from "./editing.js";
import { count, duration, indented } from "./format.js";
import { address, change } from "./navigation.js";
import { agentName, copyButton, note, stepLink, titleOf, warning } from "./parts.js";
import { findingCard } from "./readings.js";
import { get } from "./source.js";
import { findingsOn, state, stepAt, update, watch } from "./state.js";
import { coloured, folded, marked } from "./text.js";
import { stepTags } from "./timeline.js";

const pane = byId("step");
const top = h(".step-top");
const body = h(".step-body");
let loaded = { path: null };
let isLoading = false;

export function startStep() {
  fill(pane, top, body);
  watch(["run", "n", "fork"], load);
  watch(["raw", "query"], drawStep);
  // The body is left alone, since somebody may be typing in it.
  watch(["run", "n", "fork", "raw", "blames", "diagnosis", "handoffs"], drawTop);
  watch(["matches", "diagnosis"], showMatch);
}

export function drawStep() {
  if (loaded.path !== wanted() || !loaded.path) return;
  const { found, error } = loaded;
  if (error) fill(body, warning(error.message));
  else if (state.fork !== null) fill(body, comparison(found));
  else fill(body, state.raw ? raw(found) : readable(found));
  showMatch();
}

function wanted() {
  const { run, n, fork } = state;
  if (!run || (n === null && fork === null)) return null;
  return fork === null ? `runs/${run.id}/steps/${n}` : `runs/${run.id}/diff/${fork}`;
}

/** One request at a time, so that holding a key down does not queue a request for every step passed. */
async function load() {
  if (isLoading) return;
  isLoading = true;
  while (loaded.path !== wanted()) {
    const path = wanted();
    body.ariaBusy = "true";
    loaded = path
      ? await get(path).then(
          (found) => ({ path, found }),
          (error) => ({ path, error }),
        )
      : { path };
  }
  isLoading = false;
  body.ariaBusy = "false";
  pane.scrollTop = 0;
  if (loaded.path) drawStep();
  else fill(body, note("This run ended before its first step."));
}

function drawTop() {
  const step = state.run && state.fork === null && stepAt(state.n);
  if (!step) return fill(top);
  const link = () => new URL(address({ step: step.n }), location.href).href;
  const toAnswers = () => update({ reveal: { what: "side" } });
  const mode = (label, isRaw) =>
    h(
      "button",
      { "aria-pressed": String(state.raw === isRaw), onclick: () => change({ raw: isRaw ? "1" : null }) },
      label,
    );
  return fill(
    top,
    h(
      "header",
      h("h2", h("span.faint", `Step ${step.n}`), " ", titleOf(step)),
      stepTags(step),
      h(
        ".tools",
        h("button.quiet.small.to-answers", { onclick: toAnswers }, "Answers ↓"),
        copyButton("Copy link", link),
        h(".switch", mode("Readable", false), mode("Raw", true)),
      ),
    ),
    h(
      "p.facts",
      facts(step)
        .filter(Boolean)
        .map((fact) => h("span", fact)),
    ),
    findingsOn(step.n).map((finding) => findingCard(finding, true)),
  );
}

function facts(step) {
  const givers = state.handoffs.filter(([, to]) => to === step.n).map(([from]) => from);
  const isWork = step.kind !== "input";
  return [
    isWork && agentName(step.agent),
    { tool: "tool call", database: "database query", input: "given to the run" }[step.kind],
    step.tokens && `${count(step.tokens[0])} tokens in, ${count(step.tokens[1])} out`,
    isWork && step.seconds > 0 && duration(step.seconds),
    step.at && h("code", step.at),
    step.parent && ["inside ", stepLink(step.parent)],
    ...givers.map((n) => ["from ", stepLink(n, `${stepAt(n).agent}, step ${n}`)]),
    step.source_id && ["source ", h("code", step.source_id)],
  ];
}

function readable(detail) {
  const step = stepAt(detail.n);
  const { n, values } = detail;
  const asked = step.kind === "tool" ? "Arguments" : "Request";
  return [
    values.request && detail.request !== "{}" && valueSection(asked, n, "request", values.request),
    detail.statement && h("section", h("header", h("h3", "Query")), folded("pre", detail.statement)),
    conversation(detail),
    detail.error && h("section.failure", h("header", h("h3", "Error")), folded("pre", detail.error)),
    step.status === "unfinished" &&
      warning("This call started, and the recording ends before its outcome. It may have taken effect."),
    !detail.reply && valueSection(step.kind === "input" ? "Input" : "Result", n, "result", values.result),
    step.kind !== "input" && raising(step),
  ];
}

function raising({ n, kind }) {
  const placeholder = ["tool", "database"].includes(kind) ? "TimeoutError, or KeyError: order" : "503, or TimeoutError";
  const place = { step: n, target: "raise", format: "error" };
  const [button, holder] = editOnDemand("Make this step fail…", null, place, "", placeholder);
  return button && h("section.raising", button, h("h3", "Fail with"), holder);
}

function raw({ request, result, error, heads }) {
  const part = (title, text, head) =>
    (text !== null || head) &&
    h(
      "section",
      h("header", h("h3", title), text !== null && copyButton("Copy", () => text)),
      head && h("pre.head", marked(head)),
      text !== null && folded("pre", indented(text), { lines: 200, draw: coloured }),
    );
  return [part("Request", request, heads.request), part("Result", result, heads.result), part("Error", error)];
}

/** A match may lie in what the readable form leaves out, such as a tool's description. Then it is quoted. */
function showMatch() {
  body.querySelector(".quoted-match")?.remove();
  if (state.fork !== null || loaded.path !== wanted() || !state.matches?.has(state.n)) return;
  const marks = () => [...body.querySelectorAll("mark, .found")].filter((mark) => mark.offsetParent);
  if (!marks().length) body.prepend(h("p.note.quoted-match", "Found in: ", marked(state.matches.get(state.n))));
  const { top, bottom } = marks()[0]?.getBoundingClientRect() ?? {};
  const floor = Math.min(pane.getBoundingClientRect().bottom, innerHeight - byId("draft").offsetHeight);
  if (bottom > floor || top < byId("verdict").getBoundingClientRect().bottom)
    marks()[0].scrollIntoView({ block: "center" });
}
