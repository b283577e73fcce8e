// The what-if that was asked of the whole folder.

import { h } from "./dom.js";
import { count, percent, plural } from "./format.js";
import { address } from "./navigation.js";
import { armRow, commandLine, heading, note, warning } from "./parts.js";
import { holds } from "./source.js";
import { state } from "./state.js";

const VERDICTS = {
  better: ["pass", "Better: more runs pass"],
  worse: ["fail", "Worse: fewer runs pass"],
  no_difference: ["unknown", "No difference"],
  inconclusive: ["inconclusive", "Inconclusive"],
};
export const RESULTS = {
  broken: "They pass less often with the change",
  fixed: "They pass more often with the change",
  unsettled: "Their probes did not settle it",
  unchanged: "The change reaches them, and their outcome is the same",
  unaffected: "The change never reaches them",
};
const MOST_OPEN = 12;

export const resultOf = (run) => state.library.whatif?.runs.find(({ name }) => name === run.name);
export const resultTag = (result) => h(`span.tag.${result}`, { title: RESULTS[result] }, result);

export function folderAnswer() {
  const { whatif: answer, whatif_command: command, is_partial: isPartial } = state.library;
  if (!answer)
    return (
      command && [
        heading("What if, on every run"),
        h("p", "To see which runs a change of the code fixes or breaks, run this and then reload:"),
        commandLine(command),
        note("It also takes --set and --model."),
      ]
    );
  const [tone, words] = VERDICTS[answer.verdict] ?? VERDICTS.inconclusive;
  const spent = [plural(answer.model_calls, "model call"), plural(answer.tokens, "token"), answer.cost];
  return [
    heading("What if, on every run"),
    h("p.verdict", h(`b.${tone}`, words)),
    h("span.change", "with ", answer.change),
    figures(answer),
    warning(answer.reason),
    Object.keys(RESULTS).map((result) => runsThatAre(result, answer.runs)),
    answer.skipped.length > 0 &&
      h(
        "details",
        h("summary", `${count(answer.skipped.length)} skipped`),
        answer.skipped.map(({ name, reason }) => note(h("b", name), " ", reason)),
      ),
    isPartial && note("This report holds the runs that are linked. The others are in the folder."),
    commandLine(answer.command),
    note(spent.filter(Boolean).join(" · ")),
  ];
}

/** For a run's own page. */
export function inFolderAnswer(run) {
  const found = resultOf(run);
  return (
    found && [
      heading("What if, on every run", resultTag(found.result)),
      h("span.change", "with ", state.library.whatif.change),
      ["edited", "control"].map((arm) => found[arm] && armRow(arm, found[arm])),
      warning(found.reason),
    ]
  );
}

function figures({ pass_rate: rate, per_run: perRun }) {
  const points = (share) => `${share > 0 ? "+" : ""}${Math.round(100 * share)}`;
  const line = (title, cell) => h("tr", h("th", title), h("td", cell("control")), h("td", cell("edited")));
  const hasCost = perRun && (perRun.control.cost || perRun.edited.cost);
  return [
    (rate || perRun) &&
      h(
        "table.figures",
        h("tr", h("td"), h("th", "Control"), h("th", "Edited")),
        rate && line("Pass rate", (arm) => percent(rate[arm])),
        perRun && line("Tokens a run", (arm) => count(Math.round(perRun[arm].tokens))),
        hasCost && line("Cost a run", (arm) => perRun[arm].cost),
      ),
    rate && note(`${points(rate.change)} points; 95% interval ${rate.interval.map(points).join(" to ")}.`),
  ];
}

function runsThatAre(result, all) {
  const runs = all.filter((run) => run.result === result);
  const open = result === "broken" || (result === "fixed" && runs.length <= MOST_OPEN);
  return (
    runs.length > 0 &&
    h(
      "details.results",
      { open },
      h("summary", h("b", count(runs.length)), " ", resultTag(result)),
      note(`${RESULTS[result]}.`),
      runs.map(runLine),
    )
  );
}

function runLine({ name, edited, control, reason }) {
  const { names } = state.library;
  const run = Object.hasOwn(names, name) && holds(names[name]) && { name, id: names[name] };
  const total = (arm) => arm.passed + arm.failed + arm.inconclusive;
  const isProbed = edited && control && total(edited) > 0;
  const counts = isProbed && [control, edited].map((arm) => `${arm.passed}/${total(arm)}`).join(" → ");
  return h(
    "p.run-line",
    { title: reason },
    run ? h("a.line", { href: address({ run }) }, name) : h("span.line", name),
    counts && h("span.faint", { title: "Probes that passed: the control, then the edited" }, counts),
  );
}
