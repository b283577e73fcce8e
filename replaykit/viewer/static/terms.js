// What the page's words mean.

import { h } from "./dom.js";
import { state } from "./state.js";

export const TERMS = {
  fork: "The run again, kept as recorded up to a step and live from there",
  probe: "A fork that is run only to see whether it passes",
  edited: "The probes that have the edit",
  control: "The probes with no edit, to compare with",
  decisive: "Where the run was lost: the origin, or a verifier's step that should have caught it",
  origin: "Where the mistake entered the run",
  trigger: "A truthful input or result that set the mistake off",
  held: "Not run, because the call could have a real effect",
  unprobed: "Read from the trace. No probe has tested it",
  MAST: "A published list of 14 ways in which agents fail: 1.x by their design, 2.x between agents, 3.x in checking",
};

const MAST = {
  1.1: "ignores what the task requires",
  1.2: "acts outside its role",
  1.3: "does again what is already done",
  1.4: "forgets what was said earlier",
  1.5: "does not notice that it should stop",
  2.1: "starts the exchange over",
  2.2: "guesses where it should ask",
  2.3: "drifts away from the task",
  2.4: "keeps back what another agent needs",
  2.5: "disregards what another agent said",
  2.6: "does something other than it reasoned",
  3.1: "stops before the work is done",
  3.2: "does not check the work, or only a part of it",
  3.3: "checks the work, and gets the check wrong",
};

/** A kind of failure, such as "Goal Deviation; MAST 2.3 Task derailment", in plain words. */
export function meaningOf(mode) {
  const [, category, code] = /^(.*?)(?:; MAST (\d\.\d) .*)?$/s.exec(mode);
  const known = state.library.terms.trail[category];
  const deeds = [typeof known === "string" && known, MAST[code]].filter(Boolean);
  const source = code ? " MAST is a published list of the ways in which agents fail." : "";
  return deeds.length ? `In plain words: ${deeds.join("; ")}.${source}` : "";
}

export function glossary() {
  const list = (entries) =>
    h(
      "dl",
      entries.map(([word, meaning]) => [h("dt", word), h("dd", meaning)]),
    );
  const modes = Object.entries(state.library.terms.mast).map(([code, name]) => [code, `${name}: ${MAST[code]}`]);
  return [list(Object.entries(TERMS)), h("details", h("summary", "The MAST codes"), list(modes))];
}
