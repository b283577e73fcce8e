// The chance of passing when the run is drawn afresh from each step, with its 95% interval.

import { svg } from "./dom.js";
import { percent } from "./format.js";
import { address } from "./navigation.js";
import { state } from "./state.js";

const [WIDTH, HEIGHT] = [340, 160];
const [LEFT, RIGHT, TOP, BOTTOM] = [36, 14, 34, 20];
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
  return svg(
    "svg.chart",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "group", "aria-label": "The chance of passing along the steps" },
    [0, 0.5, 1].map((share) => [
      svg("path.grid", { d: `M${LEFT} ${y(share)}H${WIDTH}` }),
      svg("text.scale", { x: LEFT - 5, y: y(share) + 3.5 }, percent(share)),
    ]),
    rules(named, x, y(0)),
    svg("path.trend", { d: line.join("") }),
    points.map((arm) => point(arm, x(arm.step), y)),
    spaced([...named, ...points.toReversed()], x, LABEL_GAP).map(({ step }) =>
      svg("text", { x: x(step), y: HEIGHT - 4 }, places.has(step) ? step : "end"),
    ),
  );
}

/** Each name ends at its rule, above any that it would run into. */
function rules(named, x, bottom) {
  const marks = named.filter(({ step }, index) => named.findIndex((other) => other.step === step) === index);
  let level = 0;
  return marks.toReversed().map(({ name, step }, index, all) => {
    level = index && x(step) - x(all[index - 1].step) < 50 ? level + 1 : 0;
    const top = TOP - 12 - 11 * level;
    return [
      svg(`path.rule.${name}`, { d: `M${x(step)} ${top}V${bottom}` }),
      svg(`text.${name}`, { x: x(step) - 3, y: top + 7 }, name),
    ];
  });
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
