// Bring on screen what the user has just asked for. In a narrow window the step and the answers share one column.

import { byId } from "./dom.js";
import { state, watch } from "./state.js";

// Less than this of a pane is not enough to notice it by.
const LEAST_PIXELS = 200;

export function startReveal() {
  watch(["run"], () => (byId("side").scrollTop = byId("reading").scrollTop = 0));
  watch(["reveal"], () => {
    const pane = byId(state.reveal.what);
    const { top } = pane.getBoundingClientRect();
    const edge = Math.max(0, byId("verdict").getBoundingClientRect().bottom);
    if (top < edge - 1 || top > innerHeight - LEAST_PIXELS || state.reveal.what !== "step") pane.scrollIntoView();
  });
}
