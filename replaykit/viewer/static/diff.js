// A fork beside the run that it came from. What they share is folded away.

import { h } from "./dom.js";
import { changedFiles } from "./files.js";
import { experimentOf } from "./forks.js";
import { count, fileName, plural } from "./format.js";
import { address } from "./navigation.js";
import { agentName, note, outcomeBadge, titleOf } from "./parts.js";
import { state } from "./state.js";

const PAIRS_AT_A_TIME = 100;
const LARGEST_TABLE = 250_000;

export function comparison({ pairs, outputs, errors, files, more_files: moreFiles }) {
  const fork = state.forks.find(({ id }) => id === state.fork);
  if (!fork) return note("That is no fork of this run.");
  const title = (name, run) => h(".side-title", h("b.line", name), outcomeBadge(run.outcome));
  return h(
    ".diff",
    h(
      "header",
      h("h2", "Fork: ", experimentOf(fork, state.forks)),
      h(
        ".tools",
        h("a", { href: address({ run: fork }) }, "Open the fork"),
        h("a", { href: address({ step: state.n }) }, "Close"),
      ),
    ),
    h(".pair.titles", title("This run", state.run), title(fileName(fork.path), fork)),
    some(stretches(pairs), fork),
    changedFiles(files, moreFiles),
    h("h3", outputs[0] === outputs[1] ? "Output: the same" : "Output"),
    sides(...outputs.map((output) => output.trim().slice(-4000))),
    errors.some(Boolean) && [h("h3", "Error"), sides(...errors)],
  );
}

/** Each pair that differs, and a count for each stretch that does not. */
function stretches(pairs) {
  const found = [];
  for (const pair of pairs) {
    if (!pair.same) found.push(pair);
    else if (typeof found.at(-1) === "number") found[found.length - 1]++;
    else found.push(1);
  }
  return found;
}

function some(items, fork) {
  const draw = (item) =>
    typeof item === "number" ? h("p.same", `${plural(item, "step")} the same`) : difference(item, fork);
  const rest = items.slice(PAIRS_AT_A_TIME);
  const onclick = (event) => event.target.replaceWith(h("div", some(rest, fork)));
  return [
    items.slice(0, PAIRS_AT_A_TIME).map(draw),
    rest.length > 0 && h("button.more", { onclick }, `${count(rest.length)} more`),
  ];
}

function difference({ left, right, asked, more }, fork) {
  const title = (step, run) =>
    h(
      ".row-title",
      step && [
        h("a", { href: address({ run, step: step.n }) }, `Step ${step.n}`),
        agentName(step.agent),
        h("span.line", titleOf(step)),
        step.source && h("span.tag", step.source),
      ],
    );
  const isSame = left?.said === right?.said;
  return h(
    "section",
    h(".pair", title(left, state.run), title(right, fork)),
    asked.map(({ path, sides: both }) => [note("Asked otherwise, at ", h("code", path || "the top")), sides(...both)]),
    more > 0 && note(`and ${plural(more, "more change")} in the request`),
    asked.length > 0 && note(isSame ? "The same came back" : "What came back"),
    !(isSame && asked.length > 0) && sides(left?.said, right?.said),
  );
}

function sides(left, right) {
  if (left === undefined || right === undefined) {
    const side = (text, kind) => (text === undefined ? h(".absent", "no such step") : h(`.${kind}`, text));
    return h(".pair.texts", side(left, "before"), side(right, "after"));
  }
  if (left === right) return h(".pair.texts", h("div", left), h("div", right));
  const words = [left, right].map((text) => text.match(/[\p{L}\p{N}_]+|\s+|[^]/gu) ?? []);
  const [a, b] = shared(...words).map((kept, side) =>
    words[side].map((word, at) => (kept.has(at) ? word : h(side ? "ins" : "del", word))),
  );
  return h(".pair.texts", h(".before", a), h(".after", b));
}

/** The places, on each side, of the words of a longest common subsequence. */
function shared(a, b) {
  const kept = [new Set(), new Set()];
  const keep = (i, j) => kept[0].add(i) && kept[1].add(j);
  let [start, endA, endB] = [0, a.length, b.length];
  for (; start < Math.min(endA, endB) && a[start] === b[start]; start++) keep(start, start);
  while (start < Math.min(endA, endB) && a[endA - 1] === b[endB - 1]) keep(--endA, --endB);
  if ((endA - start) * (endB - start) > LARGEST_TABLE) return kept;
  const table = Array.from({ length: endA - start + 1 }, () => new Uint16Array(endB - start + 1));
  const longest = (i, j) => table[i - start][j - start];
  for (let i = endA - 1; i >= start; i--) {
    for (let j = endB - 1; j >= start; j--) {
      const isShared = a[i] === b[j] && a[i].trim();
      table[i - start][j - start] = isShared
        ? longest(i + 1, j + 1) + 1
        : Math.max(longest(i + 1, j), longest(i, j + 1));
    }
  }
  for (let [i, j] = [start, start]; i < endA && j < endB;) {
    if (a[i] === b[j] && a[i].trim()) keep(i++, j++);
    else if (longest(i + 1, j) >= longest(i, j + 1)) i++;
    else j++;
  }
  return kept;
}
