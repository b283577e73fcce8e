// Where answers come from: the server, or the snapshot inside a report.

import { byId } from "./dom.js";
import { update } from "./state.js";

const RETRY_MS = 1000;
// What a proxy or a tunnel says when it cannot reach the viewer.
const UNREACHABLE = [502, 503, 504];

const snapshot = JSON.parse(byId("snapshot").textContent);
const places = new Map(Object.entries(snapshot?.answers ?? {}));

export const isLive = !snapshot;

/** Whether a run can be opened. A report holds only examples of each experiment's forks. */
export const holds = (run) => isLive || places.has(`runs/${run}`);

/** It waits for the viewer to be reached, however long that takes. */
export async function get(path) {
  if (!isLive) {
    if (places.has(path)) return withHistory(JSON.parse(textAt(places.get(path))));
    throw Object.assign(new Error(`This report does not hold ${path}.`), { isNotFound: true });
  }
  for (;;) {
    const reply = await send(path, {});
    update({ isOffline: !reply });
    if (reply) return read(reply);
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}

/** It is sent once, since it may spend model calls. */
export async function post(path, body = null) {
  const reply = await send(path, { method: "POST", body: JSON.stringify(body) });
  if (!reply) throw new Error("The viewer could not be reached. Try again.");
  return read(reply);
}

/** Null if no whole reply came. */
async function send(path, options) {
  const headers = { "x-token": new URLSearchParams(location.search).get("token") };
  try {
    const response = await fetch(`/api/${path}`, { ...options, headers });
    return UNREACHABLE.includes(response.status) ? null : { response, text: await response.text() };
  } catch {
    return null;
  }
}

function read({ response, text }) {
  if (response.ok) return JSON.parse(text);
  const isExplained = response.headers.get("content-type") === "application/json";
  throw Object.assign(new Error(isExplained ? JSON.parse(text).error : text), { isNotFound: response.status === 404 });
}

/** A step's request and messages are stored apart from it. */
function withHistory(answer) {
  if (!answer?.stored) return answer;
  const { stored, marks, ...step } = answer;
  const numbers = expand(snapshot.conversations, stored.conversation, (number) => [number]).flat();
  const messages = numbers.map((number, place) => ({ ...JSON.parse(textAt(number)), ...marks[place] }));
  return { ...step, messages, request: textAt(stored.request) || null };
}

function textAt(number) {
  // Python counts a character as one where JavaScript counts two.
  const characters = (text) => (/[\ud800-\udbff]/.test(text) ? [...text] : text);
  const pieces = expand(snapshot.texts, number, characters);
  return pieces.map((piece) => (Array.isArray(piece) ? piece.join("") : piece)).join("");
}

/** Each of `lists` has parts: something new, or [an earlier one, start, end]. Chains are too long to recurse on. */
function expand(lists, number, asSequence) {
  const pieces = [];
  const pending = [[number, 0, Infinity]];
  while (pending.length) {
    const next = pending.pop();
    if (next.piece) pieces.push(next.piece);
    else for (const part of partsWithin(lists[next[0]], next[1], next[2], asSequence).reverse()) pending.push(part);
  }
  return pieces;
}

function partsWithin(parts, start, end, asSequence) {
  const found = [];
  let at = 0;
  for (const part of parts) {
    const fresh = Array.isArray(part) ? null : asSequence(part);
    const length = fresh === null ? part[2] - part[1] : fresh.length;
    const [from, to] = [Math.max(start - at, 0), Math.min(end - at, length)];
    if (from < to) found.push(fresh ? { piece: fresh.slice(from, to) } : [part[0], part[1] + from, part[1] + to]);
    if ((at += length) >= end) break;
  }
  return found;
}
