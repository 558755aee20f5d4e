// The map: what it shows, and what the pointer does on it. drawing.js paints it.
import { $, element } from "./common.js";
import { Painter, colourOf } from "./drawing.js";
import { remember } from "./navigation.js";
import { api } from "./server.js";
import { select, state, update, watch } from "./state.js";

const MOST_TILES = 96, MOST_ZOOM = 400, MOST_IN_LEGEND = 12, CLICK_PIXELS = 5;
const canvas = $("#map canvas");
const pointers = new Map();
let painter, lasso, travelled, placeTimer, labelsVersion;

export async function openMap(places) {
  $("#map").hidden = false;
  painter = new Painter(canvas, places, history.state?.camera);
  labelsVersion = undefined;
  await recolour();
}

async function recolour() {
  const mine = painter;
  if (!state.view.isMap || !mine || labelsVersion === state.store.version) return;
  labelsVersion = state.store.version;
  const { names, numbers } = await api("map/labels");
  if (mine !== painter || numbers.length !== mine.places.path.length) return; // the page offers to refresh
  mine.setLabels(names, numbers);
  const sizes = names.map(() => 0);
  for (const at of numbers) sizes[at] += 1;
  const commonest = [...names.keys()].sort((a, b) => sizes[b] - sizes[a]).slice(0, MOST_IN_LEGEND);
  $("#legend").replaceChildren(...commonest.map((at) => {
    const entry = element("span", {}, names[at] || "unlabelled");
    entry.style.setProperty("--colour", `rgb(${colourOf(names[at])})`);
    return entry;
  }));
}

// The first few become tiles below the map, where they can be looked at and unticked.
async function choose(positions) {
  const view = state.view;
  const rows = positions.map((at) => ({ path: painter.places.path[at], label: painter.labelAt(at) }));
  const step = Math.max(1, rows.length / MOST_TILES);
  const spread = Array.from({ length: Math.min(rows.length, MOST_TILES) }, (_, at) => rows[Math.floor(at * step)]);
  const { images, version } = await api("rows", {}, { paths: spread.map((row) => row.path) });
  if (view !== state.view) return;
  const shown = new Map(images.map((row) => [row.path, row]));
  update({ rows: images, rowsVersion: version });
  select(rows.map((row) => shown.get(row.path) ?? row), { anchor: images[0]?.path });
  $("#grid").focus({ preventScroll: true });
}

function look(change) {
  change(painter.camera);
  painter.draw();
  clearTimeout(placeTimer);
  placeTimer = setTimeout(() => state.view.isMap && remember({ camera: painter.camera }), 200);
}

// The point under `spot` stays there.
const zoom = (factor, spot = [canvas.clientWidth / 2, canvas.clientHeight / 2]) => look((camera) => {
  const before = painter.toMap(spot);
  camera.zoom = Math.min(MOST_ZOOM, Math.max(1, camera.zoom * factor));
  const after = painter.toMap(spot);
  camera.x += before[0] - after[0];
  camera.y += before[1] - after[1];
});

const spotOf = (event) => [event.offsetX, event.offsetY];
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, spotOf(event));
  travelled = 0;
  lasso = pointers.size === 1 && (event.shiftKey || $("#lasso").ariaPressed === "true") ? [spotOf(event)] : undefined;
};
canvas.onpointermove = (event) => {
  const [from, to] = [pointers.get(event.pointerId), spotOf(event)];
  if (!from) return;
  const [other] = [...pointers].filter(([id]) => id !== event.pointerId).map(([, spot]) => spot);
  pointers.set(event.pointerId, to);
  travelled += distance(from, to);
  if (other) zoom(distance(to, other) / (distance(from, other) || 1), other);
  else if (lasso) painter.draw(lasso = [...lasso, to]);
  else {
    const [before, after] = [painter.toMap(from), painter.toMap(to)];
    look((camera) => Object.assign(camera, { x: camera.x + before[0] - after[0], y: camera.y + before[1] - after[1] }));
  }
};
canvas.onpointerup = canvas.onpointercancel = (event) => {
  pointers.delete(event.pointerId);
  const isClick = travelled < CLICK_PIXELS;
  if (event.type === "pointerup" && !pointers.size && (isClick || lasso)) {
    choose(isClick ? painter.at(spotOf(event)) : painter.within(lasso)).catch((error) => update({ connection: error }));
  }
  painter.draw(lasso = undefined);
};
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.06 : 0.002)), spotOf(event));
}, { passive: false });
$("#zoom-in").onclick = () => zoom(2);
$("#zoom-out").onclick = () => zoom(0.5);
$("#whole-map").onclick = () => look((camera) => Object.assign(camera, Painter.WHOLE));
$("#lasso").onclick = () => ($("#lasso").ariaPressed = String($("#lasso").ariaPressed !== "true"));
new ResizeObserver(() => painter?.draw()).observe(canvas);
watch(["store"], () => recolour().catch(() => (labelsVersion = undefined)));
watch(["view"], () => (painter = undefined));
watch(["selection"], () => painter?.setSelection(state.selection));
