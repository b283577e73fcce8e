// The top of the page: which run this is, how it ended, and in a sentence why.

import { save } from "./asking.js";
import { blameSentence } from "./blame.js";
import { byId, fill, h, printable } from "./dom.js";
import { fileName, moment, plural, shorten } from "./format.js";
import { address, listAddress } from "./navigation.js";
import { outcomeBadge, stepLink, unprobed } from "./parts.js";
import { isLive } from "./source.js";
import { blamed, complain, findingsOn, standingBlame, state, watch } from "./state.js";

const MOST_WARNINGS = 20;

export function startHeader() {
  drawIdentity();
  watch(["run"], drawIdentity);
  watch(["run", "blames", "diagnosis"], () => state.run && drawVerdict());
  byId("save").addEventListener("click", async ({ target: button }) => {
    button.disabled = true;
    await save().catch(complain);
    button.disabled = false;
  });
}

function drawIdentity() {
  const { run, library } = state;
  const name = run ? (run.parent !== null ? fileName(run.path) : run.path) : library.title;
  const tokens = run?.steps.reduce((sum, step) => sum + (step.tokens ? step.tokens[0] + step.tokens[1] : 0), 0);
  const facts = run
    ? [plural(run.length, "step"), tokens && plural(tokens, "token"), run.created && moment(run.created), run.program]
    : [plural(library.is_partial ? library.whatif.runs.length : library.runs.length, "run")];
  const tags = Object.entries(run?.tags ?? {}).map((pair) => pair.join("="));
  const line = [...facts, ...tags, !isLive && "read-only report"].filter(Boolean).join(" · ");
  byId("save").hidden = !(isLive && run);
  document.title = printable(`${fileName(name) || name} · replaykit`);
  fill(
    byId("identity"),
    run && library.is_list && h("a", { href: listAddress() }, "All runs"),
    h("h1", { title: run?.path }, name),
    h("span.facts", { title: line }, line),
  );
}

function drawVerdict() {
  const { run } = state;
  const ending = (label, text, line) =>
    text && h("details.ending", h("summary", h("span.label", label), h("span", line)), h("pre", text.slice(-100_000)));
  const { warnings } = run;
  const outcome = judged();
  byId("verdict").className = outcome ?? "unknown";
  fill(
    byId("verdict"),
    outcomeBadge(outcome),
    h(
      ".story",
      why(),
      run.fork_of && lineage(run),
      judgement(outcome),
      ending("Error", run.error, run.last_words.error),
      ending("Output", run.output.trim(), run.last_words.output),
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

/** Blame judged a replay, with its files, which is more than a check can be shown here. */
function judged() {
  const blame = standingBlame();
  return (blame?.is_current && { found: "fail", not_failed: "pass" }[blame.answer.verdict]) || state.run.outcome;
}

function judgement(outcome) {
  const { flags, has_function: hasFunction } = state.library.checks;
  const own = state.run.own_outcome;
  if (!flags || state.run.fork_of || (outcome === own && (outcome || !hasFunction))) return null;
  const how = outcome
    ? ["Judged by ", h("code", flags), "."]
    : [h("code", flags), " needs a replay to judge this run."];
  return h("p.plain", how, own && ` By its own account the run ${own}ed.`);
}

function lineage(run) {
  const { parent, fork_of: path, changes, fork_at: from } = run;
  const name = Object.keys(state.library.names).find((known) => state.library.names[known] === parent);
  const href = name && address({ run: { id: parent, name }, fork: run });
  const change = changes.length > 0 && [" with ", h("code", shorten(changes.join(", "), 200))];
  return h(
    "p.why",
    "A fork of ",
    href ? h("a", { href }, fileName(name)) : path,
    change,
    from && `, live from step ${from}.`,
  );
}
