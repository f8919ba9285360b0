// A panel's cells on the page: numbers where they fit, else colours on a canvas.
// A row is drawn as a plane of one row, and a volume as planes side by side.

import { button, counted, el, fill, grouped, indexField, patch, range } from "./dom.js";
import { areaBoxes, cssColour, heatCanvas, heatColour, heatKey, heatScale } from "./heat.js";
import { cellText, digitsWide } from "./numbers.js";
import { MOST_NUMBERED, showLight } from "./pairs.js";
import { MISMATCH, NO_CELL, ravel } from "./panel.js";
import { listenTo } from "./pointer.js";
import { cellAt, countOf } from "./sums.js";

const MOST_SWATCHES = 6;
const FIELD_WIDTH = 3; // in cells
const WRONG = [225, 20, 60, 255]; // a wrong cell on a canvas

export class Grid {
  /** @type {Area[]} */ lit = [];
  /** @type {Map<Cell, Light>} */ touched;
  /** @type {Cell[]} */ cells; // null if there are thousands
  /** @type {number[]} */ values;
  /** @type {number[]} */ lead;
  /** @type {Lines} */ lines;
  /** @type {HTMLElement[]} */ surfaces; // one for each plane in view

  /** @param {Panel} panel @param {Viewport} viewport @param {Sheet} [listener] */
  constructor(panel, viewport, listener) {
    this.panel = panel;
    this.viewport = viewport;
    this.listener = listener;
    viewport.grids.push(this);
    this.head = el("figcaption");
    this.fields = el("div", { class: "ce-fields" });
    this.foot = el("div", { class: "ce-foot" });
    this.body = el("div", {
      tabindex: listener && 0,
      role: "group",
      "aria-label": `${panel.title}; arrow keys move`,
      "data-focus": listener && `grid ${panel.number}`,
    });
    const names = { "data-panel": panel.title, "data-place": panel.place };
    this.node = el("figure", { class: "ce-panel", ...names }, this.head, this.body, !panel.place && viewport.locator.node, this.fields, this.foot);
    if (listener) listenTo(this, listener);
  }

  /** The lines in view as depths, rows and columns, whatever the rank. */
  get volume() {
    return [[0], [0], ...this.lines].slice(-3);
  }

  /** The middle of what is lit, or else of what is in view. */
  centre() {
    const { lines } = this.lit.findLast((area) => countOf(area.lines)) ?? this;
    return lines.map((line) => line[line.length >> 1]);
  }

  /** @param {number} factor @param {Position} [centre] */
  zoomBy(factor, centre = this.centre()) {
    this.viewport.zoomBy(factor);
    this.viewport.centreOn(this.panel.keys, centre);
  }

  /** Where a position is among those in view, or -1. @param {Position} at */
  placeOf(at) {
    const offsets = at.map((position, axis) => position - this.lines[axis][0]);
    const sizes = this.lines.map((line) => line.length);
    return offsets.every((offset, axis) => offset >= 0 && offset < sizes[axis]) ? ravel(offsets, sizes) : -1;
  }

  reveal(/** @type {Position} */ at) {
    if (this.placeOf(at) < 0) this.viewport.centreOn(this.panel.keys, at);
  }

  /** Take the values in view. Returns the width in digits of the longest, or Infinity for more than `most` cells.
   * @param {Planes} planes @param {number} most */
  read(planes, most) {
    const { panel } = this;
    this.lead = panel.lead(planes);
    this.lines = panel.keys.map((key) => this.viewport.line(key));
    this.values = range(0, countOf(this.lines)).map((place) => panel.value(this.lead, cellAt(this.lines, place)));
    this.isFew = this.values.length <= most;
    return this.isFew ? Math.max(...this.values.map((value) => digitsWide(cellText(value)))) : Infinity;
  }

  /** @param {{hasNumbers: boolean, isMap: boolean, stretch: number, side: number}} _ */
  draw({ hasNumbers, isMap, stretch, side }) {
    const { panel, lead, values, lines } = this,
      [depths, rows, cols] = this.volume;
    const scale = heatScale(values),
      isShaded = panel.shaded || !hasNumbers || !panel.scene.whole;
    const looks = { numbers: hasNumbers, colours: !hasNumbers, shaded: isShaded, map: isMap, wide: hasNumbers && stretch > 1, matrix: panel.place };
    Object.assign(looks, { folds: panel.folds, few: this.isFew, zoomed: this.viewport.memory.zoom > 1, ruled: panel.letters.length > 2 });
    const classes = Object.entries(looks).flatMap(([name, holds]) => (holds ? [`ce-${name}`] : []));
    this.body.className = ["ce-grid", `ce-rank-${lines.length}`, ...classes].join(" ");
    const sizes = { rows: rows.length, cols: cols.length, side, stretch };
    for (const [name, size] of Object.entries(sizes)) this.body.style.setProperty(`--${name}`, String(size));
    // In cells, for the sheet to choose their size.
    this.width = isMap ? 8 : depths.length * (cols.length * stretch + 0.45) + 0.65;
    this.height = isMap ? 1 : rows.length;

    const isWrong = (/** @type {number} */ place) => panel.marks?.at(lead, cellAt(lines, place)) === MISMATCH;
    const element = (/** @type {number} */ value, /** @type {number} */ place) => {
      const cell = this.cellElement(cellAt(lines, place), hasNumbers ? cellText(value) : "", isWrong(place));
      if (isShaded && hasNumbers && !cell.classList.contains("ce-ghost"))
        cell.style.backgroundColor = cssColour(heatColour(value, scale), 0.6);
      return cell;
    };
    this.touched = new Map();
    this.cells = this.isFew ? values.map(element) : null;
    const count = rows.length * cols.length;
    this.surfaces = depths.map((_, plane) => {
      const first = plane * count;
      const colour = (/** @type {number} */ at) => (!this.cells && isWrong(first + at) ? WRONG : heatColour(values[first + at], scale));
      const parts = this.cells?.slice(first, first + count);
      // A map's colours are on a canvas even under cells: those overlap at fractions of a pixel, which draws a lattice.
      return el("div", { class: "ce-cells" }, hasNumbers ? parts : [heatCanvas(rows.length, cols.length, colour), parts, el("div", { class: "ce-veil" })]);
    });
    fill(this.body, this.surfaces.map((surface, plane) => this.withRulers(surface, plane, isMap)));
    patch(this.head, this.title());
    patch(this.fields, this.planeFields());
    this.width = Math.max(this.width, this.fields.children.length * FIELD_WIDTH);
    const zoom = (/** @type {string} */ sign, /** @type {string} */ name, /** @type {number} */ factor) =>
      button(sign, name, () => this.zoomBy(factor), { "data-focus": name + panel.number });
    patch(
      this.foot,
      isShaded && (panel.shaded ? this.countKey(scale, hasNumbers ? 0.6 : 1) : heatKey(values, scale)),
      hasNumbers && this.legend(),
      isMap && [zoom("+", "Zoom in", 2), zoom("−", "Zoom out", 1 / 2)],
    );
  }

  /** A plane with the indices and the letter of each axis. A map has only the first index and the last.
   * @param {HTMLElement} surface @param {number} plane @param {boolean} isMap */
  withRulers(surface, plane, isMap) {
    const { panel, lines } = this,
      [depths] = this.volume;
    const ruler = (/** @type {string} */ way, /** @type {number} */ axis, /** @type {boolean} */ isNamed) => {
      const line = lines.at(axis),
        letter = panel.letters.at(axis);
      const ticks = (isMap ? [line[0], line.at(-1)] : line).map((at) => el("span", {}, String(panel.tick(axis, at))));
      return el("div", { class: `ce-ruler ce-${way}`, "data-letter": letter }, ticks, isNamed && el("i", {}, letter));
    };
    const isRuled = panel.letters.length > 2,
      letter = isRuled ? panel.letters.at(-3) : null;
    const name = `${letter ? `${letter} =` : "plane"} ${panel.tick(0, depths[plane])}`,
      depth = lines.length > 2 && (isRuled || panel.sizes[0] > 1) && el("small", { class: "ce-depth", "data-letter": letter }, name);
    const rulers = isRuled && [ruler("across", -1, plane === depths.length - 1), lines.length > 1 && plane === 0 && ruler("down", -2, true)];
    return el("div", { class: "ce-plane" }, depth, rulers, surface);
  }

  /** Every count that a cell in view has. @param {number} scale @param {number} strength */
  countKey(scale, strength) {
    const counts = [...new Set(this.values)].filter(Number.isFinite).toSorted((a, b) => a - b);
    if (counts.length > MOST_SWATCHES) return el("span", {}, heatKey(counts, scale, 7), " terms");
    if (counts[0] === 0 && this.viewport.hasNumbers) counts.shift(); // such a cell has a pattern, which the legend names
    const swatch = (/** @type {number} */ count, /** @type {number} */ at) => {
      const style = `background: ${cssColour(heatColour(count, scale), strength)}`;
      return el("span", {}, el("i", { class: "ce-swatch", style }), at === counts.length - 1 ? counted(count, "term") : grouped(count));
    };
    return el("span", { class: "ce-key" }, counts.map(swatch));
  }

  /** The words for the patterns that cells in view have. */
  legend() {
    const { filler, tensor, place, scene, title, outside } = this.panel;
    const words = {
      ghost: filler?.split(":")[0] + (place ? ` (in ${title})` : ""),
      dead: (scene.view === "duality" ? title : tensor).endsWith("output") ? "in no term" : "no gradient",
      added: "output_padding",
      edited: "edited",
      wrong: `✗ ${scene.source} is wrong`,
    };
    // A product's fillers and its padding may hold numbers, which an empty swatch would not stand for.
    const isFaint = place && (tensor === scene.result || outside);
    /** @type {Record<string, string>} */
    const signs = { ghost: isFaint ? "faint: " : undefined };
    return Object.entries(words)
      .filter(([kind]) => (place && kind === "ghost" && this.panel.ids.numbers.includes(NO_CELL)) || this.cells.some((cell) => cell.matches(`.ce-${kind}${kind === "dead" ? ":not(.ce-added)" : ""}`)))
      .map(([kind, text]) => el("span", {}, signs[kind] ?? el("i", { class: `ce-swatch ce-${kind}` }), text));
  }

  /** The fields that open another sample, channel or depth. */
  planeFields() {
    const { panel, lead, viewport, lines } = this,
      { letters } = panel;
    const fields = letters.slice(0, 2).map((letter, axis) => {
      const open = (/** @type {number} */ index) => this.listener.open(this, lead.with(axis, index));
      return panel.shape[axis] > 1 && indexField(letter, lead[axis], panel.shape[axis], open, letter + panel.number);
    });
    if (lines.length > 2 && lines[0].length < viewport.length("d")) {
      const middle = panel.tick(0, lines[0][lines[0].length >> 1]),
        first = panel.tick(0, 0);
      const open = (/** @type {number} */ depth) => viewport.centreOn(["d"], [depth - first]);
      fields.push(indexField(letters.at(-3) ?? "plane", middle, panel.sizes[0] + first, open, `depth ${panel.number}`));
    }
    return fields;
  }

  title() {
    const { panel } = this,
      { letters } = panel;
    const shape = panel.ids ? panel.sizes : panel.scene.shapes[panel.tensor];
    const sizes = shape.map((size, axis) => [
      axis > 0 && "×",
      el("span", { "data-letter": letters.at(axis - shape.length) }, String(size)),
    ]);
    return [el("b", {}, panel.title), el("small", {}, sizes, shape.length === 1 && (shape[0] > 1 ? " cells" : " cell"), panel.isUnfolded && " and padding")];
  }

  /** @param {Position} at @param {string} text @param {boolean} isWrong */
  cellElement(at, text, isWrong) {
    const { panel, lead, lines } = this,
      id = panel.id(lead, at),
      isPadding = panel.isPadding(at);
    const classes = ["ce-cell", ...panel.notesAt(at).map((note) => `ce-${note.kind}`)];
    if (panel.isOutside(lead, at) || id === NO_CELL) classes.push("ce-ghost");
    else if (panel.edited?.includes(id)) classes.push("ce-edited");
    if (isWrong) classes.push("ce-wrong");
    ["top", "left"].forEach((edge, axis) => {
      if (panel.place && at[axis] > lines[axis][0] && at[axis] % panel.tiles[axis] === 0) classes.push(`ce-tile-${edge}`);
    });
    const isItself = this.listener && !panel.ids && !isPadding;
    const names = isItself ? { "data-tensor": panel.tensor, "data-index": panel.index(lead, at).join() } : {};
    // The zeros of a matrix stay blank, so that its pattern shows.
    const isBlank = id === NO_CELL && panel.place && panel.tensor !== panel.scene.result;
    const cell = el("div", { class: classes.join(" "), ...names }, isBlank ? "" : text);
    return Object.assign(cell, { position: at, plainClass: cell.className });
  }

  /** An area's `number` gives the term of each of its cells. @param {Area[]} areas */
  light(areas) {
    const { panel, body } = this,
      isNew = areas !== this.lit;
    this.lit = areas;
    if (isNew && this.lines.length > 2 && this.followDepth()) return;
    body.classList.toggle("ce-has-lit", areas.some((area) => area.kind === "lit" && countOf(area.lines)));
    const isBoxed = !this.cells || areas.some(({ lines }) => countOf(lines) > MOST_NUMBERED);
    body.classList.toggle("ce-crowded", isBoxed);
    const [depths, ...view] = this.volume;
    for (const [plane, depth] of this.viewport.hasNumbers ? [] : depths.entries()) {
      const here = areas.filter(({ lines }) => isBoxed && (lines.at(-3)?.includes(depth) ?? true));
      patch(this.surfaces[plane].lastElementChild, areaBoxes(here, view));
    }
    if (!this.cells) return;
    const before = this.touched;
    this.touched = new Map();
    for (const { kind, lines, number } of areas) {
      // A copy in the padding lights the cell that it copies too.
      const inView = lines.map((line, axis) => {
        const isShown = (/** @type {number} */ at) => at >= this.lines[axis][0] && at <= this.lines[axis].at(-1);
        return range(0, line.length).filter((at) => isShown(line[at]) || isShown(panel.source(axis, line[at])));
      });
      const sizes = lines.map((line) => line.length);
      for (const place of range(0, countOf(inView))) {
        const ranks = cellAt(inView, place),
          at = ranks.map((rank, axis) => lines[axis][rank]);
        const term = number?.(ravel(ranks, sizes)),
          shown = number && term === undefined ? "met" : kind;
        this.mark(at, shown, term);
        if (shown !== "met" && !panel.isUnfolded && !panel.sources(at).includes(NO_CELL)) this.mark(panel.sources(at), shown, term);
      }
    }
    for (const cell of new Set([...before.keys(), ...this.touched.keys()])) showLight(cell, this.touched.get(cell));
  }

  /** Turn to other planes of a volume when the light has moved to them. Returns whether it did. */
  followDepth() {
    const depths = this.lit.findLast((area) => area.kind !== "met" && countOf(area.lines))?.lines[0];
    if (!depths || String(depths) === this.litDepths) return false;
    this.litDepths = String(depths);
    const shown = this.lines[0];
    if (depths.filter((depth) => shown.includes(depth)).length >= Math.min(depths.length, shown.length)) return false;
    if (shown.length === this.viewport.length("d")) return false;
    this.viewport.centreOn(["d"], [depths[depths.length >> 1]]);
    return true;
  }

  mark(/** @type {Position} */ at, /** @type {string} */ kind, /** @type {number} */ term) {
    const cell = this.cells[this.placeOf(at)];
    if (!cell) return;
    if (!this.touched.has(cell)) this.touched.set(cell, { kinds: new Set(), terms: new Set() });
    this.touched.get(cell).kinds.add(kind);
    if (term !== undefined) this.touched.get(cell).terms.add(term);
  }
}
