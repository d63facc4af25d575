// A row for each layer and a cell for each expert, whose hue is its tier and whose strength its heat.

import { colour, prepare, whenStale } from "./canvas.js";

const canvas = document.querySelector("#map");
const caption = document.querySelector("#cell");
const TIERS = ["on disk", "in RAM", "in VRAM"];
const HOTTEST = 9;
let layers = [];
let chosen = null;
let picture = null; // of the cells alone, so that moving the outline costs little

function shades(tier) {
  const [cold, hot] = ["cold", "hot"].map((end) => colour(`${tier}-${end}`).match(/\w\w/g).map((hex) => parseInt(hex, 16)));
  return Array.from({ length: HOTTEST + 1 }, (_, heat) => `rgb(${cold.map((c, i) => c + (hot[i] - c) * (heat / HOTTEST) ** 2)})`);
}

// The start and length of one of `count` cells, with a gap where there is room for one.
function span(index, count, length) {
  const start = Math.round((index * length) / count);
  const gap = length / count >= 6 * devicePixelRatio ? Math.round(devicePixelRatio) : 0;
  return [start, Math.round(((index + 1) * length) / count) - start - gap];
}

function box(layer, expert) {
  const [x, width] = span(expert, layers[layer].tiers.length, picture.width);
  const [y, height] = span(layer, layers.length, picture.height);
  return [x, y, width, height];
}

function draw() {
  prepare(canvas);
  picture = { width: canvas.width, height: canvas.height, image: new OffscreenCanvas(canvas.width || 1, canvas.height || 1) };
  const pen = picture.image.getContext("2d");
  const palette = [...shades("disk"), ...shades("ram"), ...shades("vram")];
  // A colour at a time, since changing it costs more than a cell does.
  const cells = palette.map(() => []);
  layers.forEach(({ tiers, heat }, layer) => {
    for (let expert = 0; expert < tiers.length; ++expert) {
      cells[tiers[expert] * (HOTTEST + 1) + Number(heat[expert])].push(box(layer, expert));
    }
  });
  cells.forEach((boxes, i) => {
    pen.fillStyle = palette[i];
    for (const cell of boxes) pen.fillRect(...cell);
  });
  outline();
}

function outline() {
  const pen = prepare(canvas);
  pen.drawImage(picture.image, 0, 0);
  if (!chosen || !layers[chosen.layer]?.tiers[chosen.expert]) return;
  const { layer, expert } = chosen;
  pen.strokeStyle = colour("text");
  pen.lineWidth = 1.5 * devicePixelRatio;
  pen.strokeRect(...box(layer, expert));
  caption.textContent = `Layer ${layer}, expert ${expert}: ${TIERS[layers[layer].tiers[expert]]}, heat ${layers[layer].heat[expert]} of ${HOTTEST}`;
}

function choose(row, column) {
  if (layers.length === 0) return;
  const within = (value, count) => Math.max(0, Math.min(Math.floor(value), count - 1));
  const layer = within(row, layers.length);
  const count = layers[layer].tiers.length;
  const expert = within(column(count), count);
  if (layer === chosen?.layer && expert === chosen?.expert) return;
  chosen = { layer, expert };
  outline();
}

for (const type of ["pointermove", "pointerdown"]) {
  canvas.addEventListener(type, ({ offsetX, offsetY }) => {
    choose((offsetY / canvas.clientHeight) * layers.length, (count) => (offsetX / canvas.clientWidth) * count);
  });
}
canvas.addEventListener("keydown", (event) => {
  const move = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  if (!move) return;
  event.preventDefault();
  choose(chosen ? chosen.layer + move[0] : 0, () => (chosen ? chosen.expert + move[1] : 0));
});
whenStale(canvas, draw);

export function showExperts(latest) {
  if (JSON.stringify(latest) === JSON.stringify(layers)) return;
  if (latest.length !== layers.length) [chosen, caption.textContent] = [null, ""];
  layers = latest;
  draw();
}
