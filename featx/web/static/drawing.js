// Paints the map. Dots go straight into a pixel buffer, as a canvas call for each would be too slow.
import { queryString } from "./common.js";

const CELL = 60, MOST_FOR_PICTURES = 1500, MOST_PICTURES_KEPT = 1500, LOADING_AT_ONCE = 4, NEAR = 10;
const GREY = [150, 158, 170], SELECTED = [235, 60, 130];
const PALETTE = [[31, 119, 220], [240, 130, 20], [40, 165, 90], [150, 100, 220], [20, 175, 190], [200, 170, 20], [160, 100, 70], [215, 60, 50], [110, 185, 245], [140, 200, 70], [90, 90, 190], [250, 175, 120]];
const colours = new Map();

// A class keeps its colour while others come and go.
export function colourOf(name) {
  if (name && !colours.has(name)) colours.set(name, PALETTE[colours.size % PALETTE.length]);
  return colours.get(name) ?? GREY;
}

const packed = ([red, green, blue]) => (255 << 24 | blue << 16 | green << 8 | red) >>> 0;

export class Painter {
  static WHOLE = { x: 0.5, y: 0.5, zoom: 1 };
  #canvas; #pixels; #frame; #lasso;
  #names = [""]; #numbers; #isSelected;
  #pictures = new Map(); #loading = 0; #tiles = [];

  constructor(canvas, places, camera) {
    Object.assign(this, { places, camera: { ...Painter.WHOLE, ...camera } });
    this.#canvas = canvas;
    this.#numbers = new Uint32Array(places.path.length);
    this.#isSelected = new Uint8Array(places.path.length);
    this.draw();
  }

  labelAt = (at) => this.#names[this.#numbers[at]];

  setLabels(names, numbers) {
    [this.#names, this.#numbers] = [names, Uint32Array.from(numbers)];
    this.draw();
  }

  setSelection(selection) {
    this.#isSelected = Uint8Array.from(this.places.path, (path) => selection.has(path));
    this.draw();
  }

  // Pixels for a unit of the map, and where its origin lies.
  #scale() {
    const { clientWidth, clientHeight } = this.#canvas;
    const [across, down] = [clientWidth, clientHeight].map((side) => 0.92 * Math.min(side, 1.6 * Math.min(clientWidth, clientHeight)) * this.camera.zoom);
    return [across, down, clientWidth / 2 - this.camera.x * across, clientHeight / 2 - this.camera.y * down];
  }

  toMap([x, y]) {
    const [across, down, left, top] = this.#scale();
    return [(x - left) / across, (y - top) / down];
  }

  // The positions of the images inside a polygon on the screen.
  within(corners) {
    const polygon = corners.map((corner) => this.toMap(corner));
    const [top, bottom] = [Math.min, Math.max].map((end) => end(...polygon.map(([, y]) => y)));
    const { x: xs, y: ys } = this.places;
    return [...xs.keys()].filter((at) => {
      const [x, y] = [xs[at], ys[at]];
      let isInside = false;
      for (let next = 0, last = polygon.length - 1; y >= top && y <= bottom && next < polygon.length; last = next++) {
        const a = polygon[next], b = polygon[last];
        if (a[1] > y !== b[1] > y && x < a[0] + (b[0] - a[0]) * (y - a[1]) / (b[1] - a[1])) isInside = !isInside;
      }
      return isInside;
    });
  }

  // The picture under a spot, or else the nearest dot.
  at([x, y]) {
    const tile = this.#tiles.find(([, left, top]) => x >= left && x < left + CELL && y >= top && y < top + CELL);
    if (tile) return [tile[0]];
    const [across, down, left, top] = this.#scale();
    const away = (at) => Math.hypot(left + this.places.x[at] * across - x, top + this.places.y[at] * down - y);
    return this.within([[x - NEAR, y - NEAR], [x + NEAR, y - NEAR], [x + NEAR, y + NEAR], [x - NEAR, y + NEAR]]).sort((a, b) => away(a) - away(b)).slice(0, 1);
  }

  draw(lasso = undefined) {
    this.#lasso = lasso;
    this.#request();
  }

  #request() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = undefined;
      if (this.#canvas.clientWidth) this.#paint();
    });
  }

  #paint() {
    const canvas = this.#canvas, context = canvas.getContext("2d");
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    if (this.#pixels?.width !== width || this.#pixels.height !== height) {
      Object.assign(canvas, { width, height });
      this.#pixels = context.createImageData(width, height);
    }
    const visible = this.#paintDots(width, height);
    context.putImageData(this.#pixels, 0, 0);
    this.#tiles = visible.length <= MOST_FOR_PICTURES && this.camera.zoom > 1.5 ? this.#oneForEachCell(visible) : [];
    for (const [at, left, top] of this.#tiles) this.#paintPicture(context, at, left, top);
    if (this.#lasso) {
      context.beginPath();
      for (const corner of this.#lasso) context.lineTo(...corner);
      context.closePath();
      Object.assign(context, { fillStyle: `rgba(${SELECTED},0.12)`, strokeStyle: `rgb(${SELECTED})`, lineWidth: 1.5 });
      context.fill("evenodd");
      context.stroke();
    }
  }

  #paintDots(width, height) {
    const buffer = new Uint32Array(this.#pixels.data.buffer).fill(0);
    const { x: xs, y: ys } = this.places, numbers = this.#numbers, isSelected = this.#isSelected;
    const [across, down, left, top] = this.#scale();
    const side = Math.round(Math.min(7, Math.max(2, 330 * this.camera.zoom ** 0.6 / xs.length ** 0.5)));
    const tints = this.#names.map((name) => packed(colourOf(name))), grey = packed(GREY), chosen = packed(SELECTED);
    const visible = [];
    // By a large prime, as in order of path the last class would cover the others.
    for (let turn = 0; turn < xs.length; turn++) {
      const at = xs.length % 7919 ? turn * 7919 % xs.length : turn;
      const x = left + xs[at] * across - side / 2 | 0, y = top + ys[at] * down - side / 2 | 0;
      if (x < 0 || y < 0 || x + side > width || y + side > height) continue;
      if (visible.length <= MOST_FOR_PICTURES) visible.push(at);
      const tint = isSelected[at] ? chosen : tints[numbers[at]];
      for (let row = y * width + x, end = row + side * width; row < end; row += width) {
        for (let pixel = row; pixel < row + side; pixel++) if (tint !== grey || !buffer[pixel]) buffer[pixel] = tint;
      }
    }
    return visible;
  }

  // The cells are fixed to the map, so a picture stays put while it is panned.
  #oneForEachCell(visible) {
    const [across, down, left, top] = this.#scale();
    const cells = new Map();
    for (const at of visible) {
      const [column, row] = [this.places.x[at] * across, this.places.y[at] * down].map((value) => Math.floor(value / CELL));
      if (!cells.has(`${column} ${row}`)) cells.set(`${column} ${row}`, [at, left + column * CELL, top + row * CELL]);
    }
    return [...cells.values()];
  }

  #paintPicture(context, at, left, top) {
    if (!this.#pictures.has(at) && this.#loading < LOADING_AT_ONCE) this.#load(at);
    const picture = this.#pictures.get(at);
    if (!picture) return;
    const margin = this.#isSelected[at] ? 6 : 4, side = Math.min(picture.width, picture.height);
    context.fillStyle = `rgb(${this.#isSelected[at] ? SELECTED : colourOf(this.labelAt(at))})`;
    context.fillRect(left + 2, top + 2, CELL - 4, CELL - 4);
    context.drawImage(picture, (picture.width - side) / 2, (picture.height - side) / 2, side, side, left + margin, top + margin, CELL - 2 * margin, CELL - 2 * margin);
  }

  async #load(at) {
    if (this.#pictures.size >= MOST_PICTURES_KEPT) this.#pictures.delete(this.#pictures.keys().next().value);
    this.#pictures.set(at, null);
    this.#loading += 1;
    try {
      const response = await fetch(`api/thumbnail?${queryString({ path: this.places.path[at] })}`);
      this.#pictures.set(at, await createImageBitmap(await response.blob(), { resizeWidth: 96, resizeQuality: "medium" }));
    } catch {} // its dot remains
    this.#loading -= 1;
    this.#request();
  }
}
