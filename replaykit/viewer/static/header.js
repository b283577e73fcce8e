// The top of the page: which run this is, how it ended, and in a sentence why.

import { blameSentence } from "./blame.js";
import { byId, fill, h, printable, show } from "./dom.js";
import { fileName, moment, plural, shorten } from "./format.js";
import { address } from "./navigation.js";
import { outcomeBadge, stepLink, unprobed } from "./parts.js";
import { isLive } from "./source.js";
import { blamed, findingsOn, state, update, watch } from "./state.js";

const MOST_WARNINGS = 20;

export function startHeader() {
  watch(["run", "library"], drawIdentity);
  watch(["run", "blame", "diagnosis"], () => state.run && drawVerdict());
  watch(["trouble"], () => {
    const dismiss = h("button.quiet.small", { onclick: () => update({ trouble: null }) }, "Dismiss");
    show(byId("trouble"), state.trouble && [h("span", state.trouble), dismiss]);
  });
}

function drawIdentity() {
  const { run, library } = state;
  const name = run ? (run.parent !== null ? fileName(run.path) : run.path) : library.title;
  const tokens = run?.steps.reduce((sum, step) => sum + (step.tokens ? step.tokens[0] + step.tokens[1] : 0), 0);
  const facts = run
    ? [plural(run.length, "step"), tokens && plural(tokens, "token"), run.created && moment(run.created), run.program]
    : [plural(library.runs.length, "run")];
  const tags = Object.entries(run?.tags ?? {}).map((pair) => pair.join("="));
  const line = [...facts, ...tags, !isLive && "read-only report"].filter(Boolean).join(" · ");
  document.title = printable(`${fileName(name) || name} · replaykit`);
  fill(
    byId("identity"),
    run && library.runs.length > 1 && h("a", { href: "#" }, "All runs"),
    h("h1", { title: run?.path }, name),
    h("span.facts", { title: line }, line),
  );
}

function drawVerdict() {
  const { run } = state;
  const output = run.output.trim();
  const ending = (label, text) =>
    text &&
    h("details.ending", h("summary", h("span.label", label), h("span", tail(text))), h("pre", text.slice(-100_000)));
  const { warnings } = run;
  // By a check of the user's, a run that called itself a pass may have failed.
  const outcome = blamed() ? "fail" : run.outcome;
  byId("verdict").className = outcome ?? "unknown";
  fill(
    byId("verdict"),
    outcomeBadge(outcome),
    h(
      ".story",
      why(),
      run.fork_of && lineage(run),
      ending("Error", run.error),
      ending("Output", output),
      warnings.length > 0 &&
        h(
          "details.ending.gaps",
          h("summary", h("span.label", plural(warnings.length, "gap")), h("span", warnings[0])),
          h("pre", warnings.slice(0, MOST_WARNINGS).join("\n")),
        ),
    ),
  );
}

function why() {
  const { diagnosis } = state;
  if (blamed()) return h("p.why", blameSentence(blamed()));
  if (!diagnosis?.decisive_step) return null;
  return h(
    "p.why",
    "Look first at ",
    stepLink(diagnosis.decisive_step),
    ". ",
    h("span.plain", findingsOn(diagnosis.decisive_step)[0]?.summary ?? diagnosis.reason),
    " ",
    unprobed(),
  );
}

function lineage({ parent, fork_of: path, edits, fork_at: from, id }) {
  const link = parent === null ? path : h("a", { href: address({ run: parent, fork: id }) }, fileName(path));
  const change = edits.length > 0 && [" with ", h("code", shorten(edits.join(", "), 120))];
  return h("p.why", "A fork of ", link, change, from && `, live from step ${from}.`);
}

/** A program's last line is the one that matters. */
function tail(text) {
  return text.length > 300 ? shorten(text.slice(text.lastIndexOf("\n") + 1), 300) : text;
}
