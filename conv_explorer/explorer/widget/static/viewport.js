// Which positions of a panel are in view, and whether they get numbers. The matrices of a product share one
// viewport, so that their edges stay in line. An axis goes by its key, one of `Panel.keys`.

import { clamp, range } from "./dom.js";
import { Locator } from "./locator.js";
import { cellText, digitsWide } from "./numbers.js";

const MOST_ELEMENTS = 1400; // cells that are elements of their own; lighting more would miss a frame
const MOST_ACROSS = 64; // cells of planes that stand side by side
const FEW_PLANES = 3; // of a volume whose planes don't all fit: as many as most kernels are deep
// The narrowest cells in pixels, as in cells.css, and what stands beside them.
const PLANE = { cell: 21, margin: 54 },
  UNRULED = { cell: 21, margin: 40 },
  PRODUCT = { cell: 23, margin: 40 },
  PHONE_PRODUCT = { cell: 20, margin: 26 };
const WIDE_CELL = 24, // before it is stretched for long numbers
  PHONE_WIDTH = 560;
const MOST_ROWS = { i: 27, t: 18 }; // of a product's matrices, so that they fit a screen
const SAMPLING_STEP = 7919; // a prime, so that a sample falls on every column
const CUT_ROWS = 18;
const FEWEST_COLUMNS = 3,
  MOST_COLUMNS = 50;
const ZOOMED_NUMBERS = [14, 10]; // cells across with numbers in a zoomed row, and in a zoomed plane
/** How much it matters that such a cell is in view. @type {Record<string, number>} */
const WEIGHTS = { current: 1e6, pinned: 1e3, pointed: 1e3, twin: 1e3, lit: 1, partner: 1, landed: 1 };

/** A digit of the smallest type takes a quarter of a `WIDE_CELL`. The steps keep the layout still. @param {number} digits */
const stretchFor = (digits) => (digits <= 3 ? 1 : digits < 4.7 ? 1.3 : digits < 6 ? 1.65 : (Math.ceil(digits) + 1) / 4);
/** The width in digits of the longest of a sample of its numbers. @param {Panel} _ */
const digitsIn = ({ values: { numbers } }) =>
  Math.max(...range(0, Math.min(numbers.length, MOST_ELEMENTS)).map((at) => digitsWide(cellText(numbers[(at * SAMPLING_STEP) % numbers.length]))));

export class Viewport {
  /** @type {Grid[]} */ grids = [];
  /** @type {Planes} */ planes;

  /** @type {Record<string, number>} */ limits = {}; // of the axes whose numbers don't all fit
  hasNumbers = true;
  followed = "";

  /** `memory` outlives the scene. @param {Panel[]} panels @param {{width: number}} room @param {Zoom} memory */
  constructor(panels, room, memory = {}) {
    this.room = room;
    this.isProduct = Boolean(panels[0].place);
    this.stretch = this.isProduct ? stretchFor(Math.max(...panels.map(digitsIn))) : 1;
    this.locator = new Locator(this);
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
    if (key !== "d") return Math.min(length, this.limits[key] ?? length, Math.ceil(this.longest / this.memory.zoom));
    const across = length * this.span("w");
    return across <= MOST_ACROSS && across * this.span("h") <= MOST_ELEMENTS ? length : Math.min(length, FEW_PLANES);
  }

  line(/** @type {string} */ key) {
    const [from, to] = this.extents[key],
      spare = key === "w" ? this.length(key) - this.span(key) : 0, // a plane loses its padding first
      first = clamp(this.memory.corner[key] ?? from + (spare >> 1), from, to - this.span(key));
    return range(first, first + this.span(key));
  }

  zoomBy(/** @type {number} */ factor) {
    if (!this.isProduct) this.memory.zoom = clamp(this.memory.zoom * factor, 1, Math.max(this.longest / 6, 1));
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

  /** Move a cut axis to where most of the light is, if that has changed. @param {(grid: Grid) => Area[]} areasOf
   * @param {boolean} isHeld Nothing may move from under the pointer. */
  follow(areasOf, isHeld = false) {
    const keys = Object.keys(this.limits);
    if (!keys.length) return;
    let areas = this.grids.flatMap((grid) => areasOf(grid).map((area) => ({ ...area, keys: grid.panel.keys })));
    const light = JSON.stringify([this.limits, areas.map(({ kind, lines }) => [WEIGHTS[kind], lines])]),
      isNew = light !== this.followed;
    this.followed = light;
    if (!isNew || isHeld) return;
    const corner = () => String(keys.map((key) => this.line(key)[0])),
      before = corner();
    for (const key of keys) {
      this.memory.corner[key] = this.brightest(key, areas);
      // On a diagonal, the next axis has to choose among the cells that this one has kept.
      const shown = this.line(key);
      areas = areas.filter((area) => area.lines[area.keys.indexOf(key)]?.some((at) => shown.includes(at)) ?? true);
    }
    if (corner() !== before) this.draw(this.planes);
    this.follow(areasOf); // longer numbers may have come into view, and narrowed it
  }

  /** Where the view along an axis should start. It stays if it can't do better.
   * @param {string} key @param {(Area & {keys: string[]})[]} areas */
  brightest(key, areas) {
    const [from] = this.extents[key],
      span = this.span(key),
      weights = range(0, this.length(key)).fill(0);
    for (const { kind, lines, number, keys } of areas) {
      const line = lines[keys.indexOf(key)] ?? [],
        hasGaps = number && lines.every((other) => other === line || other.length === 1);
      line.forEach((at, place) => {
        if (!hasGaps || number(place) !== undefined) weights[at - from] += WEIGHTS[kind] ?? 0;
      });
    }
    const totals = range(0, weights.length - span + 1).map((first) => weights.slice(first, first + span).reduce((a, b) => a + b));
    const most = Math.max(...totals),
      [now] = this.line(key);
    const best = range(0, totals.length).filter((first) => totals[first] === most);
    return totals[now - from] === most ? now : from + best[best.length >> 1];
  }

  /** The limits at which the numbers fit the room. @returns {Record<string, number>} */
  fitting() {
    const { stretch, isProduct } = this;
    if (!this.hasNumbers || this.memory.zoom > 1) return {};
    const { width } = this.room,
      { cell, margin } = isProduct ? (width < PHONE_WIDTH ? PHONE_PRODUCT : PRODUCT) : this.grids[0].panel.letters.length > 2 ? PLANE : UNRULED;
    const each = stretch > 1 ? stretch * WIDE_CELL : cell;
    const across = Math.max(Math.floor((width - margin) / each), FEWEST_COLUMNS + 1);
    const rows = (/** @type {"i" | "t"} */ key) => (this.length(key) > MOST_ROWS[key] ? CUT_ROWS : this.length(key));
    // The index that is summed comes first: it holds the terms.
    const t = isProduct && Math.min(rows("t"), across - Math.min(this.length("j"), FEWEST_COLUMNS));
    const limits = isProduct ? { i: rows("i"), t, j: Math.min(across - t, MOST_COLUMNS) } : { w: across };
    return Object.fromEntries(Object.entries(limits).filter(([key, limit]) => limit < this.length(key)));
  }

  /** After the room has changed. Returns whether the grids were drawn anew. */
  refit() {
    const differs = JSON.stringify(this.fitting()) !== JSON.stringify(this.limits);
    if (differs) this.draw(this.planes);
    return differs;
  }

  /** Take the values in view. Returns how much wider than usual their cells must be, or Infinity if they are too many. */
  read() {
    return stretchFor(Math.max(...this.grids.map((grid) => grid.read(this.planes, MOST_ELEMENTS))));
  }

  draw(/** @type {Planes} */ planes) {
    this.planes = planes;
    const { grids } = this,
      isZoomed = this.memory.zoom > 1;
    if (!this.isProduct) {
      this.limits = {};
      this.stretch = this.read();
      const [{ lines }] = grids,
        most = (isZoomed ? ZOOMED_NUMBERS : [40, 20])[lines.length === 1 ? 0 : 1];
      this.hasNumbers = lines.at(-1).length * this.stretch <= most && (lines.at(-2)?.length ?? 1) <= 50;
    }
    // A product is never read whole, so its cells widen if longer numbers than its sample's come into view.
    for (let stretch = this.stretch; ; this.stretch = stretch) {
      this.limits = this.fitting();
      if (!this.isProduct && !this.limits.w) break;
      stretch = this.read();
      if (stretch <= this.stretch) break;
    }
    const { hasNumbers } = this,
      side = Math.ceil(this.longest / this.memory.zoom);
    for (const grid of grids) grid.draw({ hasNumbers, isMap: !hasNumbers || isZoomed, stretch: hasNumbers ? this.stretch : 1, side });
    this.locator.show();
  }
}
