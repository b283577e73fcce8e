// The steps in order. Only the rows in view exist, so a long run costs no more than a short one.

import { byId, fill, h } from "./dom.js";
import { foldQueries } from "./folds.js";
import { duration } from "./format.js";
import { Lanes, ROW } from "./lanes.js";
import { select } from "./navigation.js";
import { agentName, titleOf } from "./parts.js";
import { blameOn, findingsOn, state, stepAt, watch } from "./state.js";
import { TERMS } from "./terms.js";
import { marked } from "./text.js";

const SPARE_ROWS = 8;
const DEEPEST_INSET = 4;
const SHORTEST_TIME = 0.05;
const RAIL_SLOTS = 250;

const rows = byId("rows");
const sheet = h(".sheet");
let shown;
let lanes;
let drawn = "";

export function startTimeline() {
  fill(rows, sheet);
  const whenOpen = (draw) => () => state.run && draw();
  watch(["run"], whenOpen(open));
  watch(["run", "n", "blames", "diagnosis", "matches"], whenOpen(layOut));
  watch(["run", "n", "matches", "reveal"], whenOpen(reveal));
  watch(
    ["run", "n", "blames", "handoffs", "diagnosis", "matches"],
    whenOpen(() => drawRows(true)),
  );
  watch(["run", "blames", "diagnosis", "matches"], whenOpen(drawRail));
  rows.addEventListener("scroll", whenOpen(drawRows), { passive: true });
  // What is said of the run above the timeline grows as it is read, and may push the chosen row out of view.
  [reveal, drawRows].forEach((draw) => new ResizeObserver(whenOpen(draw)).observe(rows));
}

export function stepTags(step) {
  const findings = findingsOn(step.n);
  return [
    blameOn(step.n).map((name) => h(`span.tag.${name}`, { title: TERMS[name] }, name)),
    step.status !== "ok" && h(`span.tag.${step.status}`, step.status),
    step.edited && h("span.tag.edited", "edited"),
    step.source && h("span.tag", { title: "Where its answer came from" }, step.source),
    findings.length > 0 &&
      !blameOn(step.n).length &&
      h("span.tag.finding", { title: findings.map((it) => it.summary).join("\n") }, "finding"),
  ]
    .flat()
    .filter(Boolean);
}

function open() {
  const { run } = state;
  sheet.style.setProperty("--digits", `${String(run.steps.at(-1)?.n ?? 0).length}ch`);
  rows.scrollTop = 0;
  fill(byId("agents"), run.agents.map(legend));
}

function layOut() {
  const isOpen = ({ n }) => n === state.n || state.matches?.has(n) || blameOn(n).length || findingsOn(n).length;
  shown = foldQueries(state.run, isOpen);
  lanes = new Lanes(shown);
  sheet.style.setProperty("height", `${shown.steps.length * ROW}px`);
  sheet.style.setProperty("--lanes", `${lanes.width}px`);
}

function legend({ name, role, guessed }) {
  const own = () => state.run.steps.filter((step) => step.agent === name);
  const onclick = () => select((own().find((step) => step.n > state.n) ?? own()[0]).n);
  const duty = role !== "worker" && role !== name.toLowerCase() && h("span.faint", role + (guessed ? "?" : ""));
  return h("button.quiet.small", { onclick, title: "Go to this agent's next step" }, agentName(name), duty);
}

function reveal() {
  const top = shown.places.get(state.n) * ROW;
  const [above, below] = [rows.scrollTop - top, top + ROW - rows.scrollTop - rows.clientHeight];
  if (Math.max(above, below) > 2 * ROW) rows.scrollTop = top - (rows.clientHeight - ROW) / 2;
  else if (above > 0) rows.scrollTop -= above;
  else if (below > 0) rows.scrollTop += below;
}

function drawRows(changed = false) {
  const { steps } = shown;
  const first = Math.max(0, Math.floor(rows.scrollTop / ROW) - SPARE_ROWS);
  const last = Math.min(steps.length, Math.ceil((rows.scrollTop + rows.clientHeight) / ROW) + SPARE_ROWS);
  if (!changed && drawn === `${first}-${last}`) return;
  drawn = `${first}-${last}`;
  fill(
    sheet,
    steps.slice(first, last).map((step, offset) => row(step, first + offset)),
    lanes.draw(first, last),
  );
  rows.setAttribute("aria-activedescendant", `row-${state.n}`);
}

function row(step, index) {
  const { steps, agents } = shown;
  const isWork = step.kind !== "input";
  const isNamed = isWork && agents.length > 1 && (step.kind === "model" || steps[index - 1]?.agent !== step.agent);
  const tags = stepTags(step);
  const attributes = {
    id: `row-${step.n}`,
    role: "option",
    "aria-selected": String(step.n === state.n),
    "aria-posinset": index + 1,
    "aria-setsize": steps.length,
    is: { dimmed: state.matches && !state.matches.has(step.n), lost: blameOn(step.n).includes("decisive") },
    style: { top: `${index * ROW}px`, height: `${ROW}px`, "--inset": depth(step) },
    onclick: () => select(step.n),
  };
  return h(
    ".row",
    attributes,
    h("span.number", step.n),
    h(
      ".row-words",
      h(
        ".row-title",
        isNamed && agentName(step.agent),
        !(isNamed && step.kind === "model" && tags.length) && h(`span.line.name.${step.kind}`, marked(titleOf(step))),
        tags,
        isWork && !tags.length && step.seconds >= SHORTEST_TIME && h("span.time", duration(step.seconds)),
      ),
      h(`.line.preview.${step.status}`, marked(step.preview)),
    ),
  );
}

function depth(step) {
  let found = 0;
  for (let outer = step.parent; outer && found < DEEPEST_INSET; outer = stepAt(outer).parent) found++;
  return found;
}

/** Beside the scroll bar: where in the whole run there is something to look at. */
function drawRail() {
  const { steps } = shown;
  const flagged = new Set(state.diagnosis?.findings.map((finding) => finding.step));
  const slots = new Map();
  const kinds = {
    finding: (step) => flagged.has(step.n),
    error: (step) => step.status !== "ok",
    match: (step) => state.matches?.has(step.n),
    ...Object.fromEntries(
      ["trigger", "origin", "decisive"].map((name) => [name, (step) => blameOn(step.n).includes(name)]),
    ),
  };
  for (const [kind, applies] of Object.entries(kinds)) {
    steps.forEach(
      (step, index) =>
        applies(step) && slots.set(Math.floor((RAIL_SLOTS * (index + 0.5)) / steps.length), [kind, step.n]),
    );
  }
  const tick = ([slot, [kind, n]]) =>
    h(`i.${kind}`, { style: { top: `${(100 * slot) / RAIL_SLOTS}%` }, title: `Step ${n}`, onclick: () => select(n) });
  fill(byId("rail"), steps.length * ROW > 3 * rows.clientHeight && [...slots].map(tick));
}
