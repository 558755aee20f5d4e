// Shows the view that the address names.
import "./bar.js";
import { fitsUnasked } from "./card.js";
import { $, button, element } from "./common.js";
import "./detail.js";
import "./keys.js";
import { go, remember } from "./navigation.js";
import { api, follow, inTurn, keepFollowing } from "./server.js";
import "./sidebar.js";
import { select, state, update, watch } from "./state.js";
import { viewOf, waysToStart } from "./views.js";

let isLoading = true, imagesVersion, scrollTimer;

const fill = (selector, children) => $(selector).replaceChildren(...(children ?? []).filter(Boolean));

function notice(className, text, ...actions) {
  Object.assign($("#state"), { className, hidden: !text });
  fill("#state", [element("p", {}, text), ...actions]);
}

async function render() {
  const view = viewOf(new URLSearchParams(location.search));
  isLoading = true;
  update({ view, rows: [] });
  select([], { anchor: null });
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.dataset.view === view.tab ? "page" : null;
  [$("#title").textContent, $("#hint").textContent] = [view.title, view.hint];
  $("#words").value = view.terms?.text.join(" ") ?? "";
  for (const part of ["#query", "#tools", "#pager"]) fill(part);
  $("#map").hidden = $("#outdated").hidden = true;
  $("#grid").focus({ preventScroll: true }); // or Enter would follow the link that led here
  notice("loading", view.working ?? "Working…");
  try {
    await inTurn(() => {}); // labels on their way belong in the answer
    if (!state.store) throw state.connection;
    imagesVersion = state.store.images_version;
    await (view.isMap ? showMap(view) : showRows(view));
  } catch (error) {
    if (view !== state.view) return;
    if (error.status === 409) notice("empty", error.message, ...waysToStart());
    else if (error.status === 404 || error.status === 422) notice("error", error.message, button("All images", () => go({})));
    else notice("error", error.message, button("Try again", start));
  }
}

async function showMap(view) {
  const [places, { openMap }] = await Promise.all([api("map"), import("./map.js")]);
  if (view !== state.view) return;
  notice("", "");
  await openMap(places);
}

async function showRows(view) {
  const query = view.query?.(fitsUnasked()).catch(() => []);
  const answer = await view.load();
  if (view !== state.view) return;
  if (answer.redirect) return go(answer.redirect, { replace: true });
  const rows = answer.images;
  notice("empty", ...(rows.length ? [""] : view.empty()));
  update({ rows, rowsVersion: answer.version });
  fill("#tools", view.tools?.(answer));
  if (rows.length) {
    fill("#pager", view.pager?.(answer));
    const anchored = rows.find((row) => row.path === history.state?.anchor);
    if (view.firstSelection) view.firstSelection(rows);
    else if (anchored) select([], { anchor: anchored.path });
  }
  const examples = await query;
  if (view !== state.view) return;
  fill("#query", examples);
  scrollTo(0, history.state?.scroll ?? 0);
  isLoading = false;
}

function keepPlace() {
  clearTimeout(scrollTimer);
  if (!isLoading) remember({ scroll: scrollY, anchor: state.anchor });
}

function start() {
  follow();
  inTurn(() => {}).then(render);
}

// New images would shift the tiles under the user's hand, so they wait to be asked for.
watch(["store"], () => ($("#outdated").hidden = !imagesVersion || imagesVersion === state.store.images_version));
$("#outdated button").onclick = render;
$("#search").onsubmit = (event) => {
  event.preventDefault();
  const text = $("#words").value.trim();
  if (text) go({ view: "search", text });
};
addEventListener("scroll", () => {
  clearTimeout(scrollTimer);
  scrollTimer = setTimeout(keepPlace, 100);
});
// Back and reload by keyboard come right after a key, and popstate comes too late to remember.
for (const name of ["leaving", "beforeunload"]) addEventListener(name, keepPlace);
addEventListener("keydown", (event) => event.altKey && keepPlace());
addEventListener("popstate", render);
start();
keepFollowing();
