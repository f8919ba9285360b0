// Where a step's grids stand: in a row, as a product with its edges in line, or as rows joined by wires.

import { el } from "./dom.js";

const SIGN_WIDTH = 1.2; // in cells
const MATRIX_STRETCH = 1.12; // as in cells.css: a matrix's cells are wider, since its numbers are longer
export const OTHER_PLANES = "plus the same for the planes that are not drawn";
/** @type {Record<string, string>} */
const SIGNS = {
  "⋆": "slide the second over the first, multiply the cells that meet, and add",
  "☆": "slide the first over the second, multiply the cells that meet, and add",
  "+ ⋯ =": OTHER_PLANES,
  "⋯": "after all stamps",
  "⊗": "each cell of the first adds a scaled copy of the second",
};

const sign = (/** @type {string} */ text) => el("span", { class: "ce-sign", title: SIGNS[text], "data-sign": text }, text.at(-1));
const widthOf = (/** @type {Grid} */ grid) => Math.max(grid.width, grid.panel.title.length / 4);
const widthOfRow = (/** @type {Grid[]} */ grids) => grids.reduce((total, grid) => total + widthOf(grid) + SIGN_WIDTH, 0);

/** A row wraps at an empty sign first, and any other sign stays with the grid that follows it.
 * @param {(Grid | string)[]} items */
function rowsOf(items) {
  const groups = [/** @type {Node[]} */ ([])];
  items.forEach((item, at) => {
    if (item === "") groups.push([]);
    if (typeof item === "string") return;
    const before = items[at - 1];
    groups.at(-1).push(el("div", { class: "ce-item" }, typeof before === "string" && before !== "" && sign(before), item.node));
  });
  return groups.map((group) => el("div", { class: "ce-row" }, group));
}

/** The operands, their matrices and the result in a row. Without room for that, one below the other.
 * @type {(items: (Grid | string)[], grids: Grid[], matrices: Grid[]) => Layout} */
function productLayout(items, grids, matrices) {
  const sources = grids.slice(0, grids.indexOf(matrices[0])),
    after = grids.slice(grids.indexOf(matrices.at(-1)) + 1);
  const [left, top, middle] = ["left", "top", "middle"].map((place) => matrices.find((grid) => grid.panel.place === place));
  const product = el("div", { class: "ce-product" }, matrices.map((grid) => grid.node));
  const node = el(
    "div",
    { class: "ce-factored" },
    el("div", { class: "ce-sources" }, sources.map((grid) => grid.node)),
    el("div", { class: "ce-item ce-matrices" }, sign("→"), el("div", {}, product, middle.viewport.locator.node)),
    rowsOf(items.slice(items.indexOf(matrices.at(-1)) + 1)),
  );
  const size = (/** @type {number} */ room) => {
    const own = MATRIX_STRETCH * (left.width + middle.width),
      whole = own + Math.max(...sources.map(widthOf)) + widthOfRow(after) + 1;
    node.classList.toggle("ce-stacked", whole > room);
    return /** @type {Pair} */ ([whole > room ? Math.max(own, widthOfRow(sources)) : whole, top.height + middle.height]);
  };
  return { nodes: [node], size };
}

/** In 1-D, the stamp, the pile and the result stand one above the other, cell over cell.
 * @type {(items: (Grid | string)[]) => Layout} */
export function pileLayout(items) {
  const grids = items.filter((item) => typeof item !== "string"),
    piled = items.slice(items.indexOf("") + 2).map((item) => (typeof item === "string" ? sign(item) : item.node));
  const column = el("div", { class: "ce-item ce-piled" }, sign("→"), el("div", { class: "ce-sources" }, piled));
  return { nodes: [...rowsOf(items.slice(0, items.indexOf(""))), column], size: () => [widthOfRow(grids.slice(0, 3)), 5] };
}

/** @type {(items: (Grid | string)[], wires?: Wires) => Layout} */
export function layOut(items, wires) {
  const grids = items.filter((item) => typeof item !== "string"),
    matrices = grids.filter((grid) => grid.panel.place);
  if (matrices.length) return productLayout(items, grids, matrices);
  if (!wires) return { nodes: rowsOf(items), size: () => [widthOfRow(grids), Math.max(...grids.map((grid) => grid.height))] };
  const [first, second, ...rest] = grids;
  // The wires leave no room for a miniature below the first row, and above it the picture would start late.
  const factors = el("div", { class: "ce-factor-rows" }, first.node, wires.products, second.node, first.viewport.locator.node);
  const node = el("div", { class: "ce-wired" }, wires.svg, factors, rowsOf(items.slice(items.indexOf(second) + 1)));
  return { nodes: [node], size: () => [Math.max(first.width, second.width) + 2 + widthOfRow(rest), 1] };
}

/** A step with its caption. @param {string} caption @param {Child[]} nodes */
export const stepElement = (caption, nodes) =>
  el("div", { class: "ce-step" }, el("div", { class: "ce-rows" }, ...nodes), caption && el("p", {}, caption));
