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
      forks.length > 0 && [heading("Forks"), note("Pick one to see it beside the run."), branches(run, forks)],
    );
  });
}

export function experimentOf(fork, siblings) {
  const { changes, fork_at: from } = fork;
  const change = changes.length > 0 && [" ", h("code", shorten(changes.join(", "), 200))];
  return [armOf(fork, siblings), change, h("span.faint", from ? ` live from step ${from}` : " replayed")];
}

/** When the change is another model, neither arm has edits, and only the names of their files tell them apart. */
function armOf(fork, siblings) {
  const isNamed = (each, arm) => fileName(each.path).startsWith(`${arm}-`);
  const alike = () => siblings.filter((other) => other.answer === fork.answer && other.fork_at === fork.fork_at);
  const isCompared = () => alike().some((it) => isNamed(it, "control")) && !alike().some((it) => it.edits.length);
  return fork.edits.length || (isNamed(fork, "edited") && isCompared()) ? "Edited" : "Control";
}

function branches(parent, forks) {
  const asked = new Map([...state.whatIfs, ...state.blames].map((question) => [question.id, question.asked]));
  const age = (fork) => -(asked.get(fork.answer) ?? 0);
  const inOrder = (a, b) => age(a) - age(b) || a.fork_at - b.fork_at || b.edits.length - a.edits.length;
  const experiments = new Map();
  for (const fork of forks.toSorted(inOrder)) {
    const key = JSON.stringify([fork.answer, fork.fork_at, fork.edits, fileName(fork.path).startsWith("control-")]);
    if (!experiments.has(key)) experiments.set(key, []);
    experiments.get(key).push(fork);
  }
  const branch = (group) =>
    h(
      "li",
      h("p", experimentOf(group[0], forks)),
      h(
        ".squares",
        group.map((fork) => square(parent, fork)),
      ),
      group
        .filter((fork) => fork.forks.length)
        .map((fork) => [note(`From ${fileName(fork.path)}`), branches(fork, fork.forks)]),
    );
  return h("ul.tree", [...experiments.values()].map(branch));
}

function square(parent, fork) {
  const href = holds(fork.id) && address({ run: parent, fork });
  const title = `${fileName(fork.path)}${href ? "" : " (not in this report)"}\n${fork.ending}`;
  const attributes = {
    href,
    title,
    "aria-label": fileName(fork.path),
    "aria-current": fork.id === state.fork && "true",
  };
  return h(`a.${fork.outcome ?? "inconclusive"}`, attributes, SIGNS[fork.outcome] ?? "?");
}
