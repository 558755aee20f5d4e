// The header, and the lists of filters.
import { fitsUnasked } from "./card.js";
import { $, button, counted, element, link, number } from "./common.js";
import { api } from "./server.js";
import { state, watch } from "./state.js";
import { ISSUES, startFromNames } from "./views.js";

const LISTED_AT_ONCE = 200;
const total = (rows) => rows.reduce((sum, row) => sum + row.size, 0);

// Those that the server works out: each with its entries, and the version of the store that they follow.
const LISTS = {
  cluster: { route: "groups/cluster", follows: "images_version", entries: (rows) => rows.map(({ cluster, size }) => [`Cluster ${cluster}`, { cluster }, size]) },
  group: {
    route: "groups/group", follows: "images_version",
    entries: (rows) => [["All copies", { group: 0 }, total(rows)], ...rows.map(({ group, size }) => [`Group ${group}`, { group }, size])],
  },
  predicted: {
    route: "predicted", follows: "version", tab: "review",
    entries: (rows) => [["Least sure first", { view: "review" }, total(rows)], ...rows.map(({ predicted, size }) => [predicted, { view: "review", predicted }, size])],
  },
  issue: { route: "issues", follows: "version", tab: "audit", entries: (rows) => rows.map(({ issue, size }) => [ISSUES[issue][0], { view: "audit", issue }, size]) },
};

function draw(kind, entries, count = LISTED_AT_ONCE) {
  const items = entries.slice(0, count).map(([name, filter, size]) =>
    element("li", {}, element("a", { href: link(filter), title: name }, element("span", {}, name), element("span", { className: "soft" }, number(size)))));
  const rest = entries.length - items.length;
  if (rest) items.push(element("li", {}, button(`Show more of the ${number(rest)} left`, () => draw(kind, entries, 3 * count), "quiet")));
  $(`#${kind}-filters ul`).replaceChildren(...items);
  markCurrent();
}

function markCurrent() {
  const here = new URLSearchParams(location.search);
  for (const name of ["page", "start", "round"]) here.delete(name);
  for (const item of document.querySelectorAll("aside li a")) {
    item.ariaCurrent = String(new URL(item.href).searchParams) === String(here) ? "page" : null;
  }
}

// One request at a time for each list.
async function load(kind) {
  const [list, section] = [LISTS[kind], $(`#${kind}-filters`)];
  // With many labels, the slow lists follow the view and not every save.
  const version = list.tab && state.store && !fitsUnasked() ? state.view : state.store?.[list.follows];
  if (!section.open || section.hidden || list.isLoading || list.version === version) return;
  const say = (text) => section.querySelector("ul").replaceChildren(element("li", { className: "soft" }, text));
  if (!list.version) say("Working…");
  list.isLoading = true;
  const rows = await api(list.route).catch((error) => error);
  const isOutage = rows.message && !rows.status;
  Object.assign(list, { isLoading: false, version: isOutage ? undefined : version });
  if (rows.length) draw(kind, list.entries(rows));
  else say(rows.message ?? "None found.");
  if (!isOutage) load(kind);
}

watch(["store"], () => {
  const { name, images, model, layer, complete, unlabelled, labels, takes_words } = state.store;
  document.title = `${name} · featx`;
  $("#store").textContent = `${name} · ${counted(images, "image")} · ${model} ${layer}${complete ? "" : " · extraction unfinished"}`;
  $("#search").hidden = !takes_words;
  draw("label", [["All images", {}, images], ["Unlabelled", { label: "" }, unlabelled], ...labels.map(({ label, size }) => [label, { label }, size])]);
});

watch(["store", "view"], () => {
  for (const [kind, { tab }] of Object.entries(LISTS)) {
    $(`#${kind}-filters`).hidden = Boolean(tab) && tab !== state.view.tab;
    load(kind);
  }
  markCurrent();
});

for (const [kind, list] of Object.entries(LISTS)) {
  $(`#${kind}-filters`).ontoggle = (event) => {
    if (!event.target.open) list.version = undefined; // so that opening it tries again
    load(kind);
  };
}
$("#name-classes").onclick = startFromNames;
$("#to-sidebar").onclick = () => $("aside").scrollIntoView();
$("#label-filters").open = matchMedia("(min-width: 761px)").matches;
