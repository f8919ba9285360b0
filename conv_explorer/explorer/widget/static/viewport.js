// Which positions of a panel are in view, and whether they get numbers. The matrices of a product share one
// viewport, so that their edges stay in line. An axis goes by its key, one of `Panel.keys`.

import { clamp, range } from "./dom.js";

const MOST_ELEMENTS = 1400; // cells that are elements of their own; lighting more would miss a frame
const MOST_ACROSS = 64; // cells of planes that stand side by side
const FEW_PLANES = 3; // of a volume whose planes don't all fit: as many as most kernels are deep

export class Viewport {
  /** @type {Grid[]} */ grids = [];
  /** @type {Planes} */ planes;

  /** `memory` outlives the scene. @param {Panel[]} panels @param {Zoom} memory */
  constructor(panels, memory = {}) {
    this.memory = memory;
    this.extents = Object.fromEntries(panels.flatMap((panel) => panel.keys.map((key, axis) => [key, panel.extent(axis)])));
    const extent = JSON.stringify(this.extents);
    if (memory.extent !== extent) Object.assign(memory, { extent, zoom: 1, corner: {} });
    this.longest = Math.max(...Object.keys(this.extents).map((key) => (key === "d" ? 0 : this.length(key))));
  }

  length(/** @type {string} */ key) {
    return this.extents[key][1] - this.extents[key][0];
  }

  /** @type {(key: string) => number} */
  span(key) {
    const length = this.length(key);
    if (key !== "d") return Math.min(length, Math.ceil(this.longest / this.memory.zoom));
    const across = length * this.span("w");
    return across <= MOST_ACROSS && across * this.span("h") <= MOST_ELEMENTS ? length : Math.min(length, FEW_PLANES);
  }

  line(/** @type {string} */ key) {
    const [from, to] = this.extents[key],
      first = clamp(this.memory.corner[key] ?? from, from, to - this.span(key));
    return range(first, first + this.span(key));
  }

  zoomBy(/** @type {number} */ factor) {
    this.memory.zoom = clamp(this.memory.zoom * factor, 1, Math.max(this.longest / 6, 1));
  }

  /** @param {string[]} keys @param {Position} corner */
  moveTo(keys, corner) {
    keys.forEach((key, axis) => (this.memory.corner[key] = corner[axis]));
    this.draw(this.planes);
    for (const grid of this.grids) grid.light(grid.lit);
  }

  /** @param {string[]} keys @param {Position} at */
  centreOn(keys, at) {
    this.moveTo(keys, keys.map((key, axis) => at[axis] - Math.floor(this.span(key) / 2)));
  }

  draw(/** @type {Planes} */ planes) {
    this.planes = planes;
    const { grids } = this;
    const letters = Math.max(...grids.map((grid) => grid.read(planes, MOST_ELEMENTS)));
    const stretch = letters <= 3 ? 1 : letters <= 5 ? 1.3 : 1.65;
    const fits = (/** @type {Grid} */ { lines, panel }) => {
      const room = panel.place ? 50 : lines.length === 1 ? 40 : 20;
      return lines.at(-1).length * stretch <= room && (lines.at(-2)?.length ?? 1) <= 50;
    };
    const hasNumbers = letters < Infinity && grids.every(fits);
    const side = Math.ceil(this.longest / this.memory.zoom);
    for (const grid of grids) grid.draw({ hasNumbers, isMap: !hasNumbers || this.memory.zoom > 1, stretch, side });
  }
}
