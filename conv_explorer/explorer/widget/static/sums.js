// The terms of one cell, and the cells that one operand cell reaches, from the tables that Python sent.
//
// Rows and columns meet independently, so the cells that a sum takes from a panel are a list of rows
// times a list of columns: its `lines`. A term's `place` counts through them row by row.

import { range } from "./dom.js";
import { NO_CELL, unpack } from "./panel.js";

// As in digest.py, which stands in for `Sum.digest` where the browser lacks the operands.
const LARGEST_TERMS = 5,
  CURVE_POINTS = 200,
  MAP_SIDE = 64;
export const AXES = /** @type {const} */ (["rows", "cols"]);

/** The lines of each of the link's panels (operands, then result) that meet a cell of the panel `own`.
 * @param {Link} link @param {number} own @param {number} row @param {number} col */
export function linesThrough(link, own, row, col) {
  const panels = [...link.operands, link.result];
  if (!link.tables) {
    // A matrix product: first[i, t] * second[t, j] adds to result[i, j].
    const all = (/** @type {Panel} */ panel, /** @type {number} */ axis) => range(0, panel.shape[2 + axis]);
    const i = own === 1 ? all(link.result, 0) : [row],
      j = own === 0 ? all(link.result, 1) : [col];
    const t = own === 2 ? all(panels[0], 1) : [own === 0 ? col : row];
    return {
      lines: [
        { rows: i, cols: t },
        { rows: t, cols: j },
        { rows: i, cols: j },
      ],
      met: [],
    };
  }
  const empty = () => panels.map(() => /** @type {Lines} */ ({ rows: [], cols: [] }));
  const lines = empty(),
    met = empty(); // `met` also has the meetings in the zero padding
  AXES.forEach((key, axis) => {
    const table = unpack(link.tables[axis]),
      wanted = axis ? col : row;
    for (let at = 0; at < table.length; at += panels.length) {
      if (panels[own].source(axis, table[at + own]) !== wanted) continue;
      const isTerm = panels.every((panel, k) => panel.source(axis, table[at + k]) !== NO_CELL);
      panels.forEach((_, k) => {
        met[k][key].push(table[at + k]);
        if (isTerm) lines[k][key].push(table[at + k]);
      });
    }
  });
  return { lines, met };
}

/** @type {(lines: Lines, place: number) => Pair} */
export function cellAt({ rows, cols }, place) {
  return [rows[Math.floor(place / cols.length)], cols[place % cols.length]];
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

  /** @param {Scene} scene @param {Link} link @param {Planes} planes @param {number} row @param {number} col
   * @param {Panel} [bias] */
  constructor(scene, link, planes, row, col, bias) {
    ({ lines: this.lines, met: this.met } = linesThrough(link, link.operands.length, row, col));
    this.link = link;
    this.bias = bias;
    this.operands = link.operands;
    this.blocks = blocksOf(scene, link, planes);
    this.open = this.blocks.findIndex((block) => block.every((index, axis) => index === planes[axis]));
    this.grid = [this.lines[0].rows.length, this.lines[0].cols.length];
    this.perBlock = this.grid[0] * this.grid[1];
    if (this.operands.some((panel) => panel.ids)) {
      const isCell = (/** @type {number} */ place) => (/** @type {Panel} */ panel, /** @type {number} */ k) =>
        panel.id(panel.lead(planes), ...this.cell(k, place)) !== NO_CELL;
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
    return [{ ...this.lines[k], number }];
  }

  /** The block of a term. The bias has none. @param {number} term */
  blockOf(term) {
    return term < this.blocks.length * this.perBlock ? Math.floor(term / this.perBlock) : undefined;
  }

  factors(/** @type {number} */ term) {
    const block = this.blockOf(term),
      planes = this.blocks[block ?? 0],
      rank = term % this.perBlock;
    const factor = (/** @type {Panel} */ panel, /** @type {number} */ row, /** @type {number} */ col) => {
      const lead = panel.lead(planes);
      return { panel, row, col, value: panel.value(lead, row, col), name: panel.name(lead, row, col) };
    };
    if (block === undefined) return [factor(this.bias, 0, 0)];
    return this.operands.map((panel, k) => factor(panel, ...this.cell(k, this.places?.[rank] ?? rank)));
  }

  /** The first `count` products of a block, or undefined if the browser lacks one of the factors. */
  products(/** @type {number} */ block, count = this.perBlock) {
    if (this.operands.some((panel) => panel.isCropped) && count > 2 ** 16) return undefined;
    const products = new Float64Array(count).fill(1);
    for (const [k, panel] of this.operands.entries()) {
      const lead = panel.lead(this.blocks[block]);
      for (let rank = 0; rank < count; rank++) {
        const [row, col] = this.cell(k, this.places?.[rank] ?? rank),
          value = panel.value(lead, row, col);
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
        const product = products[rank],
          size = Number.isNaN(product) ? Infinity : Math.abs(product);
        const row = Math.floor(rank / this.grid[1] / pools[0]),
          col = Math.floor((rank % this.grid[1]) / pools[1]);
        contributions[row * shape[1] + col] += product;
        if (top.length < LARGEST_TERMS || size > top.at(-1).size) {
          top.push({ term, size });
          top.sort((a, b) => Number(b.size > a.size) - Number(b.size < a.size)).splice(LARGEST_TERMS);
        }
        total += product;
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
  /** @param {Scene} scene @param {Link} folded @param {Planes} planes @param {Pair[]} cells
   * @param {Panel} bias */
  constructor(scene, folded, planes, cells, bias) {
    const panel = folded.result,
      nothing = /** @type {Packed} */ ({ numbers: new Int32Array() });
    super(scene, { operands: [panel], result: panel, tables: [nothing, nothing] }, planes, 0, 0, bias);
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
    return this.cells.slice(0, count).map((cell) => new Sum(scene, this.folded, this.blocks[0], ...cell));
  }

  areas() {
    return this.cells.map(([row, col], place) => ({ rows: [row], cols: [col], number: () => place }));
  }
}
