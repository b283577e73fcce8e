// The answers to what-ifs, newest first. Both arms fill in as the probes finish.

import { byId, h, show } from "./dom.js";
import { inFolderAnswer } from "./folder-answer.js";
import { plural } from "./format.js";
import { armRow, askButton, commandLine, footer, heading, older, smallPrint, stopButton, warning } from "./parts.js";
import { state, watch } from "./state.js";

const TONES = { yes: "pass", no: "fail" };

export function startWhatIf() {
  watch(["run", "whatIfs", "busy"], () => {
    const [latest, ...rest] = state.whatIfs.toReversed();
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
      rest.map((question) => older(question, [verdict(question), change(question)], evidence(question))),
    );
  });
  watch(["run"], () => show(byId("in-folder"), state.run && inFolderAnswer(state.run)));
}

function verdict({ state: stage, answer, done, total }) {
  if (stage === "running") return h("b.working", total ? `Probing: ${done} of ${total}` : "Starting the program");
  if (stage === "stopped") return h("b", `Stopped after ${plural(done, "probe")}, with no verdict`);
  if (stage === "failed") return h("b.inconclusive", "This could not be asked");
  const tone = (!answer.too_few && TONES[answer.verdict]) || "inconclusive";
  return h(`b.${tone}`, { role: "status" }, answer.too_few ?? answer.headline);
}

function change({ changes, flags, answer }) {
  const from = flags.includes("--from") ? flags[flags.indexOf("--from") + 1] : !changes.length && answer?.fork_at;
  const edits = changes.map((label, index) => [index ? " and " : "with ", h("code", label)]);
  return h("span.change", edits, from && ` live from step ${from}`);
}

function evidence(question) {
  const { state: stage, answer, total, command, error, flags } = question;
  const isSettled = stage === "answered" && answer.verdict !== "inconclusive";
  const again = stage !== "running" && !isSettled && askButton("small", "Ask again", "whatif", flags);
  if (!answer || error) return [warning(error), again, commandLine(command), footer(question)];
  const planned = stage === "running" ? total / answer.arms.length : 0;
  return [
    answer.arms.map(({ name, key, ending, crash }) => [
      armRow(name, answer[key], planned),
      ending && h("p.line.said", { title: `The commonest output:\n${answer.outputs[key].slice(-600)}` }, ending),
      crash && h("p.crash", crash),
    ]),
    stage === "answered" && answer.comparison && h("p", answer.comparison),
    warning(answer.reason),
    again,
    commandLine(command),
    smallPrint(answer),
    footer(question),
  ];
}
