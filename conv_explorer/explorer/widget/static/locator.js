// Below grids that are too large to show whole: a miniature, with a box around the part in view.

import { el, fill, patch, product } from "./dom.js";
import { heatCanvas, heatColour, heatScale } from "./heat.js";
import { NO_CELL } from "./panel.js";

const MINIATURE = { width: 220, height: 72 },
  LARGEST_CELL = 7,
  THINNEST = 20; // pixels
const FAINTEST = 60; // of 255: a small number must not look like a cell without one

const nameOf = (/** @type {Grid} */ { panel }) => panel.title.replaceAll(" ", "\u00a0");

export class Locator {
  /** @type {Map<Grid, Miniature>} */ miniatures = new Map();
  node = el("div", { class: "ce-locator", hidden: "" });
  maps = el("div", { class: "ce-miniatures" });
  words = el("small");

  constructor(/** @type {Viewport} */ viewport) {
    this.viewport = viewport;
    this.node.append(this.maps, this.words);
  }

  /** Every cut axis can be moved. A product has three axes, so it may take two miniatures. */
  show() {
    const { viewport, miniatures } = this,
      keys = new Set(Object.keys(viewport.limits));
    const covered = (/** @type {Grid} */ { panel }) => panel.keys.filter((key) => keys.has(key)).length;
    const cut = viewport.grids.filter((grid) => grid.listener && covered(grid));
    this.node.hidden = !cut.length;
    if (!cut.length) return;
    /** @type {Miniature[]} */
    const shown = [];
    while (keys.size) {
      const [grid] = cut.toSorted((a, b) => covered(b) - covered(a) || product(b.panel.sizes) - product(a.panel.sizes));
      if (!miniatures.has(grid)) miniatures.set(grid, new Miniature(grid));
      shown.push(miniatures.get(grid));
      for (const key of grid.panel.keys) keys.delete(key);
    }
    const nodes = shown.map(({ node }) => node);
    if (nodes.length !== this.maps.children.length || nodes.some((node) => !node.parentNode)) fill(this.maps, nodes);
    const others = cut.filter((grid) => !shown.includes(miniatures.get(grid))).map(nameOf);
    const rest = others.length ? `, and the matching part${others.length > 1 ? "s" : ""} of ${others.join(" and ")}` : "";
    patch(this.words, `Shown: ${shown.map((one) => one.show()).join(", ")}${rest}. Drag ${shown.length > 1 ? "a" : "the"} box for others.`);
  }
}

class Miniature {
  node = el("div", { class: "ce-miniature" });
  box = el("i");
  drawn = "";

  constructor(/** @type {Grid} */ grid) {
    const { node } = this,
      { viewport } = grid;
    this.grid = grid;
    this.keys = grid.panel.keys.slice(-2);
    node.title = grid.panel.title;
    const move = (/** @type {PointerEvent} */ event) => {
      if (event.buttons !== 1) return;
      node.setPointerCapture(event.pointerId);
      const { left, top, width, height } = node.getBoundingClientRect(),
        { keys } = this;
      const shares = [(event.clientY - top) / height, (event.clientX - left) / width].slice(-keys.length);
      viewport.centreOn(keys, keys.map((key, axis) => viewport.extents[key][0] + Math.floor(shares[axis] * viewport.length(key))));
    };
    for (const name of /** @type {const} */ (["pointerdown", "pointermove"])) node.addEventListener(name, move);
  }

  /** Returns the part in view, in words. */
  show() {
    const { grid, keys } = this,
      { viewport } = grid;
    const plane = String([grid.lead, grid.lines.at(-3)?.[0]]);
    if (plane !== this.drawn) fill(this.node, this.canvas(), this.box);
    this.drawn = plane;
    const parts = keys.map((name, axis) => {
      const line = viewport.line(name),
        length = viewport.length(name),
        isAcross = axis === keys.length - 1;
      this.box.style[isAcross ? "left" : "top"] = `${(100 * (line[0] - viewport.extents[name][0])) / length}%`;
      this.box.style[isAcross ? "width" : "height"] = `${(100 * line.length) / length}%`;
      return line.length < length && `${line.length} of the ${length} ${isAcross ? "columns" : "rows"}`;
    });
    return `${parts.filter(Boolean).join(" and ")} of ${nameOf(grid)}`;
  }

  canvas() {
    const { panel, lead, lines, viewport } = this.grid;
    const [[top, bottom], [left, right]] = [[0, 1], ...panel.keys.map((key) => viewport.extents[key])].slice(-2);
    const [rows, cols] = [bottom - top, right - left],
      scale = heatScale(panel.values.numbers);
    const canvas = heatCanvas(rows, cols, (place) => {
      const at = [lines.at(-3)?.[0], top + Math.floor(place / cols), left + (place % cols)].slice(-lines.length);
      if (panel.id(lead, at) === NO_CELL) return [0, 0, 0, 0];
      const colour = heatColour(panel.value(lead, at), scale);
      return colour.with(3, Math.max(colour[3], FAINTEST));
    });
    const cell = Math.min(MINIATURE.width / cols, MINIATURE.height / rows, LARGEST_CELL);
    Object.assign(canvas.style, { width: `${Math.max(cols * cell, THINNEST)}px`, height: `${Math.max(rows * cell, THINNEST)}px` });
    return canvas;
  }
}
