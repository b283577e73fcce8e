// The answers to what-ifs, newest first. Both arms fill in as the probes finish.

import { byId, h, show } from "./dom.js";
import { plural, shorten } from "./format.js";
import { armRow, commandLine, heading, smallPrint, stopButton, warning } from "./parts.js";
import { state, watch } from "./state.js";

const VERDICTS = {
  yes: ["pass", "Yes: the run passes"],
  no: ["fail", "No: the run fails"],
  sometimes: ["inconclusive", "Sometimes: it passes only some of the time"],
  inconclusive: ["inconclusive", "Inconclusive: too few probes could finish"],
  distrusted: ["inconclusive", "Inconclusive: the probes' world cannot be trusted"],
};
const DIFFERENCES = {
  better: "The change made a difference: it passes more often than the control.",
  worse: "The change made a difference: it passes less often than the control.",
  null: "No difference from the control that chance could not explain.",
};

export function startWhatIf() {
  watch(["questions"], () => {
    const [latest, ...older] = state.questions.toReversed();
    const toForks = h("button.more", { onclick: () => byId("forks").scrollIntoView() }, "See the forks");
    const isRunning = latest?.state === "running";
    show(
      byId("whatif"),
      latest && [
        heading("What if", isRunning ? stopButton(latest) : state.forks.length > 0 && toForks),
        h("p.verdict", verdict(latest)),
        change(latest),
        evidence(latest),
      ],
      older.map((question) =>
        h("details.older", h("summary", verdict(question), change(question)), evidence(question)),
      ),
    );
  });
}

function verdict({ state: stage, answer, done, total }) {
  if (stage === "running") return h("b.working", total ? `Probing: ${done} of ${total}` : "Starting the program");
  if (stage === "stopped") return h("b", `Stopped after ${plural(done, "probe")}, with no verdict`);
  if (stage === "failed") return h("b.inconclusive", "This could not be asked");
  const isDistrusted = answer.verdict === "inconclusive" && answer.distrusted.edited;
  const [tone, words] = VERDICTS[isDistrusted ? "distrusted" : answer.verdict];
  return h(`b.${tone}`, { role: "status" }, words);
}

function change({ flags }) {
  const phrases = {
    "--set": "with",
    "--raise": "raising",
    "--from": "live from step",
    "--self-check": "with a self-check at step",
    "--reread": "rereading step",
    "--reword": "rewording",
  };
  const pairs = flags.map(
    (flag, at) => Object.hasOwn(phrases, flag) && [phrases[flag], " ", h("code", shorten(flags[at + 1], 120)), " "],
  );
  return h("span.change", pairs);
}

function evidence({ state: stage, answer, total, command, error }) {
  if (!answer || error) return [warning(error), commandLine(command)];
  const arms = answer.has_control ? { edited: "Edited", control: "Unchanged" } : { edited: "As it is" };
  const planned = stage === "running" ? total / Object.keys(arms).length : 0;
  const trusted = answer.edited.passed + answer.edited.failed - (answer.distrusted.edited ?? 0);
  const isCompared = stage === "answered" && answer.has_control && trusted > 0;
  return [
    Object.entries(arms).map(([name, label]) => {
      const output = answer.outputs[name]?.trim().slice(-600);
      return [
        armRow(label, answer[name], planned),
        output && h("p.line.said", { title: `The commonest output:\n${output}` }, output),
      ];
    }),
    isCompared && h("p", DIFFERENCES[answer.difference]),
    warning(answer.reason),
    commandLine(command),
    smallPrint(answer),
  ];
}
