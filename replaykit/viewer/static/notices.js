// What went wrong with the page itself, and not with the run.

import { byId, h, show } from "./dom.js";
import { warning } from "./parts.js";
import { state, update, watch } from "./state.js";

export function startNotices() {
  watch(["trouble"], () => {
    const dismiss = h("button.quiet.small", { onclick: () => update({ trouble: null }) }, "Dismiss");
    show(byId("trouble"), state.trouble && [h("span", state.trouble), dismiss]);
  });
  watch(["isOffline"], () => (byId("offline").hidden = !state.isOffline));
  watch(["problems"], () => show(byId("problems"), state.problems.map(warning)));
}
