// A model call as a conversation: what it had been sent before, what is new, and its reply.

import { fill, h } from "./dom.js";
import { editOnDemand, editableValue, editor } from "./editing.js";
import { editAt } from "./edits.js";
import { indented, isJson, plural } from "./format.js";
import { stepLink } from "./parts.js";
import { canProbe } from "./state.js";
import { LINE, coloured, folded, marked, queryPattern } from "./text.js";

// Few enough, and short enough, that the reply is in view.
const NEW_SHOWN = 3;
const LINES_SHOWN = 6;
const MESSAGES_AT_A_TIME = 40;

export function conversation({ n, since, messages, reply }) {
  const draw = (message) => bubble(message, { step: n, target: message.target });
  const isEdited = (message) => Boolean(editAt({ step: n, target: message.target }));
  const isWanted = (message) => isEdited(message) || queryPattern()?.test(message.text);
  const sections = stretches(messages).map((stretch) => {
    if (!stretch[0].new) return earlier(stretch, draw, stretch.some(isEdited));
    const title = since ? ["New since ", stepLink(since)] : "Sent";
    return h(
      "section.sent",
      { is: { fresh: since } },
      h("header", h("h3", title)),
      latest(stretch, draw, stretch.some(isWanted) ? stretch.length : NEW_SHOWN),
    );
  });
  const repeats = since && messages.length > 0 && !messages.some((message) => message.new);
  return [
    sections,
    repeats && h("p.note", "Nothing is new since ", stepLink(since), "."),
    reply && h("section.result", h("header", h("h3", "Reply")), bubble(reply, { step: n, target: "text" }, 40)),
  ];
}

/** Neighbours that are all new, or all old. */
function stretches(messages) {
  const found = [];
  for (const message of messages) {
    if (found.length && found.at(-1)[0].new === message.new) found.at(-1).push(message);
    else found.push([message]);
  }
  return found;
}

function earlier(messages, draw, open) {
  const inside = h("div");
  const isPrompt = messages.length === 1 && messages[0].role === "system";
  const summary = h(
    "summary",
    isPrompt ? "The same system prompt" : `${plural(messages.length, "message")} sent before`,
  );
  const ontoggle = () => inside.firstChild || fill(inside, latest(messages, draw));
  return h("details.earlier", { open, ontoggle }, summary, inside);
}

function latest(messages, draw, shown = MESSAGES_AT_A_TIME) {
  const rest = messages.slice(0, -shown);
  const before = h("div");
  const onclick = () => fill(before, latest(rest, draw));
  fill(before, rest.length > 0 && h("button.more", { onclick }, `${plural(rest.length, "earlier message")}`));
  return [before, messages.slice(-shown).map(draw)];
}

/** `place` is where an edit of its text goes. */
function bubble(message, place, lines = LINES_SHOWN) {
  const { role, text, thinking, calls = [] } = message;
  const view = [text && words(message, lines), !text && !calls.length && h("span.faint", "(nothing)")];
  const isCalling = place.target === "text" && calls.length > 0;
  const label = isCalling ? "Reply in words instead…" : "Edit";
  const placeholder = isCalling && "A reply to give in place of the call";
  const [button, holder] = editOnDemand(label, view, { ...place, format: "prose" }, text, placeholder);
  return h(
    ".message",
    { "data-role": role },
    h(".speaker", h("span.line", role), !isCalling && button),
    h(
      ".speech",
      thinking && folded(".thinking", thinking, { lines: 4 }),
      holder,
      calls.map((call) => toolCall(call, place.step)),
      isCalling && button,
    ),
  );
}

function toolCall({ name, arguments: given, value }, step) {
  if (!(value && canProbe())) return h(".call", h("b", marked(name)), folded("span", `(${given})`));
  const hasNoFields = value.fields[0]?.label === "";
  // What the model wrote is not JSON. The API holds it as text, so it must stay text once it is mended.
  const isMalformed = hasNoFields && value.json.startsWith('"');
  const [button, holder] = isMalformed
    ? [null, editor({ step, target: value.target, format: "prose" }, JSON.parse(value.json))]
    : editableValue(step, hasNoFields ? { ...value, fields: [], unpacked: null } : value);
  return h(".tool-call", h("header", h(".call", h("b", marked(name))), button), holder);
}

function words({ text, new_lines: newLines }, lines) {
  if (newLines) {
    const fresh = new Set(newLines);
    const draw = (shown) =>
      shown.split("\n").map((line, index) => h(fresh.has(index) ? "ins" : "span.known", marked(line), "\n"));
    return folded(".prose", text, { lines, draw, from: text.split("\n", newLines[0] ?? 0).join("\n").length });
  }
  if (/^\s*[[{]/.test(text) && isJson(text)) {
    const draw = (shown) => coloured(shown.length > 2 * lines * LINE ? indented(shown) : shown);
    return folded("pre", text, { lines, draw });
  }
  return folded(".prose", text, { lines });
}
