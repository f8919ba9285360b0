// Where a step's grids stand: in a row, as a product with its edges in line, or as rows joined by wires.

import { el } from "./dom.js";

const SIGN_WIDTH = 1.2; // in cells
/** @type {Record<string, string>} */
const SIGNS = {
  "⋆": "slide the second over the first, multiply the cells that meet, and add",
  "⋯": "after all stamps",
  "⊗": "each cell of the first adds a scaled copy of the second",
};

const sign = (/** @type {string} */ text) => el("span", { class: "ce-sign", title: SIGNS[text], "data-sign": text }, text);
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

/** The nodes of a step, and a function that gives its width and height in cells once the grids are drawn.
 * @type {(items: (Grid | string)[], wires?: Wires) => {nodes: Node[], size: () => Pair}} */
export function layOut(items, wires) {
  const grids = items.filter((item) => typeof item !== "string");
  const matrices = grids.filter((grid) => grid.panel.place);
  if (matrices.length) {
    const sources = grids.slice(0, grids.indexOf(matrices[0])),
      after = items.slice(items.indexOf(matrices.at(-1)) + 1);
    const [left, top, middle] = ["left", "top", "middle"].map((place) => matrices.find((grid) => grid.panel.place === place));
    const nodes = [
      el("div", { class: "ce-sources" }, sources.map((grid) => grid.node)),
      el("div", { class: "ce-item" }, sign("→"), el("div", { class: "ce-product" }, matrices.map((grid) => grid.node))),
      ...rowsOf(after),
    ];
    const beside = () => Math.max(...sources.map(widthOf)) + widthOfRow(after.filter((item) => typeof item !== "string"));
    return { nodes, size: () => [beside() + 1.12 * (left.width + middle.width) + 1, top.height + middle.height] };
  }
  if (!wires) return { nodes: rowsOf(items), size: () => [widthOfRow(grids), Math.max(...grids.map((grid) => grid.height))] };
  const [first, second, ...rest] = grids;
  const factors = el("div", { class: "ce-factor-rows" }, first.node, wires.products, second.node);
  const node = el("div", { class: "ce-wired" }, wires.svg, factors, rowsOf(items.slice(items.indexOf(second) + 1)));
  return { nodes: [node], size: () => [Math.max(first.width, second.width) + 2 + widthOfRow(rest), 1] };
}

/** A step with its caption. @param {string} caption @param {Child[]} nodes */
export const stepElement = (caption, nodes) =>
  el("div", { class: "ce-step" }, caption && el("p", {}, caption), el("div", { class: "ce-rows" }, ...nodes));
