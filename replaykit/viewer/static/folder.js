// The list of runs, when the viewer was given more than one.

import { byId, fill, h } from "./dom.js";
import { count, moment, plural } from "./format.js";
import { address } from "./navigation.js";
import { note, outcomeBadge } from "./parts.js";
import { state, watch } from "./state.js";
import { marked, queryPattern } from "./text.js";

const MOST_LISTED = 500;

export function startFolder() {
  watch(["library", "run", "query"], () => {
    byId("run").hidden = !state.run;
    byId("folder").hidden = Boolean(state.run) || state.library.runs.length === 1;
    if (!byId("folder").hidden) draw();
  });
}

function draw() {
  const { runs, skipped } = state.library;
  const pattern = queryPattern();
  const found = runs.filter((run) => !pattern || pattern.test([run.path, run.outcome, summary(run)].join("\n")));
  const newest = found.toSorted((a, b) => Math.floor(b.created) - Math.floor(a.created)).slice(0, MOST_LISTED);
  const failed = found.filter((run) => run.outcome === "fail").length;
  fill(
    byId("folder"),
    h("h2", `${plural(found.length, "run")}, ${count(failed)} failed`),
    h(".runs", newest.map(line)),
    found.length > MOST_LISTED && note(`These are the newest ${MOST_LISTED}. Search to find the others.`),
    skipped.length > 0 &&
      h(
        "details",
        h("summary", `${plural(skipped.length, "file")} skipped`),
        skipped.map((why) => note(why)),
      ),
  );
}

function line(run) {
  const { title } = state.library;
  const name = (run.path.startsWith(title) && run.path.slice(title.length).replace(/^\//, "")) || run.path;
  const size = [plural(run.length, "step"), run.forks && plural(run.forks, "fork")].filter(Boolean).join(", ");
  return h(
    "a",
    { href: address({ run: run.id }) },
    outcomeBadge(run.outcome),
    h("b.line", { title: run.path }, marked(name)),
    h("span.line.summary", marked(summary(run))),
    h("span.faint", size),
    h("span.faint", run.created > 0 && moment(run.created)),
  );
}

function summary(run) {
  return [run.ending, ...Object.entries(run.tags).map((pair) => pair.join("="))].join("  ");
}
