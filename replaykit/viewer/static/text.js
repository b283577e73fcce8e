// Recorded text: folded when it is long, with the words searched for marked.

import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { state } from "./state.js";

/** About as many characters as fit on a line. */
export const LINE = 70;
const MOST_MARKS = 500;
const MORE_AT_A_TIME = 200_000;
const JSON_TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*")(:?)/g;
const LONGEST_COLOURED = 50_000;

export const queryPattern = (flags = "i") =>
  state.query.trim() ? new RegExp(state.query.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags) : null;

export function marked(text) {
  const pattern = queryPattern("gi");
  const pieces = [];
  let at = 0;
  for (const match of pattern ? text.matchAll(pattern) : []) {
    pieces.push(text.slice(at, match.index), h("mark", match[0]));
    at = match.index + match[0].length;
    if (pieces.length > 2 * MOST_MARKS) break;
  }
  return [...pieces, text.slice(at)];
}

/** JSON with its keys set apart. */
export function coloured(text) {
  if (text.length > LONGEST_COLOURED) return marked(text);
  const pieces = [];
  let at = 0;
  for (const match of text.matchAll(JSON_TOKEN)) {
    if (!match[2]) continue;
    pieces.push(marked(text.slice(at, match.index)), h("span.key", marked(match[1])));
    at = match.index + match[1].length;
  }
  return [pieces, marked(text.slice(at))];
}

/** The start of a text, with a button for the rest. It opens by itself as far as the first match. */
export function folded(selector, text, { lines = 14, draw = marked, from = 0 } = {}) {
  const box = h(selector);
  const showUpTo = (end) => {
    const left = text.length - end;
    const onclick = () => showUpTo(end + MORE_AT_A_TIME);
    if (left < 2 * LINE) return fill(box, draw(text));
    return fill(
      box,
      draw(text.slice(0, end).trimEnd()),
      "…",
      h("button.more", { type: "button", onclick }, `${count(left)} more characters`),
    );
  };
  const start = Math.min(Math.max(from, text.search(queryPattern() ?? /^/)), MORE_AT_A_TIME);
  return showUpTo(
    start +
      text
        .slice(start, start + lines * LINE)
        .split("\n", lines)
        .join("\n").length,
  );
}
