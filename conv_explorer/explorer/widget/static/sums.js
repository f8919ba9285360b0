// The terms of one cell, and the cells that one operand cell reaches, from the index relation.
//
// The axes meet independently, so the cells that a sum takes from a panel are a list of positions for each
// axis, multiplied out: its `lines`. A term's `place` counts through them, the last axis fastest.

import { product, range } from "./dom.js";
import { NO_CELL, ravel } from "./panel.js";

// As in digest.py, which stands in for `Sum.digest` where the browser lacks the operands.
const LARGEST_TERMS = 5,
  CURVE_POINTS = 200,
  MAP_SIDE = 64;

/** The positions on each side at which one position of a panel meets the others, in the kernel's order.
 * @param {Axis} _ @param {Side} side @param {number[]} positions the position and its copies in the padding */
function meetings({ y_size, kernel, stride, padding, dilation }, side, positions) {
  /** @param {number} y @param {number} w */
  const meeting = (y, w) => ({ x: y * stride - padding + w * dilation, y, w });
  if (side === "y") return range(0, kernel).map((w) => meeting(positions[0], w));
  if (side === "w") return range(0, y_size).map((y) => meeting(y, positions[0]));
  return positions
    .flatMap((x) => range(0, kernel).map((w) => meeting((x + padding - w * dilation) / stride, w)))
    .filter(({ y }) => Number.isInteger(y) && y >= 0 && y < y_size)
    .toSorted((a, b) => a.y - b.y || a.w - b.w);
}

/** The lines of each of the link's panels (operands, then result) that meet a cell of the panel `own`.
 * `met` also has the meetings in the zero padding.
 * @type {(link: Link, own: number, at: Position) => {lines: Lines[], met: Lines[]}} */
export function linesThrough(link, own, at) {
  const panels = [...link.operands, link.result];
  if (!link.axes) {
    // A matrix product: the cell settles two of the three indices, and the third runs.
    const along = (/** @type {Panel} */ panel) =>
      panel.keys.map((key, axis) => {
        const settled = panels[own].keys.indexOf(key);
        return settled < 0 ? range(0, panel.sizes[axis]) : [at[settled]];
      });
    return { lines: panels.map(along), met: [] };
  }
  const met = link.axes.map((line, axis) => meetings(line, link.sides[own], panels[own].copies(axis, at[axis])));
  const x = panels[link.sides.indexOf("x")];
  const terms = met.map((all, axis) => (x ? all.filter((one) => x.source(axis, one.x) !== NO_CELL) : all));
  /** @param {typeof met} found */
  const bySide = (found) => link.sides.map((side) => found.map((all) => all.map((one) => one[side])));
  return { lines: bySide(terms), met: bySide(met) };
}

export const countOf = (/** @type {Lines} */ lines) => product(lines.map((line) => line.length));

/** @type {(lines: Lines, place: number) => Position} */
export function cellAt(lines, place) {
  const at = lines.map(() => 0);
  for (let axis = lines.length - 1; axis >= 0; axis--) {
    at[axis] = lines[axis][place % lines[axis].length];
    place = Math.floor(place / lines[axis].length);
  }
  return at;
}

/** The planes of every block of a cell's sum, as `Planes.blocks` in terms.py. */
export function blocksOf(/** @type {Scene} */ scene, /** @type {Link} */ link, /** @type {Planes} */ planes) {
  if (!link.summed) return [planes];
  const [ms, cs] = scene.groupSizes,
    axis = "nmc".indexOf(link.summed),
    first = planes[1] - (planes[1] % ms);
  const values = [range(0, scene.shapes.input[0]), range(first, first + ms), range(0, cs)][axis];
  return values.map((value) => planes.with(axis, value));
}

/** The sum behind one cell of a link's result. Terms count through the blocks; the bias comes last. */
export class Sum {
  /** @type {Lines[]} */ lines;
  /** @type {Lines[]} */ met;

  /** @param {Scene} scene @param {Link} link @param {Planes} planes @param {Position} at
   * @param {Panel} [bias] */
  constructor(scene, link, planes, at, bias) {
    const nothing = { lines: /** @type {Lines[]} */ ([[[]]]), met: /** @type {Lines[]} */ ([]) };
    ({ lines: this.lines, met: this.met } = at ? linesThrough(link, link.operands.length, at) : nothing);
    this.link = link;
    this.bias = bias;
    this.operands = link.operands;
    this.blocks = blocksOf(scene, link, planes);
    this.open = this.blocks.findIndex((block) => block.every((index, axis) => index === planes[axis]));
    this.grid = [countOf(this.lines[0].slice(0, -1)), this.lines[0].at(-1).length];
    this.perBlock = this.grid[0] * this.grid[1];
    if (this.operands.some((panel) => panel.ids)) {
      const isCell = (/** @type {number} */ place) => (/** @type {Panel} */ panel, /** @type {number} */ k) =>
        panel.id(panel.lead(planes), this.cell(k, place)) !== NO_CELL;
      this.places = range(0, this.perBlock).filter((place) => this.operands.every(isCell(place)));
      this.ranks = new Map(this.places.map((place, rank) => [place, rank]));
      this.fillers = this.perBlock - this.places.length;
      this.perBlock = this.places.length;
      this.grid = [1, this.perBlock];
    }
  }

  get count() {
    return this.blocks.length * this.perBlock + (this.bias ? 1 : 0);
  }

  cell(/** @type {number} */ k, /** @type {number} */ place) {
    return cellAt(this.lines[k], place);
  }

  /** What to light in operand `k`: lines, each place with its term's number, or undefined for none. */
  areas(/** @type {number} */ k) {
    const first = this.open * this.perBlock;
    const number = (/** @type {number} */ place) =>
      this.ranks ? (this.ranks.has(place) ? first + this.ranks.get(place) : undefined) : first + place;
    return [{ lines: this.lines[k], number }];
  }

  /** The block of a term. The bias has none. @param {number} term */
  blockOf(term) {
    return term < this.blocks.length * this.perBlock ? Math.floor(term / this.perBlock) : undefined;
  }

  factors(/** @type {number} */ term) {
    const block = this.blockOf(term),
      planes = this.blocks[block ?? 0],
      rank = term % this.perBlock;
    const factor = (/** @type {Panel} */ panel, /** @type {Position} */ at) => {
      const lead = panel.lead(planes);
      return { panel, at, value: panel.value(lead, at), name: panel.name(lead, at) };
    };
    if (block === undefined) return [factor(this.bias, this.bias.sizes.map(() => 0))];
    return this.operands.map((panel, k) => factor(panel, this.cell(k, this.places?.[rank] ?? rank)));
  }

  /** Up to `most` terms of the open block: those around `term`, or else the first that the browser has.
   * @param {number} term @param {number} most */
  around(term, most) {
    const first = this.open * this.perBlock,
      end = first + this.perBlock;
    let from = first;
    if (term !== null && term >= first && term < end) from = term - ((term - first) % most);
    else if (this.perBlock > most && this.operands.some((panel) => panel.isCropped)) {
      const firstInView = (/** @type {number[]} */ line, /** @type {number} */ axis) => {
        const extents = this.operands.map((panel) => panel.extent(axis));
        /** @param {number} at */
        const isInView = (at) => extents.every(([a, b], k) => this.lines[k][axis][at] >= a && this.lines[k][axis][at] < b);
        return Math.max(line.findIndex((_, at) => isInView(at)), 0);
      };
      from += ravel(this.lines[0].map(firstInView), this.lines[0].map((line) => line.length));
    }
    return range(from, Math.min(from + most, end));
  }

  /** The first `count` products of a block, or undefined if the browser lacks one of the factors. */
  products(/** @type {number} */ block, count = this.perBlock) {
    if (this.operands.some((panel) => panel.isCropped) && count > 2 ** 16) return undefined;
    const products = new Float64Array(count).fill(1);
    for (const [k, panel] of this.operands.entries()) {
      const lead = panel.lead(this.blocks[block]);
      for (let rank = 0; rank < count; rank++) {
        const value = panel.value(lead, this.cell(k, this.places?.[rank] ?? rank));
        if (value === undefined) return undefined;
        products[rank] *= value;
      }
    }
    return products;
  }

  /** The sum up to and including a term. @param {Digest} digest @param {number} term */
  running(digest, term) {
    const block = this.blockOf(term);
    if (block === undefined) return digest.total;
    const before = [...digest.subtotals.subarray(0, block)].reduce((a, b) => a + b, 0);
    return this.products(block, (term % this.perBlock) + 1)?.reduce((a, b) => a + b, before);
  }

  digest() {
    const pools = this.grid.map((size) => Math.ceil(size / MAP_SIDE) || 1),
      { count, perBlock } = this;
    const shape = this.grid.map((size, axis) => Math.ceil(size / pools[axis]));
    const contributions = new Float64Array(shape[0] * shape[1]),
      subtotals = new Float64Array(this.blocks.length),
      curve = /** @type {number[]} */ ([]),
      top = /** @type {{term: number, size: number}[]} */ ([]);
    let total = 0,
      term = 0;
    const trace = () => {
      while (curve.length <= CURVE_POINTS && Math.floor((curve.length * count) / CURVE_POINTS) <= term)
        curve.push(total);
    };
    trace();
    this.blocks.forEach((_, block) => {
      const products = this.products(block);
      for (let rank = 0; rank < perBlock; rank++) {
        const value = products[rank],
          size = Number.isNaN(value) ? Infinity : Math.abs(value);
        const row = Math.floor(rank / this.grid[1] / pools[0]),
          col = Math.floor((rank % this.grid[1]) / pools[1]);
        contributions[row * shape[1] + col] += value;
        if (top.length < LARGEST_TERMS || size > top.at(-1).size) {
          top.push({ term, size });
          top.sort((a, b) => Number(b.size > a.size) - Number(b.size < a.size)).splice(LARGEST_TERMS);
        }
        total += value;
        term++;
        trace();
      }
      subtotals[block] = products.reduce((a, b) => a + b, 0);
    });
    if (this.bias) total += this.factors(term++)[0].value;
    trace();
    const largest = top.map(({ term }) => ({ term, factors: this.factors(term) }));
    return { total, subtotals, contributions, shape, largest, curve: Float64Array.from(curve) };
  }
}

/** The sum of the cells of a link's result that are folded into one cell of the final result. */
export class Fold extends Sum {
  /** @param {Scene} scene @param {Link} folded @param {Planes} planes @param {Position[]} cells
   * @param {Panel} bias */
  constructor(scene, folded, planes, cells, bias) {
    super(scene, { operands: [folded.result], result: folded.result }, planes, null, bias);
    this.folded = folded;
    this.cells = cells;
    this.perBlock = cells.length;
    this.grid = [1, cells.length];
    this.places = undefined;
  }

  cell(/** @type {number} */ _, /** @type {number} */ place) {
    return this.cells[place];
  }

  /** The sums behind its first `count` cells. @param {Scene} scene @param {number} count */
  parts(scene, count) {
    return this.cells.slice(0, count).map((cell) => new Sum(scene, this.folded, this.blocks[0], cell));
  }

  areas() {
    return this.cells.map((at, place) => ({ lines: at.map((line) => [line]), number: () => place }));
  }
}
