// A figure, over a chart of its last minute.

import { colour, prepare, whenStale } from "./canvas.js";

const POINTS = 60;

export class Gauge {
  #values = [];

  // The chart's top is at least `top`.
  constructor(card, format, top) {
    Object.assign(this, { figure: card.querySelector("p"), canvas: card.querySelector("canvas"), format, top });
    whenStale(this.canvas, () => this.#draw());
  }

  // NaN where there was nothing to measure.
  add(value) {
    this.#values = [...this.#values.slice(1 - POINTS), value];
    this.figure.textContent = Number.isNaN(value) ? "–" : this.format(value);
    this.#draw();
  }

  clear() {
    this.#values = [];
    this.add(NaN);
  }

  #draw() {
    const pen = prepare(this.canvas);
    const { width, height } = this.canvas;
    const top = Math.max(this.top, ...this.#values.filter(Number.isFinite));
    const step = width / POINTS;
    pen.fillStyle = colour("line");
    pen.fillRect(0, height - devicePixelRatio, width, height);
    pen.fillStyle = colour("accent");
    this.#values.forEach((value, i) => {
      pen.fillRect(width - (this.#values.length - i) * step, height, step * 0.7, (-value / top) * height);
    });
  }
}
