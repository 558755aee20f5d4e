// The address says which view is shown, so links, Back and Forward work. Each entry keeps its place.
import { link } from "./common.js";

export const remember = (place) => history.replaceState({ ...history.state, ...place }, "");

export function go(target, { replace = false } = {}) {
  dispatchEvent(new Event("leaving"));
  history[replace ? "replaceState" : "pushState"](null, "", typeof target === "string" ? target : link(target));
  dispatchEvent(new Event("popstate"));
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[href]:not([download])");
  if (!target || event.defaultPrevented || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  go(target.href);
});
history.scrollRestoration = "manual";
