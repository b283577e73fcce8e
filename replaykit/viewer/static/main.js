// Start each part of the page, then open what the address names.
//
// page.py joins these modules by two patterns, so keep to them: `import { a, b } from "./file.js";` and
// `export` before a function, class or const. Imports may not form a cycle.

import { startAsking } from "./asking.js";
import { startBlame } from "./blame.js";
import { startDraft } from "./draft.js";
import { startEditing } from "./editing.js";
import { startFolder } from "./folder.js";
import { startForks } from "./forks.js";
import { startHeader } from "./header.js";
import { startKeys } from "./keys.js";
import { startNavigation } from "./navigation.js";
import { startNotices } from "./notices.js";
import { startReadings } from "./readings.js";
import { startReveal } from "./reveal.js";
import { startSearch } from "./search.js";
import { get } from "./source.js";
import { complain, update } from "./state.js";
import { startStep } from "./step.js";
import { startTimeline } from "./timeline.js";
import { startWhatIf } from "./whatif.js";

// In the order that they draw: the timeline measures the room that those before it have left.
const parts = [
  startFolder,
  startHeader,
  startTimeline,
  startStep,
  startEditing,
  startDraft,
  startWhatIf,
  startBlame,
  startReadings,
  startForks,
  startSearch,
  startKeys,
  startReveal,
  startAsking,
  startNavigation,
];

async function open() {
  startNotices();
  update({ library: await get("runs") });
  parts.forEach((start) => start());
}

open().catch(complain);
