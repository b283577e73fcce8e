// Values that can be changed in place. Each box shows one edit of state.edits, or else what was recorded.

import { byId, fill, h } from "./dom.js";
import { drop, editAt, flagsOf, isInside, keyOf, problemWith, put } from "./edits.js";
import { indented } from "./format.js";
import { note } from "./parts.js";
import { post } from "./source.js";
import { canProbe, complain, state, watch } from "./state.js";
import { coloured, folded, marked, queryPattern } from "./text.js";

const LONGEST_INLINE = 2000;

export function startEditing() {
  watch(["edits"], () => document.querySelectorAll("#step textarea").forEach((box) => box.refresh()));
}

/** `place` is an edit without its text. */
export function editor(place, recorded, placeholder) {
  const box = h("textarea", { rows: 1, spellcheck: "false", "aria-label": keyOf(place), placeholder });
  box.value = recorded;
  const untouched = box.value; // A textarea changes line endings.
  box.refresh = () => {
    const edit = editAt(place);
    const text = edit?.text ?? untouched;
    if (box.value !== text) box.value = text;
    box.classList.toggle("changed", Boolean(edit));
    box.classList.toggle("found", Boolean(queryPattern()?.test(text)));
    box.ariaInvalid = String(Boolean(edit && problemWith(edit)));
    box.rows = Math.min(16, text.split("\n").length + Math.floor(text.length / 90));
  };
  box.addEventListener("input", () => (box.value === untouched ? drop(place) : put({ ...place, text: box.value })));
  box.addEventListener("keydown", (event) => {
    const isOneLine = !box.value.includes("\n") && place.format !== "prose";
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (!(isOneLine || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (state.edits.length) byId("draft").requestSubmit();
  });
  box.refresh();
  box.setSelectionRange(0, 0);
  return box;
}

/** Shows `view` until a button asks for the editor. Returns the button and the holder of both. */
export function editOnDemand(label, view, place, recorded, placeholder) {
  const holder = h(".editable", view);
  if (!canProbe() || !place.target) return [null, holder];
  const button = h("button.quiet.small.edit", { type: "button" }, label);
  const open = () => {
    button.hidden = true;
    return fill(holder, editor(place, recorded, placeholder)).firstChild;
  };
  const openWithEdits = async () => {
    const inner = state.edits.filter((edit) => isInside(edit, place));
    if (inner.length) await mergeInto(place, inner);
    open().focus();
  };
  button.addEventListener("click", () => openWithEdits().catch(complain));
  if (editAt(place)) open();
  return [button, holder];
}

/** The server makes the edits, since JavaScript would round a long id elsewhere in the value. */
async function mergeInto(place, inner) {
  const { run } = state;
  const problem = inner.map(problemWith).find(Boolean);
  if (problem) throw new Error(problem);
  const json = await post(`runs/${run.id}/merge`, { target: keyOf(place), flags: flagsOf(inner) });
  if (state.run === run) put({ ...place, text: indented(json) }, { includes: inner });
}

/** A value as a table if it is small, and else as JSON. Returns the button that edits it whole, and the value. */
export function editableValue(step, { target, json, unpacked, fields }) {
  const asJson = () => [
    folded("pre", indented(unpacked ?? json), { lines: 30, draw: coloured }),
    unpacked && note("JSON that is held as text is shown unpacked. Raw has it as it was recorded."),
  ];
  const view = json !== null && (fields.length ? table(step, fields) : asJson());
  const label = json === null ? "Give it one" : "Edit as JSON";
  return editOnDemand(label, view, { step, target, format: "json" }, indented(json ?? ""));
}

/** A request or a result. `value` is null if the step has none. */
export function valueSection(title, step, part, value) {
  const [button, holder] = editableValue(step, value ?? { target: part, json: null });
  return (value || button) && h(`section.${part}`, h("header", h("h3", title), button), holder);
}

function table(step, fields) {
  const value = ({ target, text, is_text: isText }) =>
    canProbe() && text.length <= LONGEST_INLINE
      ? [editor({ step, target, format: isText ? "string" : "literal" }, text), h("span.line.was", `recorded: ${text}`)]
      : folded(".value", text);
  return h(
    ".fields",
    fields.map((field) => h(".field", field.label && h("span.key", marked(field.label)), value(field))),
  );
}
