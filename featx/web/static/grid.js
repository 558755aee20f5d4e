// The tiles. They show the selection and nothing else, so no other tile can seem to be current.
import { $, button, element, fileName, percent } from "./common.js";
import { go } from "./navigation.js";
import { select, selected, state, update, watch } from "./state.js";

const grid = $("#grid");
let tiles = new Map(); // by row

const anchorAt = () => state.rows.findIndex((row) => row.path === state.anchor);
const between = (from, to) => state.rows.slice(Math.min(from, to), Math.max(from, to) + 1);
const alsoSelect = (rows, anchor) => select([...selected(), ...rows], { anchor });

export function move(across, down, extending) {
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const from = anchorAt();
  const to = from < 0 || !state.selection.size ? Math.max(0, from) : from + across + down * columns;
  const row = state.rows[to] ?? state.rows[from];
  if (!row) return;
  if (extending) alsoSelect(between(Math.max(0, from), state.rows.indexOf(row)), row.path);
  else select([row], { stepping: true });
}

export function showDetail(row) {
  select([row], { stepping: true });
  update({ detail: true });
}

function choose(row, event) {
  grid.focus({ preventScroll: true });
  if (event.shiftKey && anchorAt() >= 0) alsoSelect(between(anchorAt(), state.rows.indexOf(row)), row.path);
  else if (state.selection.has(row.path)) select(selected().filter((one) => one.path !== row.path), { anchor: row.path });
  // The arrows' own selection gives way to a click, as nobody chose to keep it.
  else select([...(state.stepping ? [] : selected()), row]);
}

function makeTile(row, position) {
  const box = element("input", { type: "checkbox", tabIndex: -1, ariaLabel: `Select ${row.path}`, onclick: (event) => choose(row, event) });
  const image = element("img", { alt: row.path, loading: "lazy", draggable: false });
  const original = row.original_thumbnail && element("img", { src: row.original_thumbnail, alt: `Keep ${row.original}`, loading: "lazy", draggable: false });
  const picture = element("div", { className: "picture", title: row.path }, image, original);
  picture.onclick = (event) => {
    if (state.view.clickSearches && !event.shiftKey && !state.selection.size) go({ view: "search", path: row.path });
    else choose(row, event);
  };
  const enlarge = Object.assign(button("⤢", () => showDetail(row), "enlarge"), { tabIndex: -1, ariaLabel: `Enlarge ${row.path}` });
  const caption = element("div", { className: "caption" });
  const more = (row.issue || row.group) && element("p", { className: "more" }, element("b", {}, fileName(row.path)), ` ${row.detail}`);
  const item = element("li", { id: `tile-${position}`, role: "option", className: original ? "pair" : "" }, picture, box, enlarge, caption, more);
  return { item, box, image, caption };
}

function describe(row, { image, caption, item }) {
  const verdict = state.store.verdicts[row.key];
  let name = element("span", { className: "soft" }, row.detail ? "no label" : fileName(row.path));
  let score = row.similarity?.toFixed(3);
  if (row.label) name = element("span", { className: row.from_page ? "label given" : "label" }, row.label);
  else if (row.predicted) {
    name = element("span", { className: "label guess" }, `${row.predicted}?`);
    score = percent(row.confidence);
  }
  if (row.group) score = `${row.keep ? "keep · " : ""}#${row.group}`;
  name.title = name.textContent;
  caption.replaceChildren(name, element("span", { className: "score" }, verdict ?? score));
  item.classList.toggle("judged", Boolean(verdict));
  if (image.getAttribute("src") !== row.thumbnail) image.src = row.thumbnail;
}

watch(["rows", "store"], () => {
  const isSame = tiles.size === state.rows.length && state.rows.every((row) => tiles.has(row));
  if (!isSame) {
    tiles = new Map(state.rows.map((row, position) => [row, makeTile(row, position)]));
    grid.replaceChildren(...[...tiles.values()].map((tile) => tile.item));
  }
  for (const [row, tile] of tiles) describe(row, tile);
});

watch(["rows", "selection"], () => {
  for (const [row, { item, box }] of tiles) item.ariaSelected = String(box.checked = state.selection.has(row.path));
});

watch(["selection"], () => {
  const { item } = tiles.get(state.selection.get(state.anchor)) ?? {};
  grid.setAttribute("aria-activedescendant", item?.id ?? "");
  if (state.stepping) item?.scrollIntoView({ block: "nearest" });
});
