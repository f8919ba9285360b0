// What the stamp view adds: the copy that one cell adds, and the pile up to and including it.

import { product, range } from "./dom.js";
import { Grid } from "./grid.js";
import { numberText } from "./numbers.js";
import { Panel, ravel, unravel } from "./panel.js";
import { blocksOf, cellAt, countOf, linesThrough } from "./sums.js";
import { Viewport } from "./viewport.js";

export class Stamps {
  /** @type {{key: string, lines: Lines}} */ drawn;

  constructor(/** @type {Scene} */ scene, /** @type {Link} */ link, /** @type {App} */ app) {
    this.scene = scene;
    this.link = link;
    this.stepper = app.stampStepper;
    this.own = link.sides.indexOf(link.result.side === "y" ? "w" : "y");
    this.scaler = link.operands[this.own];
    this.perBlock = product(this.scaler.sizes);
    this.grids = ["this stamp", "the pile so far"].map((title) => {
      const panel = this.blankPanel(title);
      return new Grid(panel, new Viewport([panel], app));
    });
    for (const grid of this.grids) grid.viewport.draw([0, 0, 0]); // so that the sheet knows their sizes
  }

  /** A step's items with the stamp and the pile before its result. A bias joins after the stamp. @param {(Grid | string)[]} items */
  among(items) {
    return [...items.slice(0, 3), "", "→", this.grids[0], ...items.slice(3, -2), "→", this.grids[1], "⋯", items.at(-1)];
  }

  /** Where the result folds its padding, this has yet to: its values include the padding. @param {string} title */
  blankPanel(title) {
    const { tensor, sizes, letters, folds, filler } = this.link.result,
      frames = folds ? this.link.result.frames : null;
    const start = sizes.map((_, axis) => 0 - (frames?.[axis][0].length ?? 0)),
      size = sizes.map((inner, axis) => inner + (frames?.[axis].flat().length ?? 0));
    /** @type {any} A plain array, since a cell that no stamp has reached is undefined. */
    const blank = { shape: [1, 1, ...sizes], size: [1, 1, ...size], start: [0, 0, ...start], numbers: Array.from({ length: product(size) }) };
    const scene = { ...this.scene, arrays: { blank }, shapes: { [tensor]: sizes } };
    return new Panel(scene, { title, tensor, letters, frames, folds, filler, side: "y", values: "blank", notes: [], tiles: [0, 0] });
  }

  /** The planes and the scaling cell of a stamp. @type {(planes: Planes, stamp: number) => [Planes, Position]} */
  locate(planes, stamp) {
    const block = blocksOf(this.scene, this.link, planes)[Math.floor(stamp / this.perBlock)];
    return [block, unravel(stamp % this.perBlock, this.scaler.sizes)];
  }

  /** The reverse of `locate`. @param {Planes} planes @param {Position} at */
  numberOf(planes, at) {
    const block = blocksOf(this.scene, this.link, planes).findIndex((other) => String(other) === String(planes));
    return block * this.perBlock + ravel(at, this.scaler.sizes);
  }

  /** Add a stamp to a plane, and return the lines that it lands on.
   * @param {Numbers} plane @param {Planes} planes @param {Position} at */
  press(plane, planes, at) {
    const { link, scaler, own } = this,
      copied = link.operands[1 - own],
      lead = copied.lead(planes);
    const { lines } = linesThrough(link, own, at),
      scale = scaler.value(scaler.lead(planes), at);
    const { start, size } = this.grids[0].panel.values,
      targets = lines[2].map((line, axis) => line.map((position) => position - start[2 + axis]));
    for (let place = 0; place < countOf(targets); place++) {
      const flat = ravel(cellAt(targets, place), size.slice(2));
      plane[flat] = (plane[flat] ?? 0) + scale * copied.value(lead, cellAt(lines[1 - own], place));
    }
    return lines[2];
  }

  /** The stamp and the pile up to it. Returns the lines that it lands on. @param {Planes} planes @param {Position} at */
  draw(planes, at) {
    const stamp = this.numberOf(planes, at),
      { bias } = this.link;
    const [single, pile] = this.grids.map((grid) => grid.panel.values.numbers.fill(undefined));
    if (bias) pile.fill(bias.value(bias.lead(planes), at.map(() => 0)));
    for (let earlier = 0; earlier <= stamp; earlier++) this.press(pile, ...this.locate(planes, earlier));
    const lines = this.press(single, planes, at);
    for (const grid of this.grids) grid.viewport.draw(planes);
    return lines;
  }

  /** Unless `isPaired`, the operands' colours and numbers are those of other terms, so the stamp is grey.
   * `cell` is the result's cell in hand.
   * @param {Planes} planes @param {Position} at @param {boolean} isPaired @param {Position} cell */
  show(planes, at, isPaired, cell) {
    const stamp = this.numberOf(planes, at),
      { bias } = this.link;
    if (this.drawn?.key !== String([planes, at])) this.drawn = { key: String([planes, at]), lines: this.draw(planes, at) };
    const { lines } = this.drawn,
      lead = this.scaler.lead(planes);
    for (const grid of this.grids) {
      grid.viewport.refit();
      const landed = isPaired ? { kind: "lit", lines, number: (/** @type {number} */ place) => place } : { kind: "landed", lines };
      grid.viewport.follow(() => [landed]);
      const copies = cell.map((position, axis) => grid.panel.copies(axis, position));
      const held = range(0, countOf(copies)).map((place) => cellAt(copies, place)).filter((one) => grid.panel.value([0, 0], one) !== undefined);
      grid.light([landed, ...held.map((one) => ({ kind: "explained", lines: one.map((position) => [position]) }))]);
    }
    const scale = numberText(this.scaler.value(lead, at));
    const detail = `: scaled by ${this.scaler.name(lead, at)}\u00a0=\u00a0${scale}${bias ? "; the pile starts from the bias" : ""}`;
    this.stepper.show(stamp, blocksOf(this.scene, this.link, planes).length * this.perBlock, detail);
  }
}
