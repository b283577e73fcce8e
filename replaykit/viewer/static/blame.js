// Blame: the button that starts the search, and then its answer with the evidence.

import { chanceChart } from "./chart.js";
import { byId, h, show } from "./dom.js";
import { count, percent, plural } from "./format.js";
import { address } from "./navigation.js";
import {
  agentName,
  armRow,
  askButton,
  commandLine,
  footer,
  heading,
  note,
  older,
  smallPrint,
  stepLink,
  stopButton,
  titleOf,
  unprobed,
  warning,
} from "./parts.js";
import { blamed, standingBlame, state, stepAt, watch } from "./state.js";
import { TERMS, meaningOf } from "./terms.js";

const LONGEST_PATH = 24;

export function startBlame() {
  watch(["run", "blames", "busy"], () => show(byId("blame"), state.run && panel()));
}

export function blameSentence(blame) {
  const step = stepAt(blame.decisive_step);
  const who = [agentName(step.agent), h("span.plain", ` (${blame.role}${blame.role_guessed ? ", a guess" : ""})`)];
  const mistake = blame.origin_step ? ["the mistake of ", stepLink(blame.origin_step)] : "an earlier mistake";
  let what = [who, " had the duty to catch ", mistake, ", could have, and did not."];
  if (step.kind !== "model")
    what = [`the ${step.kind} result given to `, who, " lost the run, and no later step could save it."];
  else if (blame.origin_step === step.n) what = [who, " made the mistake that lost the run."];
  return [stepLink(step.n, `Step ${step.n}`), " is decisive: ", what];
}

function panel() {
  const latest = state.blames.at(-1);
  const standing = standingBlame();
  const others = state.blames.filter((question) => question.answer && question !== standing && question !== latest);
  const confidence = blamed() && h("span.faint", `${percent(Math.min(blamed().confidence, 0.99))} confidence`);
  const isRunning = latest?.state === "running";
  return [
    heading("Blame", isRunning ? stopButton(latest) : confidence),
    isRunning && progress(latest),
    latest && !isRunning && latest !== standing && warning(whyUnanswered(latest)),
    standing ? evidence(standing) : !isRunning && offer(state.run.probing),
    others.toReversed().map((question) => older(question, summary(question.answer), evidence(question))),
  ];
}

function progress({ done, total, model_calls: calls }) {
  return [
    h("p.verdict", h("b.working", "Searching for the decisive step")),
    h("progress", { value: done, max: total || 1 }),
    note(
      total ? `${done} of at most ${plural(total, "probe")} · ${plural(calls, "model call")}` : "Starting the program",
    ),
  ];
}

function whyUnanswered({ answer, error }) {
  if (answer) return `The latest search was inconclusive. ${answer.reason ?? ""}`;
  return error ?? "Stopped. Another search resumes from here.";
}

function summary({ verdict, decisive_step: n }) {
  return h("b", { found: `Step ${n} is decisive`, not_failed: "The run did not fail" }[verdict] ?? "Inconclusive");
}

function evidence(question) {
  const { answer } = question;
  const again = askButton("small", "Search again", "blame");
  if (answer.verdict === "not_failed") {
    return [
      h("p", "The run did not fail, so there is nothing to blame."),
      note("If it should count as a failure, say what a pass is with --expect REGEX or --check FILE.py:FUNCTION."),
      again,
      footer(question),
    ];
  }
  const isFound = answer.verdict === "found";
  const chart = chanceChart(answer);
  return [
    isFound
      ? chain(answer)
      : [h("p.verdict", h("b.inconclusive", "Inconclusive: no step is blamed")), h("p", answer.reason), again],
    answer.rescue?.instead && why(answer.rescue),
    answer.culprit && culprit(answer.culprit),
    !isFound && answer.suspects.length > 0 && suspects(answer.suspects),
    answer.falls.length > (isFound ? 1 : 0) && falls(answer.falls),
    answer.mode && [h("h3", "The kind of failure ", unprobed()), h("p", answer.mode), note(meaningOf(answer.mode))],
    chart && [h("h3", "Chance of passing, drawn afresh from a step"), chart],
    answer.path.length > 1 && [h("h3", "Path of the fault ", unprobed()), path(answer.path)],
    answer.rescue ? rescue(answer, question.id) : commandLine(question.command),
    isFound && warning(answer.reason),
    smallPrint(answer),
    isFound && again,
    footer(question),
  ];
}

function offer(probing) {
  if (!probing) return note("This report holds no blame. To write one that does: replaykit blame FILE -o report.html");
  if (probing.refusal)
    return [h("p", "This run can be read, but not probed from here."), h("p.note.prose", probing.refusal)];
  return [
    h("p", "Fork the run from its steps, to find the one that lost it."),
    askButton(state.run.outcome === "pass" ? "" : "primary", "Find the decisive step", "blame"),
    note(
      "Runs ",
      h("code", probing.program),
      ` up to ${count(probing.budget)} times, with live model calls. No write is repeated for real.`,
    ),
  ];
}

function chain(blame) {
  const steps = [...new Set([blame.trigger_step, blame.origin_step, blame.decisive_step])].filter(Boolean).map(stepAt);
  const link = (step) => {
    const name = ["decisive", "origin", "trigger"].find((each) => blame[`${each}_step`] === step.n);
    return h(
      `a.${name}`,
      { href: address({ step: step.n }) },
      h(
        ".row-title",
        h(`span.tag.${name}`, name),
        h("b", step.n),
        step.kind === "model" ? agentName(step.agent) : h("span.line", titleOf(step)),
        name === "trigger" && !blame.trigger_probed && unprobed(),
      ),
      h(".excerpt", step.preview),
      note(name === "decisive" && step.n === blame.origin_step ? `The origin too. ${TERMS.origin}` : TERMS[name]),
    );
  };
  return h(".chain", steps.map(link));
}

function why({ recorded, instead }) {
  return [
    h("h3", "What differs"),
    h("p.words.removed", h("b", "The recording "), recorded),
    h("p.words.added", h("b", "A fork that passed "), instead),
  ];
}

function culprit({ step, path, text, replacement, file, line }) {
  return [
    h("h3", "The words at fault"),
    h("p.words.removed", `- ${text}`),
    replacement && h("p.words.added", `+ ${replacement}`),
    note(file && ["From ", h("code", `${file}:${line}`), ". "], "In ", h("code", path), " of ", stepLink(step), "."),
  ];
}

function suspects(ranked) {
  const item = ({ step, agent, belief }) => h("li", stepLink(step), ", ", agentName(agent), `: ${percent(belief)}`);
  return [h("h3", "Suspects, the likeliest first"), h("ol.suspects", ranked.map(item))];
}

function falls(confirmed) {
  return confirmed.map(({ step, edited, control }) => [
    h("h3", "The chance falls at ", stepLink(step)),
    armRow("edited", edited),
    armRow("control", control),
  ]);
}

function path(steps) {
  const shown = steps.length > LONGEST_PATH ? [...steps.slice(0, LONGEST_PATH - 4), null, ...steps.slice(-3)] : steps;
  return h(
    "p.path",
    shown.map((n, index) => [index > 0 && " → ", n ? stepLink(n, n) : "…"]),
  );
}

function rescue({ rescue: { description, edited, control, flags }, again }, id) {
  const fork = state.forks.find(({ answer }) => answer === id);
  return [
    h("h3", "The smallest change found that saves it"),
    h("p", description[0].toUpperCase() + description.slice(1)),
    armRow("edited", edited),
    armRow("control", control),
    fork && h("a", { href: address({ fork }) }, "Compare the run with a fork that passed"),
    commandLine(again),
    askButton("small", "Run this what-if", "whatif", flags),
  ];
}
