// The files that a fork changed, each as a diff from what the fork started with.

import { h } from "./dom.js";
import { plural } from "./format.js";
import { note } from "./parts.js";

const OPEN_AT_FIRST = 5;
const KINDS = { "+": "ins", "-": "del", "@": "span.faint" };

export function changedFiles(files, more) {
  return (
    files.length > 0 && [
      h("h3", "Files that the fork changed, in private"),
      files.map((file, index) => changedFile(file, index < OPEN_AT_FIRST)),
      more > 0 && note(`and ${plural(more, "more file")}`),
    ]
  );
}

function changedFile({ name, change, lines, note: remark, is_cut: isCut }, open) {
  return h(
    "details.file",
    { open },
    h("summary", h("code", name), " ", h("span.tag", change)),
    lines.length > 0 &&
      h(
        "pre",
        lines.map((line) => h(KINDS[line[0]] ?? "span", line)),
      ),
    isCut && note("The rest is left out."),
    remark && note(remark),
  );
}
