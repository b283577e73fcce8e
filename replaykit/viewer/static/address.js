// A place in the page, and the address that spells it: #file=refund.jsonl&step=5, or #outcome=fail&sort=name.

/**
 * @typedef {object} Place  Every value is text, and any may be missing.
 * @property {string} file     The open run. With none, the list of runs is shown.
 * @property {string} run      The same by its number, as older links have it.
 * @property {string} step
 * @property {string} fork     The fork that is shown beside the run.
 * @property {string} q        What is searched for.
 * @property {string} raw
 * @property {string} outcome  This and the next three filter the list.
 * @property {string} tag
 * @property {string} group
 * @property {string} result
 * @property {string} sort
 * @property {string} rows     How many runs are listed.
 */
const KEYS = ["file", "run", "fork", "q", "raw", "outcome", "tag", "group", "result", "sort", "rows", "step"];

const pairs = (valueOf) => KEYS.map((key) => [key, String(valueOf(key) ?? "")]).filter(([, value]) => value !== "");

export function placeIn(hash) {
  const given = new URLSearchParams(hash.slice(1));
  return Object.fromEntries(pairs((key) => given.get(key)));
}

export const spell = (place) => `#${new URLSearchParams(pairs((key) => place[key]))}`.replaceAll("%2F", "/");
