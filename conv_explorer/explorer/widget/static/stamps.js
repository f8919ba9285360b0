// The stamp view's second row: the copy that one cell adds, and the pile up to and including it.

import { el, numberText } from "./dom.js";
import { Grid } from "./grid.js";
import { Panel } from "./panel.js";
import { AXES, blocksOf, cellAt, linesThrough } from "./sums.js";

export class Stamps {
  constructor(/** @type {Scene} */ scene, /** @type {Link} */ link, /** @type {Stepper} */ stepper) {
    this.scene = scene;
    this.link = link;
    this.stepper = stepper;
    this.own = link.operands.findIndex((panel) => panel.side === (link.result.side === "y" ? "w" : "y"));
    this.scaler = link.operands[this.own];
    this.perBlock = this.scaler.shape[2] * this.scaler.shape[3];
    this.grids = ["this stamp", "the pile so far"].map((title) => new Grid(this.blankPanel(title)));
    const row = el(
      "div",
      { class: "ce-row" },
      this.grids[0].node,
      el("span", { class: "ce-sign" }, "→"),
      this.grids[1].node,
    );
    this.node = el("div", { class: "ce-step" }, row, stepper.node);
  }

  blankPanel(/** @type {string} */ title) {
    const {
        tensor,
        shape: [, , rows, cols],
      } = this.link.result,
      shape = [1, 1, rows, cols];
    /** @type {any} A plain array, since a cell that no stamp has reached is undefined. */
    const blank = { shape, size: shape, start: [0, 0, 0, 0], numbers: Array.from({ length: rows * cols }) };
    const scene = { ...this.scene, arrays: { blank }, shapes: { [tensor]: [rows, cols] } };
    return new Panel(scene, { title, tensor, side: "y", values: "blank", notes: [], tiles: [0, 0] });
  }

  /** The planes and the scaling cell of a stamp.
   * @type {(planes: Planes, stamp: number) => [Planes, number, number]} */
  locate(planes, stamp) {
    const cols = this.scaler.shape[3],
      place = stamp % this.perBlock;
    const block = blocksOf(this.scene, this.link, planes)[Math.floor(stamp / this.perBlock)];
    return [block, Math.floor(place / cols), place % cols];
  }

  /** Add a stamp to a plane, and return the lines that it lands on.
   * @param {Numbers} plane @param {Planes} planes @param {number} row @param {number} col */
  press(plane, planes, row, col) {
    const { link, scaler, own } = this,
      copied = link.operands[1 - own],
      lead = copied.lead(planes);
    const { lines } = linesThrough(link, own, row, col),
      scale = scaler.value(scaler.lead(planes), row, col);
    for (let place = 0; place < lines[2].rows.length * lines[2].cols.length; place++) {
      const [r, c] = cellAt(lines[2], place).map((line, axis) => link.result.source(axis, line));
      const at = r * link.result.shape[3] + c;
      plane[at] = (plane[at] ?? 0) + scale * copied.value(lead, ...cellAt(lines[1 - own], place));
    }
    return AXES.map((key, axis) => lines[2][key].map((line) => link.result.source(axis, line)));
  }

  show(/** @type {Planes} */ planes, /** @type {number} */ row, /** @type {number} */ col) {
    const blocks = blocksOf(this.scene, this.link, planes),
      { bias } = this.link;
    const stamp =
      blocks.findIndex((block) => String(block) === String(planes)) * this.perBlock +
      row * this.scaler.shape[3] +
      col;
    const [single, pile] = this.grids.map((grid) => grid.panel.values.numbers.fill(undefined));
    if (bias) pile.fill(bias.value(bias.lead(planes), 0, 0));
    for (let earlier = 0; earlier <= stamp; earlier++) this.press(pile, ...this.locate(planes, earlier));
    const [rows, cols] = this.press(single, planes, row, col),
      lead = this.scaler.lead(planes);
    for (const grid of this.grids) {
      grid.draw(planes);
      grid.light([{ kind: "lit", rows, cols, number: (place) => place }]);
    }
    const scale = numberText(this.scaler.value(lead, row, col), 4);
    const detail = `: scaled by ${this.scaler.name(lead, row, col)} = ${scale}${bias ? "; the pile starts from the bias" : ""}`;
    this.stepper.show(stamp, blocks.length * this.perBlock, detail);
  }
}
