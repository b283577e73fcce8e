// The tree of forks: one branch for each experiment, one square for each fork.

import { byId, h, show } from "./dom.js";
import { fileName, shorten } from "./format.js";
import { address } from "./navigation.js";
import { heading, note } from "./parts.js";
import { holds } from "./source.js";
import { state, watch } from "./state.js";

const SIGNS = { pass: "✓", fail: "✕" };

export function startForks() {
  watch(["forks", "fork"], () => {
    const { forks, run } = state;
    show(
      byId("forks"),
      forks.length > 0 && [heading("Forks"), note("Pick one to see it beside the run."), branches(run.id, forks)],
    );
  });
}

export function experimentOf({ edits, fork_at: from }) {
  const change = edits.length ? h("code", shorten(edits.join(", "), 100)) : "unchanged";
  return [change, h("span.faint", from ? ` live from step ${from}` : " replayed")];
}

function branches(parent, forks) {
  const experiments = new Map();
  for (const fork of forks.toSorted((a, b) => a.fork_at - b.fork_at || b.edits.length - a.edits.length)) {
    const key = JSON.stringify([fork.fork_at, fork.edits]);
    if (!experiments.has(key)) experiments.set(key, []);
    experiments.get(key).push(fork);
  }
  const branch = (group) =>
    h(
      "li",
      h("p", experimentOf(group[0])),
      h(
        ".squares",
        group.map((fork) => square(parent, fork)),
      ),
      group
        .filter((fork) => fork.forks.length)
        .map((fork) => [note(`From ${fileName(fork.path)}`), branches(fork.id, fork.forks)]),
    );
  return h("ul.tree", [...experiments.values()].map(branch));
}

function square(parent, fork) {
  const href = holds(fork.id) && address({ run: parent, fork: fork.id });
  const title = `${fileName(fork.path)}${href ? "" : " (not in this report)"}\n${fork.ending}`;
  const attributes = {
    href,
    title,
    "aria-label": fileName(fork.path),
    "aria-current": fork.id === state.fork && "true",
  };
  return h(`a.${fork.outcome ?? "inconclusive"}`, attributes, SIGNS[fork.outcome] ?? "?");
}
