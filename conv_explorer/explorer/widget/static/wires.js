// In 1-D, the products of a sum between the two rows of factors, with a line from each factor to its product.

import { clamp, counted, el, patch, range } from "./dom.js";
import { cellText } from "./numbers.js";
import { pairHue } from "./pairs.js";

const MOST_WIRED = 9;
const MARGIN = 12; // pixels beside the row of products

export class Wires {
  svg = el("svg", { class: "ce-wires", "aria-hidden": "true" });
  products = el("div", { class: "ce-products" });
  /** @type {{number: number, factors: Factor[]}[]} */ terms = [];
  /** @type {number} */ current = null;
  /** @type {Sum} */ sum = null;
  most = MOST_WIRED; // as many as have always fitted
  widest = 0; // the row never narrows, which would move the grids from under the pointer
  width = 0;

  /** It redraws itself when its size changes or a row is moved, until `signal` aborts.
   * @param {Link} link @param {Grid[]} grids @param {AbortSignal} signal */
  constructor(link, grids, signal) {
    this.link = link;
    this.grids = grids;
    const observer = new ResizeObserver(() => this.draw());
    observer.observe(this.svg);
    const mover = new MutationObserver(() => this.show(this.sum, this.current, this.width));
    for (const { number } of link.operands) mover.observe(grids[number].body, { childList: true });
    signal.addEventListener("abort", () => [observer, mover].forEach((each) => each.disconnect()));
  }

  /** Without a sum, as while an operand is pointed at, nothing is joined.
   * @param {Sum} sum @param {number} term @param {number} width The explorer's. */
  show(sum, term, width) {
    if (width !== this.width) Object.assign(this, { width, most: MOST_WIRED, widest: 0 });
    this.products.style.minWidth = "";
    this.list(sum, term);
    for (; this.products.offsetWidth > width - MARGIN && this.most > 1; this.list(sum, term)) this.most--;
    this.widest = Math.max(this.widest, this.products.offsetWidth);
    this.products.style.minWidth = `${this.widest}px`;
    this.draw();
  }

  /** The terms around the current one, or else the first whose factors are in view. @param {Sum} sum @param {number} term */
  chosen(sum, term) {
    /** @param {number} rank */
    const isInView = (rank) => sum.operands.every(({ number }, k) => this.grids[number].placeOf(sum.cell(k, sum.places?.[rank] ?? rank)) >= 0);
    const first = sum.open * sum.perBlock;
    if (term === null && sum.perBlock > this.most && !sum.operands.some((panel) => panel.isCropped)) {
      const from = clamp(range(0, sum.perBlock).findIndex(isInView), 0, sum.perBlock - this.most);
      return range(first + from, first + from + this.most);
    }
    return sum.around(term, this.most);
  }

  list(/** @type {Sum} */ sum, /** @type {number} */ term) {
    const numbers = sum?.operands.length === 2 ? this.chosen(sum, term) : [];
    this.sum = sum;
    this.terms = numbers.map((number) => ({ number, factors: sum.factors(number) }));
    this.current = term;
    const chips = this.terms.map(({ number, factors: [first, second] }, at) => {
      const look = { class: `ce-term${number === term ? " ce-current" : ""}`, style: `--hue: ${pairHue(number)}` };
      const isKnown = first.value !== undefined && second.value !== undefined;
      return [at > 0 && "+", el("b", look, isKnown ? cellText(first.value * second.value) : "…")];
    });
    const more = sum ? sum.count - numbers.length - (sum.bias ? 1 : 0) : 0;
    patch(this.products, chips, numbers.length > 0 && more > 0 && el("small", {}, `+ ${counted(more, "more term")}`));
  }

  draw() {
    const origin = this.svg.getBoundingClientRect(),
      chips = this.products.querySelectorAll("b");
    const paths = this.terms.flatMap(({ number, factors }, at) => {
      const chip = chips[at].getBoundingClientRect();
      return factors.map(({ panel, at: [position] }, k) => {
        const grid = this.grids[panel.number],
          place = grid.placeOf([position]),
          row = grid.surfaces[0].getBoundingClientRect();
        if (place < 0) return null;
        const from = row.left + ((place + 0.5) * row.width) / grid.lines[0].length - origin.left,
          to = chip.left + chip.width / 2 - origin.left;
        const [start, end] = (k ? [row.top, chip.bottom] : [row.bottom, chip.top]).map((y) => y - origin.top);
        const half = (start + end) / 2;
        return el("path", {
          d: `M${from} ${start}C${from} ${half} ${to} ${half} ${to} ${end}`,
          class: number === this.current && "ce-current",
          style: `--hue: ${pairHue(number)}`,
        });
      });
    });
    patch(this.svg, paths);
  }
}
