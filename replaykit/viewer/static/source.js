// Where answers come from: the server, or the snapshot inside a report.

import { byId } from "./dom.js";

const snapshot = JSON.parse(byId("snapshot").textContent);
const places = new Map(snapshot?.paths.map((path, index) => [path, index]));

export const isLive = !snapshot;

/** Whether a run can be opened. A report holds only examples of each experiment's forks. */
export const holds = (run) => isLive || places.has(`runs/${run}`);

export async function get(path) {
  if (isLive) return request(path, {});
  if (!places.has(path)) throw new Error(`This report does not hold ${path}.`);
  return JSON.parse(expand(places.get(path)));
}

export const post = (path, body = null) => request(path, { method: "POST", body: JSON.stringify(body) });

async function request(path, options) {
  const headers = { "x-token": new URLSearchParams(location.search).get("token") };
  const response = await fetch(`/api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The viewer has ended. Start replaykit view again, and open the address that it prints.");
  });
  if (response.ok) return response.json();
  const isExplained = response.headers.get("content-type") === "application/json";
  throw new Error(isExplained ? (await response.json()).error : await response.text());
}

/** A text is a list of parts: new text, or [an earlier text, start, end]. Chains are too long to recurse on. */
function expand(number) {
  const pieces = [];
  const pending = [[number, 0, Infinity]];
  while (pending.length) {
    const next = pending.pop();
    if (typeof next === "string") pieces.push(next);
    else for (const part of partsWithin(...next).reverse()) pending.push(part);
  }
  return pieces.join("");
}

function partsWithin(number, start, end) {
  const found = [];
  let at = 0;
  for (const part of snapshot.texts[number]) {
    const isNew = typeof part === "string";
    const length = isNew ? part.length : part[2] - part[1];
    const [from, to] = [Math.max(start - at, 0), Math.min(end - at, length)];
    if (from < to) found.push(isNew ? part.slice(from, to) : [part[0], part[1] + from, part[1] + to]);
    if ((at += length) >= end) break;
  }
  return found;
}
