// The chance of passing when the run is drawn afresh from each step, with its 95% interval.

import { svg } from "./dom.js";
import { percent } from "./format.js";
import { address } from "./navigation.js";
import { state } from "./state.js";

const [WIDTH, HEIGHT] = [340, 150];
const [LEFT, RIGHT, TOP, BOTTOM] = [36, 14, 20, 20];
const LABEL_GAP = 22;

export function chanceChart(blame) {
  const { steps, places } = state.run;
  // A step's place, not its number; the end of the run comes after the last.
  const x = (n) => LEFT + 8 + ((WIDTH - LEFT - RIGHT - 8) * (places.get(n) ?? steps.length)) / steps.length;
  const y = (share) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - share);
  const points = blame.chances
    .map((arm) => ({ ...arm, finished: arm.passed + arm.failed }))
    .filter((arm) => arm.finished);
  if (!points.length) return null;
  const line = points.map((arm, index) => `${index ? "L" : "M"}${x(arm.step)} ${y(arm.passed / arm.finished)}`);
  const named = ["decisive", "origin", "trigger"]
    .map((name) => ({ name, step: blame[`${name}_step`] }))
    .filter(({ step }) => step);
  const middle = (value) => Math.min(value, WIDTH - 26);
  return svg(
    "svg.chart",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "group", "aria-label": "The chance of passing along the steps" },
    [0, 0.5, 1].map((share) => [
      svg("path.grid", { d: `M${LEFT} ${y(share)}H${WIDTH}` }),
      svg("text.scale", { x: LEFT - 5, y: y(share) + 3.5 }, percent(share)),
    ]),
    named.toReversed().map(({ name, step }) => svg(`path.rule.${name}`, { d: `M${x(step)} ${TOP - 6}V${y(0)}` })),
    spaced(named, x, 46).map(({ name, step }) => svg(`text.${name}`, { x: middle(x(step)), y: 9 }, name)),
    svg("path.trend", { d: line.join("") }),
    points.map((arm) => point(arm, x(arm.step), y)),
    spaced([...named, ...points.toReversed()], x, LABEL_GAP).map(({ step }) =>
      svg("text", { x: x(step), y: HEIGHT - 4 }, places.has(step) ? step : "end"),
    ),
  );
}

function point(arm, x, y) {
  const isStep = state.run.places.has(arm.step);
  const words = `From ${isStep ? `step ${arm.step}` : "the end"}: ${arm.passed}/${arm.finished} pass, ${arm.interval.map(percent).join("–")}`;
  return svg(
    "a.point",
    { href: isStep && address({ step: arm.step }) },
    svg("title", words),
    svg("path.interval", { d: `M${x} ${y(arm.interval[0])}V${y(arm.interval[1])}` }),
    svg("circle", { cx: x, cy: y(arm.passed / arm.finished), r: 3.5 }),
  );
}

/** Labels in order of importance, without those that would touch an earlier one. */
function spaced(labels, x, gap) {
  const kept = [];
  for (const label of labels) {
    if (kept.every((other) => Math.abs(x(other.step) - x(label.step)) >= gap)) kept.push(label);
  }
  return kept;
}
