// What reading the trace shows, with no probe: findings, and the claims in the answer.

import { byId, h, show } from "./dom.js";
import { count, percent } from "./format.js";
import { heading, note, stepLink, unprobed } from "./parts.js";
import { state, watch } from "./state.js";
import { meaningOf } from "./terms.js";

const SHOWN_AT_FIRST = 6;
const MOST_SOURCES = 8;

export function startReadings() {
  const waiting = () => [heading("Findings"), h("p.note.working", "Reading the trace")];
  watch(["run", "diagnosis"], () => show(byId("findings"), state.diagnosis ? findings(state.diagnosis) : waiting()));
  watch(["grounding"], () => show(byId("claims"), state.grounding && claims(state.grounding)));
}

export function findingCard(finding, inFull = false) {
  const { step, severity, summary, mode, evidence, shown_at: shownAt, fix } = finding;
  return h(
    `.card.${severity}`,
    h("p", !inFull && [stepLink(step, `Step ${step}`), " "], summary),
    inFull && evidence && h("blockquote", evidence, shownAt && shownAt !== step && [" (", stepLink(shownAt), ")"]),
    note(`${severity} · `, h("span.term", { title: meaningOf(mode) }, mode), inFull && [" ", unprobed()]),
    inFull && note(meaningOf(mode)),
    inFull && fix && note(fix),
  );
}

function findings({ findings: all }) {
  return [
    heading(["Findings ", h("span.faint", count(all.length))], unprobed()),
    all.length ? firstOf(all, (finding) => findingCard(finding)) : note("No rule found anything wrong in the trace."),
  ];
}

function claims({ claims: all, coverage }) {
  if (!all.length) return null;
  const doubtfulFirst = all.toSorted((a, b) => a.in_trace - b.in_trace);
  return [
    heading(["Claims ", h("span.faint", `${percent(coverage)} supported`)], unprobed()),
    firstOf(doubtfulFirst, claimCard),
  ];
}

function claimCard({ text, in_trace: isSupported, steps, missing, hearsay, derivations }) {
  const sources = steps.slice(0, MOST_SOURCES).map((n, index) => [index > 0 && ", ", stepLink(n)]);
  const listed = (opening, parts) => parts.length > 0 && `${opening}: ${[...new Set(parts)].join(", ")}`;
  const absent = missing.filter((part) => !hearsay.includes(part));
  const lacks = [listed("Not in the trace", absent), listed("Only in a model's words or a failed call", hearsay)];
  const lack = lacks.filter(Boolean).join(". ") || "Nothing in the trace supports it";
  return h(
    `.card.${isSupported ? "supported" : "high"}`,
    h("p", text),
    note(isSupported ? "Supported" : lack, sources.length > 0 && [" by ", sources]),
    derivations.map((sum) => note(h("code", sum))),
  );
}

function firstOf(items, draw) {
  if (items.length <= SHOWN_AT_FIRST + 1) return items.map(draw);
  const onclick = (event) => event.target.replaceWith(...items.slice(SHOWN_AT_FIRST).map(draw));
  return [
    items.slice(0, SHOWN_AT_FIRST).map(draw),
    h("button.more", { onclick }, `${count(items.length - SHOWN_AT_FIRST)} more`),
  ];
}
