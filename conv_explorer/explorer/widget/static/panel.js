// A panel's data: which plane is in view, what a cell holds, and which cell of a tensor it is.

import { cellName, numberText } from "./dom.js";

const ARRAY_TYPES = { float32: Float32Array, float64: Float64Array, int32: Int32Array, uint8: Uint8Array };
export const NO_CELL = -1; // zero padding, or a filler
export const MISMATCH = 1;
export const UNDECIDED = 2;

/** The numbers of a packed array: binary from a kernel, base64 in an exported page. @param {Packed} packed */
export function unpack(packed) {
  if (!packed.numbers) {
    const { data } = packed;
    const bytes =
      typeof data === "string"
        ? Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0))
        : new Uint8Array(data.buffer, data.byteOffset, data.byteLength).slice();
    // Not enumerable, so the widget's model neither copies nor compares it.
    Object.defineProperty(packed, "numbers", { value: new ARRAY_TYPES[packed.type](bytes.buffer) });
  }
  return packed.numbers;
}

/** The part of a 4-D array that the browser has. Elsewhere it gives undefined. */
export class Piece {
  constructor(/** @type {Packed} */ packed) {
    this.shape = packed.shape;
    this.start = packed.start;
    this.size = packed.size;
    this.numbers = unpack(packed);
  }

  at(/** @type {number[]} */ lead, /** @type {number} */ row, /** @type {number} */ col) {
    const { start, size } = this;
    const a = lead[0] - start[0],
      b = lead[1] - start[1],
      r = row - start[2],
      c = col - start[3];
    if (a < 0 || b < 0 || r < 0 || c < 0) return undefined;
    if (a >= size[0] || b >= size[1] || r >= size[2] || c >= size[3]) return undefined;
    return this.numbers[((a * size[1] + b) * size[2] + r) * size[3] + c];
  }
}

export function unravel(/** @type {number} */ id, /** @type {number[]} */ shape) {
  const index = [];
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    index.unshift(id % shape[axis]);
    id = Math.floor(id / shape[axis]);
  }
  return index;
}

/** The first two indices of a side's plane, as `Planes.lead` in terms.py. */
function leadOf(/** @type {Scene} */ scene, /** @type {Side} */ side, /** @type {Planes} */ [n, m, c]) {
  const [ms, cs] = scene.groupSizes;
  if (side === "x") return [n, Math.floor(m / ms) * cs + c];
  return side === "y" ? [n, m] : side === "w" ? [m, c] : [0, 0];
}

/** The nearest planes in which `side` has the plane `lead`, as `Planes.showing`.
 * @param {Scene} scene @param {Side} side @param {number[]} _ @param {Planes} _ */
export function planesShowing(scene, side, [first, second], [n, m, c]) {
  const [ms, cs] = scene.groupSizes;
  if (side === "x") return [first, Math.floor(second / cs) * ms + (m % ms), second % cs];
  return side === "y" ? [first, second, c] : [n, first, second];
}

const WIDEST_MARGIN = 64; // cells of padding that are drawn on each side

export class Panel {
  constructor(/** @type {Scene} */ scene, /** @type {PanelSpec & {number?: number}} */ spec) {
    const piece = (/** @type {string} */ key) => (key == null ? null : new Piece(scene.arrays[key]));
    Object.assign(this, spec);
    this.scene = scene;
    this.values = piece(spec.values);
    this.ids = piece(spec.ids);
    this.marks = piece(spec.marks);
    this.shape = this.values.shape;
    this.isCropped = [2, 3].some((axis) => this.values.size[axis] < this.shape[axis]);
    this.noted = spec.notes.map((note) => ({ ...note, rows: new Set(note.rows), cols: new Set(note.cols) }));
  }

  /** The positions that are drawn along an axis, padding included, as [from, to). @param {number} axis */
  extent(axis) {
    const from = this.values.start[2 + axis],
      to = from + this.values.size[2 + axis];
    const frame = this.frames?.[axis],
      size = this.shape[2 + axis];
    if (!frame) return [from, to];
    const before = Math.min(frame.before, WIDEST_MARGIN);
    const after = Math.min(frame.sources.length - frame.before - size, WIDEST_MARGIN);
    return [from === 0 ? 0 - before : from, to === size ? to + after : to];
  }

  /** The position whose value stands at a drawn position. @param {number} axis @param {number} position */
  source(axis, position) {
    const frame = this.frames?.[axis];
    return frame ? frame.sources[frame.before + position] : position;
  }

  isPadding(/** @type {number} */ row, /** @type {number} */ col) {
    return row < 0 || col < 0 || row >= this.shape[2] || col >= this.shape[3];
  }

  lead(/** @type {Planes} */ planes) {
    return leadOf(this.scene, this.side, planes).map((index, axis) => Math.min(index, this.shape[axis] - 1));
  }

  value(/** @type {number[]} */ lead, /** @type {number} */ row, /** @type {number} */ col) {
    return this.values.at(lead, this.source(0, row), this.source(1, col));
  }

  /** The flat index, in the panel's tensor, of the cell that stands here. */
  id(/** @type {number[]} */ lead, /** @type {number} */ row, /** @type {number} */ col) {
    const r = this.source(0, row),
      c = this.source(1, col),
      { shape } = this;
    if (r === NO_CELL || c === NO_CELL) return NO_CELL;
    if (this.ids) return this.ids.at(lead, r, c);
    return ((lead[0] * shape[1] + lead[1]) * shape[2] + r) * shape[3] + c;
  }

  index(/** @type {number[]} */ lead, /** @type {number} */ row, /** @type {number} */ col) {
    const id = this.id(lead, row, col);
    return id === NO_CELL ? null : unravel(id, this.scene.shapes[this.tensor]);
  }

  /** Every [row, col] of the plane at which the tensor's cell `id` stands, padding aside.
   * @type {(lead: number[], id: number) => Pair[]} */
  find(lead, id) {
    const [, channels, rows, cols] = this.shape,
      first = (lead[0] * channels + lead[1]) * rows * cols;
    const cell = (/** @type {number} */ at) => /** @type {Pair} */ (unravel(at, [rows, cols]));
    if (!this.ids) return id >= first && id < first + rows * cols ? [cell(id - first)] : [];
    const plane = this.ids.numbers.subarray(first, first + rows * cols),
      found = [];
    for (let at = plane.indexOf(id); at >= 0; at = plane.indexOf(id, at + 1)) found.push(cell(at));
    return found;
  }

  notesAt(/** @type {number} */ row, /** @type {number} */ col) {
    return this.isPadding(row, col)
      ? []
      : this.noted.filter((note) => note.rows.has(row) || note.cols.has(col));
  }

  name(/** @type {number[]} */ lead, /** @type {number} */ row, /** @type {number} */ col) {
    return this.ids ? cellName(this.title, [row, col]) : cellName(this.tensor, this.index(lead, row, col));
  }

  /** What there is to say about a cell, whatever sum it is in. */
  describe(/** @type {number[]} */ lead, /** @type {number} */ row, /** @type {number} */ col) {
    const index = this.index(lead, row, col);
    if (!index) return `${this.filler[0].toUpperCase()}${this.filler.slice(1)}.`;
    const facts = this.notesAt(row, col).map((note) => note.reason);
    if (this.isPadding(row, col)) facts.push("here the padding holds a copy of it");
    if (this.ids) facts.push(`it stands for ${cellName(this.tensor, index)}`);
    return (
      [`${this.name(lead, row, col)} = ${numberText(this.value(lead, row, col))}`, ...facts].join("; ") + "."
    );
  }
}
