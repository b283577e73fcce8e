// What an edit is, which edits exclude each other, and how they are sent. Only this module changes state.edits.

import { isJson } from "./format.js";
import { recall, remember } from "./session.js";
import { state, update } from "./state.js";

/**
 * @typedef {object} Edit
 * @property {number} step
 * @property {string} target  "raise", "text", or a path such as "result.state" or "request.messages[0].content".
 * @property {keyof FORMATS} format  How the text is read.
 * @property {string} text    As it was typed.
 */

const always = () => true;
const FORMATS = {
  error: { isValid: always, spell: (text) => text },
  json: { isValid: isJson, spell: (text) => text.replace(/\n\s*/g, "") },
  // It stays prose, even where it would read as JSON.
  prose: { isValid: always, spell: (text) => (isJson(text) ? JSON.stringify(text) : text) },
  // These two are read as on the command line: as JSON if they can be, and else as text.
  string: { isValid: always, spell: (text) => text },
  literal: { isValid: (text) => !/^\s*[[{"]/.test(text) || isJson(text), spell: (text) => text },
};

export const keyOf = ({ step, target }) => `${step}.${target}`;
export const editAt = (place) => state.edits.find((edit) => keyOf(edit) === keyOf(place));
export const isInside = (edit, whole) => [".", "["].some((next) => keyOf(edit).startsWith(keyOf(whole) + next));

/** Why it cannot be asked, or null. */
export function problemWith(edit) {
  if (FORMATS[edit.format].isValid(edit.text)) return null;
  return `The edit of ${keyOf(edit)} is not valid JSON. Check its commas and brackets, and put text in double quotes.`;
}

export function flagsOf(edits) {
  return edits.flatMap((edit) => {
    const value = FORMATS[edit.format].spell(edit.text);
    return edit.target === "raise" ? ["--raise", `${edit.step}=${value}`] : ["--set", `${keyOf(edit)}=${value}`];
  });
}

/** It takes the place of those that it excludes, which are named unless it `includes` them. */
export function put(edit, { includes = [] } = {}) {
  const excluded = state.edits.filter((other) => excludes(edit, other));
  const rest = state.edits.filter((other) => !excluded.includes(other));
  const lost = excluded.filter((other) => !includes.includes(other));
  const earlier = editAt(edit);
  const edits = earlier ? rest.map((other) => (other === earlier ? edit : other)) : [...rest, edit];
  store(edits, lost.length || !earlier ? lost : state.replaced);
}

export function drop(place) {
  store(
    state.edits.filter((edit) => keyOf(edit) !== keyOf(place)),
    [],
  );
}

export const editsOf = (run) => recall(storedAs(run)) ?? [];

/** A step has one outcome: it fails, or says a text, or gives a result. */
function excludes(edit, other) {
  if (edit.step !== other.step || edit.target === other.target) return false;
  const parts = [edit, other].map(({ target }) => /^\w+/.exec(target)[0]);
  if (parts[0] !== parts[1]) return !parts.includes("request");
  return isInside(edit, other) || isInside(other, edit);
}

function store(edits, replaced) {
  remember(storedAs(state.run), edits);
  update({ edits, replaced });
}

function storedAs(run) {
  return `edits ${run.created} ${run.name}`;
}
