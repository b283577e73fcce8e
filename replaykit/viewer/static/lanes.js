// The drawing beside the timeline's rows: a line for each agent, a mark for each step, an arrow for each handoff.

import { svg } from "./dom.js";
import { colourOf } from "./parts.js";
import { blamed, state } from "./state.js";

export const ROW = 46;
const WIDEST_LANE = 18;
const ALL_LANES = 120;
const MARGIN = 10;

export class Lanes {
  constructor(run) {
    this.run = run;
    this.gap = Math.min(WIDEST_LANE, ALL_LANES / Math.max(run.agents.length, 1));
    this.width = 2 * MARGIN + this.gap * Math.max(run.agents.length - 1, 0);
    this.spans = new Map(run.agents.map(({ name }, lane) => [name, { lane }]));
    run.steps.forEach((step, index) => {
      const span = this.spans.get(step.agent);
      if (span && step.kind !== "input") Object.assign(span, { first: span.first ?? index, last: index });
    });
  }

  /** The rows from `first` up to `last`, in the coordinates of the whole timeline. */
  draw(first, last) {
    const [top, height] = [first * ROW, (last - first) * ROW];
    const place = (n) => this.run.places.get(n);
    const crosses = (from, to) => from < last && to >= first;
    const fault = new Set(blamed()?.path);
    const lines = [...this.spans].filter(([, span]) => crosses(span.first, span.last));
    const arrows = state.handoffs.filter(([from, to]) => crosses(place(from), place(to)));
    return svg(
      "svg.lanes",
      {
        width: this.width,
        height,
        viewBox: `0 ${top} ${this.width} ${height}`,
        style: { top: `${top}px` },
        "aria-hidden": "true",
      },
      lines.map(([agent, span]) => {
        const x = MARGIN + this.gap * span.lane;
        return svg("path.lane", {
          d: `M${x} ${middle(span.first)}V${middle(span.last)}`,
          style: { color: colourOf(agent) },
        });
      }),
      arrows.map(([from, to]) => this.arrow(place(from), place(to), fault.has(from) && fault.has(to))),
      this.run.steps.slice(first, last).map((step, offset) => this.mark(first + offset, fault.has(step.n))),
    );
  }

  x(index) {
    const step = this.run.steps[index];
    return MARGIN + this.gap * (step.kind === "input" ? 0 : this.spans.get(step.agent).lane);
  }

  /** Down the giver's lane, then across to the taker. */
  arrow(from, to, isFault) {
    const [start, y] = [this.x(from), middle(to)];
    const side = Math.sign(this.x(to) - start) || 1;
    const tip = this.x(to) - 7 * side;
    const bend = Math.min(9, Math.abs(tip - start));
    const line = `M${start} ${middle(from)}V${y - bend}q0 ${bend} ${bend * side} ${bend}H${tip}`;
    const head = `M${tip - 4 * side} ${y - 3.5}L${tip} ${y}L${tip - 4 * side} ${y + 3.5}`;
    const style = { color: isFault ? "var(--fail)" : colourOf(this.run.steps[from].agent) };
    return svg("g.handoff", { style }, svg("path.shaft", { d: line }), svg("path", { d: head }));
  }

  mark(index, isFault) {
    const step = this.run.steps[index];
    const style = { color: step.kind === "input" ? "var(--faint)" : colourOf(step.agent) };
    const transform = `translate(${this.x(index)} ${middle(index)})`;
    return svg("g", { transform, style }, isFault && svg("circle.halo", { r: 8 }), shape(step.kind));
  }
}

function shape(kind) {
  if (kind === "model") return svg("circle.mark.solid", { r: 4.5 });
  if (kind === "input") return svg("path.mark.solid", { d: "M-4 -3H4L0 4Z" });
  return svg("rect.mark", { x: -4, y: -4, width: 8, height: 8, rx: 1.5, transform: kind === "http" && "rotate(45)" });
}

function middle(index) {
  return (index + 0.5) * ROW;
}
