// The list of runs with its filters, and beside it what is known of the whole folder.

import { spell } from "./address.js";
import { byId, fill, h, show } from "./dom.js";
import { RESULTS, folderAnswer, resultTag } from "./folder-answer.js";
import { count, moment, plural } from "./format.js";
import { address, change } from "./navigation.js";
import { heading, note, outcomeBadge, outcomeWord, unprobed } from "./parts.js";
import { recall, remember } from "./session.js";
import { get } from "./source.js";
import { complain, state, update, watch } from "./state.js";
import { marked, queryPattern } from "./text.js";

const ROWS_AT_A_TIME = 500;
const MOST_TAGS = 300;
const byName = new Intl.Collator("en", { numeric: true }).compare;
const SORTS = {
  "": ["Newest first", (a, b) => Math.floor(b.created) - Math.floor(a.created)],
  oldest: ["Oldest first", (a, b) => a.created - b.created],
  name: ["By name", (a, b) => byName(a.name, b.name)],
  outcome: ["Failed first", (a, b) => (b.outcome === "fail") - (a.outcome === "fail")],
  steps: ["Most steps first", (a, b) => b.length - a.length],
};

const list = byId("list");
const tagsOf = (run) => Object.entries(run.tags).map((pair) => pair.join("="));
const isShown = () => Boolean(state.place) && !state.run;
const scrolledAs = () => `scroll ${spell({ ...state.place, rows: null })}`;
let results;
let isGrouping = false;

export function startFolder() {
  results = new Map(state.library.whatif?.runs.map((run) => [run.name, run.result]));
  show(byId("folder-answer"), folderAnswer());
  list.addEventListener("scroll", () => isShown() && remember(scrolledAs(), list.scrollTop), { passive: true });
  watch(["place", "run", "groups"], () => {
    byId("run").hidden = !state.run;
    byId("folder").hidden = !isShown();
    if (!isShown()) return;
    drawList();
    drawGroups();
    if (!isGrouping) get("groups").then((groups) => update({ groups }), complain);
    isGrouping = true;
  });
}

function drawList() {
  const { runs, skipped, checks, whatif: whatIf, is_partial: isPartial } = state.library;
  const { place } = state;
  const found = runs
    .filter(passesFilters())
    .toSorted((Object.hasOwn(SORTS, place.sort) ? SORTS[place.sort] : SORTS[""])[1]);
  const rows = Number(place.rows) > 0 ? Number(place.rows) : ROWS_AT_A_TIME;
  const failed = found.filter((run) => run.outcome === "fail").length;
  const isFiltered = ["q", "outcome", "tag", "group", "result"].some((key) => place[key]);
  const more = () => change({ rows: rows + ROWS_AT_A_TIME });
  const focused = list.contains(document.activeElement) && document.activeElement.name;
  fill(
    list,
    h(
      "header",
      h("h2", isFiltered && `${count(found.length)} of `, `${plural(runs.length, "run")}, ${count(failed)} failed`),
      h(".filters", isFiltered && h("a", { href: spell({ sort: place.sort }) }, "Show all"), filters()),
    ),
    isPartial && note(`The what-if was asked of ${plural(whatIf.runs.length, "run")}. This report holds only these.`),
    checks.flags &&
      note(
        checks.has_function ? "A run is judged by " : "Judged by ",
        h("code", checks.flags),
        checks.has_function && " when you open it.",
      ),
    found.length > 0 ? h(".runs", found.slice(0, rows).map(line)) : isFiltered && note("No run matches."),
    found.length > rows && h("button.more", { onclick: more }, `${count(found.length - rows)} more`),
    skipped.length > 0 &&
      h(
        "details",
        h("summary", `${plural(skipped.length, "file")} skipped`),
        skipped.map((why) => note(why)),
      ),
  );
  if (focused) list.querySelector(`[name=${focused}]`).focus();
  list.scrollTop = recall(scrolledAs()) ?? 0;
}

function passesFilters() {
  const { outcome, tag, group, result } = state.place;
  const pattern = queryPattern();
  const members = new Set(state.groups?.find(({ id }) => id === group)?.runs);
  const words = (run) =>
    [run.name, outcomeWord(run.outcome), results.get(run.name), run.ending, ...tagsOf(run)].join("\n");
  return (run) =>
    (!outcome || outcome === (run.outcome ?? "none")) &&
    (!tag || tagsOf(run).includes(tag)) &&
    (!group || members.has(run.name)) &&
    (!result || results.get(run.name) === result) &&
    (!pattern || pattern.test(words(run)));
}

function filters() {
  const { runs } = state.library;
  const outcomes = tally(
    runs.map((run) => run.outcome ?? "none"),
    outcomeWord,
  );
  const tags = tally(runs.flatMap(tagsOf))
    .slice(0, MOST_TAGS)
    .toSorted((a, b) => byName(a[0], b[0]));
  const changed = tally(runs.map((run) => results.get(run.name)).filter((result) => result in RESULTS));
  return [
    choice("outcome", "Outcome", [["", "Any outcome"], ...outcomes]),
    tags.length > 0 && choice("tag", "Tag", [["", "Any tag"], ...tags]),
    changed.length > 0 && choice("result", "Result of the what-if", [["", "Any result"], ...changed]),
    choice(
      "sort",
      "Order",
      Object.entries(SORTS).map(([value, [label]]) => [value, label]),
    ),
  ];
}

/** Each value with a label that counts it, the commonest first. */
function tally(values, word = (value) => value) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].toSorted((a, b) => b[1] - a[1]).map(([value, n]) => [value, `${word(value)} (${count(n)})`]);
}

function choice(key, label, known) {
  const chosen = state.place[key] ?? "";
  const options = known.some(([value]) => value === chosen) ? known : [...known, [chosen, chosen]];
  const onchange = (event) => change({ [key]: options[event.target.selectedIndex][0], rows: null }, { isNew: true });
  return h(
    "select",
    { name: key, "aria-label": label, onchange, is: { changed: chosen } },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

function line(run) {
  const size = [
    plural(run.length, "step"),
    run.answers && plural(run.answers, "answer"),
    !run.answers && run.forks && plural(run.forks, "fork"),
  ];
  const result = results.get(run.name);
  return h(
    "a",
    { href: address({ run }) },
    outcomeBadge(run.outcome),
    h(".row-title", h("b.line", { title: run.path }, marked(run.name)), result && resultTag(result)),
    h(
      "span.line.summary",
      marked(run.ending),
      tagsOf(run).map((tag) => h("span.faint", " ", marked(tag))),
    ),
    h("span.faint.size", size.filter(Boolean).join(", ")),
    h("span.faint.moment", run.created > 0 && moment(run.created)),
  );
}

function drawGroups() {
  const { groups, place } = state;
  const card = ({ id, signature, summary, runs }) => {
    const isChosen = place.group === id;
    const href = spell({ ...place, group: isChosen ? null : id, rows: null });
    return h(
      "a",
      { href, "aria-current": isChosen && "true" },
      h("b", count(runs.length)),
      h("div", h("p", signature), summary && note("For example: ", summary)),
    );
  };
  const waiting = groups === undefined && h("p.note.working", "Reading the runs");
  const cards = groups?.length ? h(".groups", groups.map(card)) : note("No run shows a failure.");
  show(byId("groups"), groups !== null && [heading("How the runs failed", unprobed()), waiting || cards]);
}
