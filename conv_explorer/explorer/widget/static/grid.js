// One plane of a panel on the page: numbers where they fit, else colours, and a canvas for thousands.

import { button, cellText, clamp, el, fill, indexField, pairHue, patch, range } from "./dom.js";
import { areaBoxes, cssColour, heatCanvas, heatColour, heatKey, heatScale } from "./heat.js";
import { MISMATCH, NO_CELL } from "./panel.js";

const MOST_ELEMENTS = 1400; // cells that are elements of their own; lighting more would miss a frame
const MOST_NUMBERED = 99; // a longer number doesn't fit the corner of a cell
const LEAD_LETTERS = { x: ["n", "c"], y: ["n", "m"], w: ["m", "c"] };

export class Grid {
  /** @type {Area[]} */ lit = [];
  /** @type {Cell[]} */ touched;
  /** @type {Planes} */ planes;
  /** @type {number[]} */ lead;
  /** @type {number[]} */ rows;
  /** @type {number[]} */ cols;

  /** @param {Panel} panel @param {Sheet} [listener] @param {Zoom} memory */
  constructor(panel, listener, memory = {}) {
    this.panel = panel;
    this.listener = listener;
    this.memory = memory;
    const extent = String([panel.extent(0), panel.extent(1)]);
    if (memory.extent !== extent) Object.assign(memory, { extent, zoom: 1, corner: [-Infinity, -Infinity] });
    this.head = el("figcaption");
    this.foot = el("div", { class: "ce-foot" });
    this.body = el("div", {
      class: "ce-grid",
      tabindex: listener && 0,
      role: "group",
      "aria-label": `${panel.title}; arrow keys move`,
      "data-focus": `grid ${panel.number}`,
    });
    this.node = el(
      "figure",
      { class: "ce-panel", "data-panel": panel.title },
      this.head,
      this.body,
      this.foot,
    );
    if (listener) this.listen();
  }

  listen() {
    const { body, listener } = this;
    const at = (/** @type {(...cell: Pair) => void} */ action) => (/** @type {MouseEvent} */ event) => {
      const cell = this.cellUnder(event);
      if (cell && !(event.target instanceof HTMLInputElement)) action(...cell);
    };
    const point = at((row, col) => listener.point(this, row, col));
    body.addEventListener("mouseover", point);
    body.addEventListener("mousemove", (event) =>
      event.buttons === 1 && this.grip ? this.drag(event) : point(event),
    );
    body.addEventListener("mouseleave", () => listener.leave());
    body.addEventListener("mousedown", (event) => {
      const { zoom, corner } = this.memory;
      this.grip = zoom > 1 ? { x: event.clientX, y: event.clientY, corner, moved: false } : null;
    });
    body.addEventListener(
      "click",
      at((row, col) => this.grip?.moved || listener.pin(this, row, col)),
    );
    body.addEventListener(
      "dblclick",
      at((row, col) => {
        listener.pin(this, row, col, false); // its two clicks have pinned the cell and let it go
        this.edit(row, col);
      }),
    );
    body.addEventListener("keydown", (event) => event.target === body && listener.key(this, event));
    const wheel = (/** @type {WheelEvent} */ event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.zoomBy(event.deltaY < 0 ? 1.5 : 1 / 1.5, this.cellUnder(event));
    };
    body.addEventListener("wheel", wheel, { passive: false });
  }

  /** @param {MouseEvent} event @returns {Pair} */
  cellUnder(event) {
    if (this.cells) return /** @type {Cell} */ (event.target).position;
    const box = this.body.getBoundingClientRect();
    /** @param {number[]} lines @param {number} share */
    const along = (lines, share) => lines[clamp(Math.floor(share * lines.length), 0, lines.length - 1)];
    return [
      along(this.rows, (event.clientY - box.top) / box.height),
      along(this.cols, (event.clientX - box.left) / box.width),
    ];
  }

  drag(/** @type {MouseEvent} */ event) {
    const box = this.body.getBoundingClientRect(),
      { x, y, corner } = this.grip;
    const down = Math.round(((y - event.clientY) / box.height) * this.rows.length);
    const across = Math.round(((x - event.clientX) / box.width) * this.cols.length);
    if (!down && !across && !this.grip.moved) return;
    this.grip.moved = true;
    this.moveTo([corner[0] + down, corner[1] + across]);
  }

  /** @param {number} factor @param {Pair} [centre] */
  zoomBy(factor, centre) {
    centre ??= this.centre();
    this.memory.zoom = clamp(this.memory.zoom * factor, 1, Math.max(this.longest() / 6, 1));
    this.centreOn(...centre);
  }

  centreOn(/** @type {number} */ row, /** @type {number} */ col) {
    this.moveTo([row, col].map((position, axis) => position - Math.floor(this.span(axis) / 2)));
  }

  moveTo(/** @type {number[]} */ corner) {
    this.memory.corner = corner;
    this.draw(this.planes);
    this.light(this.lit);
  }

  /** The middle of what is lit, or else of what is in view. @returns {Pair} */
  centre() {
    const { rows, cols } = this.lit.findLast((area) => area.rows.length && area.cols.length) ?? this;
    return [rows[rows.length >> 1], cols[cols.length >> 1]];
  }

  reveal(/** @type {number} */ row, /** @type {number} */ col) {
    if (this.memory.zoom > 1 && !(this.rows.includes(row) && this.cols.includes(col)))
      this.centreOn(row, col);
  }

  longest() {
    return Math.max(...[0, 1].map((axis) => this.panel.extent(axis)).map(([from, to]) => to - from));
  }

  span(/** @type {number} */ axis) {
    const [from, to] = this.panel.extent(axis);
    return Math.min(to - from, Math.ceil(this.longest() / this.memory.zoom));
  }

  draw(/** @type {Planes} */ planes) {
    const { panel, memory } = this,
      lead = panel.lead(planes);
    const [rows, cols] = [0, 1].map((axis) => {
      const [from, to] = panel.extent(axis),
        first = clamp(memory.corner[axis], from, to - this.span(axis));
      return range(first, first + this.span(axis));
    });
    memory.corner = [rows[0], cols[0]];
    Object.assign(this, { rows, cols, planes, lead, touched: [], cells: null });
    const values = /** @type {number[]} */ ([]);
    for (const row of rows) for (const col of cols) values.push(panel.value(lead, row, col));
    const scale = heatScale(values),
      isFew = values.length <= MOST_ELEMENTS;
    const letters = isFew ? Math.max(...values.map((value) => cellText(value).length)) : Infinity;
    const room = (panel.side ? [20, 10] : [40, 18])[letters > 3 ? 1 : 0];
    const hasNumbers = isFew && cols.length <= room && rows.length <= 2 * room;
    const isShaded = panel.shaded || !hasNumbers || !panel.scene.whole;
    const isMap = !hasNumbers || memory.zoom > 1;

    this.body.className = `ce-grid ${hasNumbers ? "ce-numbers" : "ce-colours"}`;
    this.body.classList.toggle("ce-shaded", isShaded);
    this.body.classList.toggle("ce-map", isMap);
    this.body.classList.toggle("ce-wide", letters > 3);
    this.body.classList.toggle("ce-matrix", !panel.side);
    this.body.style.cssText = `--rows: ${rows.length}; --cols: ${cols.length}; --side: ${Math.max(rows.length, cols.length)}`;
    this.width = isMap ? 8 : cols.length * (letters > 3 ? 1.3 : 1);
    /** @type {(at: number) => Pair} */
    const position = (at) => [rows[Math.floor(at / cols.length)], cols[at % cols.length]];
    const isWrong = (/** @type {number} */ at) => panel.marks?.at(lead, ...position(at)) === MISMATCH;
    if (isFew) {
      this.cells = values.map((value, at) => {
        const cell = this.cellElement(...position(at), hasNumbers ? cellText(value) : "", isWrong(at));
        if (isShaded && !cell.classList.contains("ce-ghost")) {
          cell.style.backgroundColor = cssColour(heatColour(value, scale), hasNumbers ? 0.6 : 1);
        }
        return cell;
      });
      fill(this.body, this.cells);
    } else {
      const ink = (getComputedStyle(this.body).color.match(/[\d.]+/g) ?? [0, 0, 0]).slice(0, 3).map(Number);
      /** @param {number} at */
      const colour = (at) => (isWrong(at) ? [...ink, 255] : heatColour(values[at], scale));
      this.veil = el("div", { class: "ce-veil" });
      fill(this.body, heatCanvas(rows.length, cols.length, colour), this.veil);
    }
    this.drawHead();
    const zoom = (/** @type {string} */ sign, /** @type {string} */ name, /** @type {number} */ factor) =>
      button(sign, name, () => this.zoomBy(factor), { "data-focus": name + panel.number });
    patch(
      this.foot,
      isShaded && !(panel.shaded && hasNumbers) && heatKey(values, scale),
      hasNumbers && this.legend(),
      isMap && [zoom("+", "Zoom in", 2), zoom("−", "Zoom out", 1 / 2)],
      (memory.zoom > 1 || panel.isCropped) &&
        el("span", {}, `rows ${rows[0]}…${rows.at(-1)}, columns ${cols[0]}…${cols.at(-1)}`),
    );
  }

  /** The words for the patterns that cells in view have. */
  legend() {
    const { filler, tensor } = this.panel;
    const words = {
      ghost: filler?.split(":")[0],
      dead: tensor.endsWith("output") ? "in no term" : "no gradient",
      added: "output_padding",
    };
    return Object.entries(words)
      .filter(([kind]) =>
        this.cells.some((cell) => cell.matches(`.ce-${kind}${kind === "dead" ? ":not(.ce-added)" : ""}`)),
      )
      .map(([kind, text]) => el("span", {}, el("i", { class: `ce-swatch ce-${kind}` }), text));
  }

  drawHead() {
    const { panel, lead } = this,
      letters = LEAD_LETTERS[panel.side] ?? [];
    const fields = letters.map((letter, axis) => {
      const open = (/** @type {number} */ index) => this.listener.open(this, lead.with(axis, index));
      return (
        panel.shape[axis] > 1 &&
        indexField(letter, lead[axis], panel.shape[axis], open, letter + panel.number)
      );
    });
    const shape = panel.ids ? panel.shape.slice(2) : panel.scene.shapes[panel.tensor];
    const lines = [el("b", {}, panel.title), el("small", {}, shape.join("×"))];
    patch(this.head, lines, fields.some(Boolean) && el("span", {}, fields));
  }

  /** @param {number} row @param {number} col @param {string} text @param {boolean} isWrong */
  cellElement(row, col, text, isWrong) {
    const { panel, lead } = this,
      id = panel.id(lead, row, col),
      isPadding = panel.isPadding(row, col);
    const classes = ["ce-cell", ...panel.notesAt(row, col).map((note) => `ce-${note.kind}`)];
    if (isPadding || id === NO_CELL) classes.push("ce-ghost");
    if (isWrong) classes.push("ce-wrong");
    if (row > this.rows[0] && row % panel.tiles[0] === 0) classes.push("ce-tile-top");
    if (col > this.cols[0] && col % panel.tiles[1] === 0) classes.push("ce-tile-left");
    const isItself = this.listener && !panel.ids && !isPadding;
    const names = isItself
      ? { "data-tensor": panel.tensor, "data-index": panel.index(lead, row, col).join() }
      : {};
    // The zeros of a matrix stay blank, so that its pattern shows.
    const isBlank = id === NO_CELL && !panel.side && panel.tensor !== panel.scene.result;
    const cell = el("div", { class: classes.join(" "), ...names }, isBlank ? "" : text);
    return Object.assign(cell, { position: /** @type {Pair} */ ([row, col]), plainClass: cell.className });
  }

  cellAt(/** @type {number} */ row, /** @type {number} */ col) {
    const r = row - this.rows[0],
      c = col - this.cols[0];
    return r >= 0 && c >= 0 && r < this.rows.length && c < this.cols.length
      ? this.cells?.[r * this.cols.length + c]
      : undefined;
  }

  /** An area's `number` gives the term of each of its cells. @param {Area[]} areas */
  light(areas) {
    this.lit = areas;
    this.body.classList.toggle(
      "ce-has-lit",
      areas.some((area) => area.kind === "lit" && area.rows.length),
    );
    this.body.classList.toggle(
      "ce-crowded",
      areas.some(({ rows, cols }) => rows.length * cols.length > MOST_NUMBERED),
    );
    if (!this.cells) return patch(this.veil, areaBoxes(areas, this));
    for (const cell of this.touched.splice(0)) {
      cell.className = cell.plainClass;
      delete cell.dataset.pair;
    }
    const { panel } = this;
    for (const { kind, rows, cols, number } of areas) {
      // A copy in the padding lights the cell that it copies too.
      /** @param {number[]} lines @param {number} axis @param {number[]} shown */
      const inView = (lines, axis, shown) =>
        lines
          .map((line, at) => ({ at, lines: [line, panel.source(axis, line)] }))
          .filter(({ lines }) => lines.some((line) => line >= shown[0] && line <= shown.at(-1)));
      const across = inView(cols, 1, this.cols);
      for (const r of inView(rows, 0, this.rows)) {
        for (const c of across) {
          const term = number?.(r.at * cols.length + c.at),
            shown = number && term === undefined ? "met" : kind;
          this.mark(this.cellAt(r.lines[0], c.lines[0]), shown, term);
          if (shown !== "met") this.mark(this.cellAt(r.lines[1], c.lines[1]), shown, term);
        }
      }
    }
  }

  mark(/** @type {Cell} */ cell, /** @type {string} */ kind, /** @type {number} */ term) {
    if (!cell) return;
    cell.classList.add(`ce-${kind}`);
    this.touched.push(cell);
    if (term === undefined) return;
    cell.style.setProperty("--hue", String(pairHue(term)));
    if (term < MOST_NUMBERED) cell.dataset.pair = String(term + 1);
  }

  /** Open a field in an operand's cell. Enter takes its number, and Escape leaves the cell alone.
   * @param {number} row @param {number} col @param {string} [typed] */
  edit(row, col, typed) {
    const { panel, lead } = this,
      cell = this.cellAt(row, col);
    if (!panel.editable || !cell || panel.isPadding(row, col) || cell.querySelector("input")) return;
    const old = String(Number(panel.value(lead, row, col).toPrecision(7)));
    const input = el("input", {
      class: "ce-edit",
      value: typed ?? old,
      "aria-label": panel.name(lead, row, col),
    });
    input.addEventListener("blur", () => setTimeout(() => input.remove()));
    input.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && input.value !== old)
        this.listener.edit(this, panel.index(lead, row, col), input.value);
      if (event.key === "Enter" || event.key === "Escape") this.body.focus();
    });
    cell.append(input);
    input.focus();
    input.setSelectionRange(typed ? 1 : 0, input.value.length);
  }
}
