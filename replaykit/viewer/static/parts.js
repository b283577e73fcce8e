// Small pieces that several panels share.

import { ask } from "./asking.js";
import { fill, h } from "./dom.js";
import { count, moment, percent, plural } from "./format.js";
import { address } from "./navigation.js";
import { isLive } from "./source.js";
import { canProbe, complain, state } from "./state.js";
import { TERMS } from "./terms.js";

const OUTCOMES = { pass: "Passed", fail: "Failed", inconclusive: "Inconclusive" };
const COLOURS = 8;
const MOST_CELLS = 50;
const MOST_LISTED = 5;

const opened = new Set(); // Older answers that are unfolded, since a panel is redrawn as probes finish.

export const outcomeWord = (outcome) => OUTCOMES[outcome] ?? "No outcome";
export const outcomeBadge = (outcome) => h(`span.badge.${outcome ?? "unknown"}`, outcomeWord(outcome));
export const stepLink = (n, text = `step ${n}`) => h("a", { href: address({ step: n }) }, text);
export const heading = (title, ...more) => h("header", h("h2", title), more);
export const note = (...content) => h("p.note", content);
export const warning = (text) => text && h("p.warning", text);
export const titleOf = ({ kind, name }) => (["tool", "database", name].includes(kind) ? name : `${kind} ${name}`);

export const unprobed = () => h("span.tag.unprobed", { title: TERMS.unprobed }, "unprobed");

export function colourOf(agent) {
  const index = state.run.agents.findIndex(({ name }) => name === agent);
  return index < 0 ? "var(--faint)" : `var(--agent-${index % COLOURS})`;
}

export const agentName = (agent) => h("span.agent", { style: { "--agent": colourOf(agent) }, title: agent }, agent);

export function copyButton(label, text) {
  const button = h("button.quiet.small", { type: "button" }, label);
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text());
      fill(button, "Copied");
    } catch {
      fill(button, "Cannot copy");
    }
    setTimeout(() => fill(button, label), 1500);
  });
  return button;
}

export function commandLine(command) {
  // A line should not break between a flag's dashes and its name.
  const words = command.split(/(?<= )(--[\w-]+)/).map((piece, index) => (index % 2 ? h("span.flag", piece) : piece));
  return h(
    ".command",
    h("code", words),
    copyButton("Copy", () => command),
  );
}

export function askButton(selector, label, action, flags) {
  const onclick = () => ask(action, flags).catch(complain);
  return canProbe() && h(`button.${selector}`, { type: "button", onclick, disabled: state.busy !== null }, label);
}

/** While probes run, panels are redrawn between a press and its release, so a click would be lost. */
export function stopButton(question) {
  if (question.is_stopping) return h("span.faint", "Stopping");
  const stop = () => ask("stop").catch(complain);
  return h("button.quiet.small", { type: "button", onpointerdown: stop, onclick: (e) => e.detail || stop() }, "Stop");
}

export function older(question, summary, content) {
  const ontoggle = (event) => opened[event.target.open ? "add" : "delete"](question.id);
  return h("details.older", { open: opened.has(question.id), ontoggle }, h("summary", summary), content);
}

/** When a question was asked. A kept answer is of the code and the options as they were then. */
export function footer({ id, state: stage, asked, is_current: isCurrent }) {
  const onclick = ({ target: button }) => {
    if (button.classList.contains("armed")) ask("delete", id).catch(complain);
    else fill(button, "Delete it, with its forks").classList.add("armed");
  };
  return (
    stage !== "running" && [
      !isCurrent && warning("This was asked with other options than the page's. Its command has them."),
      h("header", note(`Asked ${moment(asked)}`), isLive && h("button.quiet.small", { onclick }, "Delete")),
    ]
  );
}

/** A cell for each probe of an arm, "edited" or "control", with empty ones for those still to come. */
export function armRow(name, arm, planned = 0) {
  const done = arm.passed + arm.failed + arm.inconclusive;
  const groups = { pass: arm.passed, fail: arm.failed, inconclusive: arm.inconclusive, waiting: planned - done };
  const cells = Object.entries(groups).map(([kind, size]) => {
    if (size <= 0) return null;
    if (Math.max(done, planned) > MOST_CELLS) return h(`i.${kind}`, { style: { "flex-grow": size } });
    return Array.from({ length: size }, () => h(`i.${kind}`));
  });
  const unsure = arm.inconclusive > 0 && `, ${arm.inconclusive} inconclusive`;
  const range = done > 0 && h("span.faint", { title: "95% interval" }, arm.interval.map(percent).join("–"));
  return h(
    ".arm",
    h(
      ".arm-words",
      h("span.arm-name", { title: TERMS[name] }, name[0].toUpperCase() + name.slice(1)),
      h("span", h("b", `${arm.passed}/${done}`), " pass", unsure),
      range,
    ),
    h(".cells", { "aria-hidden": "true" }, cells),
  );
}

/** The calls that probes did not answer from the recording, and what the probes cost. */
export function smallPrint(answer) {
  const listed = (title, calls, advice) =>
    calls.length > 0 &&
    h(
      ".listed",
      h("b", title),
      calls.slice(0, MOST_LISTED).map((call) => h("code.line", { title: call }, call)),
      calls.length > MOST_LISTED && `and ${count(calls.length - MOST_LISTED)} more. `,
      advice,
    );
  const spent = [answer.probes && plural(answer.probes, "probe"), plural(answer.model_calls, "model call")];
  return [
    warning(answer.caveat),
    listed("Held, not run", answer.held, "To answer such a call, start the viewer with --world, --simulate or --stub."),
    listed("Answered by a stub", answer.stubbed),
    listed("Read from today's world, not the incident's", answer.today),
    listed("Simulated", answer.simulated),
    warning(answer.simulation),
    listed("Answered by the stand-in", answer.stand_in),
    listed(
      "May be stale, after a fork's own writes or question",
      answer.stale,
      "A what-if's pass counts all the same.",
    ),
    listed("Absorbed, and sent to no database", answer.absorbed),
    listed("Run in each fork's private world", answer.sandboxed),
    note([...spent, plural(answer.tokens, "token"), answer.cost].filter(Boolean).join(" · ")),
  ];
}
