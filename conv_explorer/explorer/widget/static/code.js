// The reference kernel with the current term's loop variables, and the torch snippet.

import { button, el, patch } from "./dom.js";

export class Code {
  constructor() {
    this.roles = el("p");
    this.listing = el("div", { class: "ce-listing" });
    this.snippet = el("pre", { class: "ce-snippet" });
    this.copier = button("Copy", "Copy the snippet", () => this.copy());
    this.node = el(
      "section",
      { class: "ce-code" },
      el("details", {}, el("summary", {}, "The reference kernel"), this.roles, this.listing),
      el("details", {}, el("summary", {}, "This case in torch"), this.copier, this.snippet),
    );
  }

  async copy() {
    getSelection().selectAllChildren(this.snippet); // what remains where the clipboard is closed to the page
    const done = await navigator.clipboard?.writeText(this.snippet.textContent).then(
      () => true,
      () => false,
    );
    patch(this.copier, done ? "Copied" : "Selected: press Ctrl+C");
  }

  load(/** @type {Scene} */ scene) {
    this.scene = scene;
    this.node.hidden = !scene.code;
    if (!scene.code) return;
    const lines = scene.code.listing.map((line) => {
      const tokens = line.tokens.map(([style, text]) =>
        style ? el("span", { class: `ce-${style}` }, text) : text,
      );
      const values = el("span", { class: "ce-values" });
      return el("div", { class: line.adds ? "ce-line ce-adds" : "ce-line" }, el("code", {}, tokens), values);
    });
    patch(this.listing, lines);
    patch(this.roles, `With ${scene.code.roles}.`);
    patch(this.snippet, scene.code.snippet);
    patch(this.copier, "Copy");
  }

  /** Show the loop variables of a term, or of the open block's first, beside the lines that set them. */
  show(/** @type {Sum} */ sum, /** @type {number} */ term) {
    term ??= sum.open * sum.perBlock;
    const block = sum.blockOf(term),
      isInLoop = block !== undefined;
    /** @type {Record<string, number | string>} */
    const variables = isInLoop && this.scene.code ? this.variables(sum, block, term % sum.perBlock) : {};
    this.scene.code?.listing.forEach((line, at) => {
      const bound = line.binds
        .filter((name) => name in variables)
        .map((name) => `${name}=${variables[name]}`);
      patch(
        this.listing.children[at].lastElementChild,
        line.adds && isInLoop ? `◀ term ${term + 1}` : bound.join(" "),
      );
    });
  }

  variables(/** @type {Sum} */ sum, /** @type {number} */ block, /** @type {number} */ place) {
    const [n, m, c] = sum.blocks[block],
      [ms, cs] = this.scene.groupSizes,
      [first] = sum.operands;
    const tuple = (/** @type {Position} */ at) => `(${at.join(", ")}${at.length > 1 ? "" : ","})`;
    if (sum.operands.length === 1) return { n, m: first.lead(sum.blocks[block])[1], o: tuple(sum.cell(0, place)) };
    const [x, y, w] = ["x", "y", "w"].map((side) => sum.cell(sum.link.sides.indexOf(/** @type {Side} */ (side)), place));
    const i = tuple(x.map((position, axis) => position + this.scene.code.shift[axis]));
    return { n, m, c, first: Math.floor(m / ms) * cs, o: tuple(y), k: tuple(w), i };
  }
}
