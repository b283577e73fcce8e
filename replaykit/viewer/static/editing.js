// Values that can be changed in place. What is typed goes into state.edits, and from there into a what-if.

import { byId, fill, h } from "./dom.js";
import { indented, isJson } from "./format.js";
import { canProbe, state, update } from "./state.js";
import { coloured, folded, marked } from "./text.js";

const LONGEST_INLINE = 2000;

export function forget(isStale) {
  update({ edits: new Map([...state.edits].filter(([target]) => !isStale(target))) });
}

/** `spell` turns what is in the box into the value of an edit. */
export function editor(target, recorded, { label = target, spell = (text) => text, placeholder } = {}) {
  const box = h("textarea", { rows: 1, spellcheck: "false", "aria-label": label, "data-target": target, placeholder });
  box.value = recorded;
  const untouched = box.value; // A textarea changes line endings.
  const refresh = () => {
    box.classList.toggle("changed", box.value !== untouched);
    box.rows = Math.min(16, box.value.split("\n").length + Math.floor(box.value.length / 90));
  };
  box.value = state.edits.get(target)?.text ?? untouched;
  box.addEventListener("input", () => {
    refresh();
    if (box.value === untouched) forget((other) => other === target);
    else update({ edits: new Map(state.edits).set(target, { text: box.value, value: spell(box.value) }) });
  });
  box.addEventListener("keydown", (event) => {
    const isOneLine = !box.value.includes("\n") && !box.closest(".message");
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (!(isOneLine || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (state.edits.size) byId("draft").requestSubmit();
  });
  box.setSelectionRange(0, 0);
  refresh();
  return box;
}

/** Prose stays prose, even where it would read as JSON. */
export const asText = (text) => (isJson(text) ? JSON.stringify(text) : text);

/** Shows `view` until a button asks for the editor. Returns the button and the place for both. */
export function editOnDemand(label, target, view, makeEditor) {
  const place = h(".editable", view);
  if (!canProbe() || !target) return [null, place];
  const button = h("button.quiet.small.edit", { type: "button" }, label);
  const open = () => {
    button.hidden = true;
    return fill(place, makeEditor()).firstChild;
  };
  button.addEventListener("click", () => open().focus());
  if (state.edits.has(target)) open();
  return [button, place];
}

/** A request or a result: a table of its values if it is small, else its JSON. */
export function valueSection(title, n, part, json, fields) {
  const whole = `${n}.${part}`;
  const isTable = fields?.length > 0;
  const view = isTable
    ? table(n, fields)
    : json !== null && folded("pre", indented(json), { lines: 30, draw: coloured });
  const [button, place] = editOnDemand(json === null ? "Give it one" : "Edit as JSON", whole, view, () => {
    forget((target) => target !== whole && target.startsWith(whole));
    return editor(whole, indented(json ?? ""), { spell: (text) => (isJson(text) ? text.replace(/\n\s*/g, "") : text) });
  });
  return (view || button) && h(`section.${part}`, h("header", h("h3", title), button), place);
}

function table(n, fields) {
  const value = ({ target, text }) =>
    canProbe() && text.length <= LONGEST_INLINE
      ? [editor(`${n}.${target}`, text), h("span.line.was", `recorded: ${text}`)]
      : folded(".value", text);
  return h(
    ".fields",
    fields.map((field) => h(".field", field.label && h("span.key", marked(field.label)), value(field))),
  );
}
