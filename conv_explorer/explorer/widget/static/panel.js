// A panel's data: which plane is in view, what a cell holds, and which cell of a tensor it is.

import { cellName, counted, product } from "./dom.js";
import { numberText } from "./numbers.js";

const ARRAY_TYPES = { float32: Float32Array, float64: Float64Array, int32: Int32Array, uint8: Uint8Array };
export const NO_CELL = -1; // zero padding, or a filler
export const MATCH = 0;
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

/** The part of an array that the browser has. Elsewhere it gives undefined. */
export class Piece {
  constructor(/** @type {Packed} */ packed) {
    this.shape = packed.shape;
    this.start = packed.start;
    this.size = packed.size;
    this.numbers = unpack(packed);
  }

  at(/** @type {number[]} */ lead, /** @type {Position} */ at) {
    const { start, size } = this;
    let flat = 0;
    for (let axis = 0; axis < size.length; axis++) {
      const index = (axis < 2 ? lead[axis] : at[axis - 2]) - start[axis];
      if (index < 0 || index >= size[axis]) return undefined;
      flat = flat * size[axis] + index;
    }
    return this.numbers[flat];
  }
}

export const ravel = (/** @type {number[]} */ index, /** @type {number[]} */ shape) =>
  index.reduce((flat, position, axis) => flat * shape[axis] + position, 0);

export function unravel(/** @type {number} */ id, /** @type {number[]} */ shape) {
  const index = [];
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    index.unshift(id % shape[axis]);
    id = Math.floor(id / shape[axis]);
  }
  return index;
}

export const isSame = (/** @type {Spot} */ a, /** @type {Spot} */ b) => a?.panel === b?.panel && String(a?.at) === String(b?.at);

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

// What a matrix's rows and columns run over, by its place in a product. Equal letters are drawn in line.
const PLACE_KEYS = { left: "it", top: "tj", middle: "ij" };

export class Panel {
  constructor(/** @type {Scene} */ scene, /** @type {PanelSpec & {number?: number}} */ spec) {
    const piece = (/** @type {string} */ key) => (key == null ? null : new Piece(scene.arrays[key]));
    Object.assign(this, spec);
    this.scene = scene;
    this.values = piece(spec.values);
    this.ids = piece(spec.ids);
    this.marks = piece(spec.marks);
    this.outside = piece(spec.outside);
    this.shape = this.values.shape;
    this.sizes = this.shape.slice(2);
    this.keys = (PLACE_KEYS[spec.place] ?? "dhw".slice(-this.sizes.length)).split("");
    this.isCropped = this.sizes.some((size, axis) => this.values.size[2 + axis] < size);
    this.isUnfolded = this.sizes.some((size, axis) => this.values.size[2 + axis] > size); // its values include its padding
    this.noted = spec.notes.map((note) => ({ ...note, lines: note.lines.map((lines) => new Set(lines)) }));
  }

  /** The positions that are drawn along an axis, padding included, as [from, to). @param {number} axis */
  extent(axis) {
    const from = this.values.start[2 + axis],
      to = from + this.values.size[2 + axis];
    const [before, after] = (this.frames?.[axis] ?? [[], []]).map(({ length }) => Math.min(length, WIDEST_MARGIN));
    return [from === 0 ? 0 - before : from, to === this.sizes[axis] ? to + after : to];
  }

  /** The position whose value stands at a drawn position. @param {number} axis @param {number} position */
  source(axis, position) {
    if (position < 0) return this.frames[axis][0].at(position);
    return position < this.sizes[axis] ? position : this.frames[axis][1][position - this.sizes[axis]];
  }

  sources(/** @type {Position} */ at) {
    return this.frames ? at.map((position, axis) => this.source(axis, position)) : at;
  }

  /** The drawn positions that hold a position's value: itself, and its copies in the padding.
   * @param {number} axis @param {number} position */
  copies(axis, position) {
    const [before, after] = this.frames?.[axis] ?? [[], []];
    /** @param {number[]} sources @param {number} first */
    const among = (sources, first) => sources.flatMap((source, at) => (source === position ? [first + at] : []));
    return [...among(before, -before.length), position, ...among(after, this.sizes[axis])];
  }

  isPadding(/** @type {Position} */ at) {
    return at.some((position, axis) => position < 0 || position >= this.sizes[axis]);
  }

  /** Padding, whether it is drawn around the tensor or written out. @param {number[]} lead @param {Position} at */
  isOutside(lead, at) {
    return this.isPadding(at) || Boolean(this.outside?.at(lead, at));
  }

  /** The index that a position has along its axis. @param {number} axis @param {number} position */
  tick(axis, position) {
    return position + (this.origin?.at(axis) ?? 0);
  }

  lead(/** @type {Planes} */ planes) {
    return leadOf(this.scene, this.side, planes).map((index, axis) => Math.min(index, this.shape[axis] - 1));
  }

  /** Padding that `folds` holds no copies. */
  value(/** @type {number[]} */ lead, /** @type {Position} */ at) {
    return this.values.at(lead, this.folds ? at : this.sources(at));
  }

  /** The flat index, in the panel's tensor, of the cell that stands here. */
  id(/** @type {number[]} */ lead, /** @type {Position} */ at) {
    const sources = this.sources(at);
    if (sources.includes(NO_CELL)) return NO_CELL;
    return this.ids ? this.ids.at(lead, sources) : ravel([...lead, ...sources], this.shape);
  }

  index(/** @type {number[]} */ lead, /** @type {Position} */ at) {
    const id = this.id(lead, at);
    return id === NO_CELL ? null : unravel(id, this.scene.shapes[this.tensor]);
  }

  /** Every position of the plane at which the tensor's cell `id` stands, padding aside.
   * @type {(lead: number[], id: number) => Position[]} */
  find(lead, id) {
    const count = product(this.sizes),
      first = ravel(lead, this.shape) * count;
    if (!this.ids) return id >= first && id < first + count ? [unravel(id - first, this.sizes)] : [];
    const plane = this.ids.numbers.subarray(first, first + count),
      found = [];
    for (let at = plane.indexOf(id); at >= 0; at = plane.indexOf(id, at + 1)) found.push(unravel(at, this.sizes));
    return found;
  }

  notesAt(/** @type {Position} */ at) {
    if (this.isPadding(at)) return [];
    return this.noted.filter((note) => note.lines.some((lines, axis) => lines.has(at[axis])));
  }

  name(/** @type {number[]} */ lead, /** @type {Position} */ at) {
    if (!this.ids) return cellName(this.tensor, this.index(lead, at));
    return cellName(this.title.includes(" ") ? `(${this.title})` : this.title, at.map((position, axis) => this.tick(axis, position)));
  }

  /** What there is to say about a cell, whatever sum it is in. */
  describe(/** @type {number[]} */ lead, /** @type {Position} */ at) {
    const index = this.index(lead, at),
      value = this.value(lead, this.sources(at));
    if (!index) return `${this.filler[0].toUpperCase()}${this.filler.slice(1)}.`;
    const facts = this.notesAt(at).map((note) => note.reason);
    if (this.isPadding(at)) facts.push(this.folds ? "what lands on this padding is added to it" : "here the padding holds a copy of it");
    if (this.outside?.at(lead, at)) facts.push("it lies in the padding");
    const isPart = this.ids && this.tensor === this.scene.result && this.find(lead, this.id(lead, at)).length > 1;
    if (this.ids) facts.push(`it ${isPart ? "is added to" : "stands for"} ${cellName(this.tensor, index)}`);
    let holds = `= ${numberText(value)}`;
    if (this.marks?.at(lead, this.sources(at)) === MISMATCH) holds += ` by ${this.scene.source}`;
    if (this.scene.view === "coverage") holds = this.shaded ? `gets ${counted(value, "term")}` : "counts as 1";
    return `${[`${this.name(lead, at)} ${holds}`, ...facts].join("; ")}.`;
  }
}
