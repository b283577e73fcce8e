// The timeline's rows: the steps, with each stretch of database queries as one row until it is opened.

const isRoutine = (step) => step.kind === "database" && step.status === "ok" && !step.edited;

/** Like a run. `places` has every step's row, and `isOpen` says which steps must have a row of their own. */
export function foldQueries({ agents, steps }, isOpen) {
  const stretches = [];
  steps.forEach((step, index) => {
    if (index && isRoutine(step) && isRoutine(steps[index - 1])) stretches.at(-1).push(step);
    else stretches.push([step]);
  });
  const rows = stretches.flatMap((stretch) =>
    stretch.length > 1 && !stretch.some(isOpen) ? [stretch] : stretch.map((step) => [step]),
  );
  return {
    agents,
    steps: rows.map((stretch) => (stretch.length > 1 ? asOneStep(stretch) : stretch[0])),
    places: new Map(rows.flatMap((stretch, index) => stretch.map((step) => [step.n, index]))),
  };
}

function asOneStep(stretch) {
  const distinct = (key) => [...new Set(stretch.map((step) => step[key]))];
  const sources = distinct("source");
  return {
    ...stretch[0],
    name: `${stretch.length} queries`,
    preview: distinct("name").join(", "),
    source: sources.includes("absorbed") ? "absorbed" : sources.length === 1 && sources[0],
    seconds: stretch.reduce((sum, step) => sum + step.seconds, 0),
  };
}
