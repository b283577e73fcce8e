// Numbers, times and JSON as people read them.

export const count = (n) => n.toLocaleString("en");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const duration = (seconds) => (seconds >= 1 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds * 1000)} ms`);
export const moment = (seconds) => `${new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ")} UTC`;
export const shorten = (text, width) => (text.length > width ? `${text.slice(0, width - 1)}…` : text);
export const fileName = (path) => path.split("/").at(-1);

export function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Indented by its tokens, because parsing would round long numbers and reorder keys. */
export function indented(text) {
  if (!/^\s*[[{]/.test(text) || !isJson(text)) return text;
  let depth = 0;
  const line = () => `\n${"  ".repeat(depth)}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + line(++depth);
    if (token === "}" || token === "]") return line(--depth) + token;
    if (token === ",") return token + line();
    return token === ":" ? ": " : token.trim();
  });
}
