// The formula, the reference kernel with the current term's loop variables, and the torch snippet.

import { button, el, fill } from "./dom.js";

export class Code {
  /** `opened` remembers which parts the user has unfolded. */
  constructor(scene, opened) {
    this.scene = scene;
    const { listing, snippet } = scene.code;
    this.values = listing.map(() => el("span", { class: "ce-values" }));
    const lines = listing.map((line, at) => {
      const tokens = line.tokens.map(([style, text]) => el("span", { class: style && `ce-${style}` }, text));
      return el("div", { class: line.adds ? "ce-line ce-adds" : "ce-line" }, el("code", {}, tokens), this.values[at]);
    });
    const text = el("pre", { class: "ce-snippet" }, snippet);
    const copy = button("Copy", "Copy the snippet", async () => {
      getSelection().selectAllChildren(text); // what remains where the clipboard is closed to the page
      const done = await navigator.clipboard?.writeText(snippet).then(() => true, () => false);
      copy.textContent = done ? "Copied" : "Selected: press Ctrl+C";
    });
    const part = (name, summary, ...children) =>
      el("details", { open: opened[name] && "", ontoggle: (event) => (opened[name] = event.target.open) },
        el("summary", {}, summary), ...children);
    this.node = el("section", { class: "ce-code" },
      part("source", `Reference kernel, with ${scene.code.roles}`, el("div", { class: "ce-listing" }, lines)),
      part("snippet", "This case in torch", copy, text));
  }

  /** Show the loop variables of a term beside the lines that set them. */
  show(sum, term) {
    const block = sum.blockOf(term ?? sum.open * sum.perBlock);
    const variables = block === undefined ? {} : this.variables(sum, block, (term ?? 0) % sum.perBlock);
    this.scene.code.listing.forEach((line, at) => {
      const bound = line.binds.filter((name) => name in variables).map((name) => `${name}=${variables[name]}`);
      fill(this.values[at], line.adds && block !== undefined ? `◀ term ${(term ?? sum.open * sum.perBlock) + 1}` : bound.join(" "));
    });
  }

  variables(sum, block, place) {
    const [n, m, c] = sum.blocks[block], [ms, cs] = this.scene.groupSizes, [first] = sum.operands;
    if (sum.operands.length === 1) {
      const [oh, ow] = sum.cell(0, place);
      return { n, m: first.lead(sum.blocks[block])[1], oh, ow };
    }
    const at = Object.fromEntries([...sum.operands, sum.link.result].map((panel, k) => [panel.side, sum.cell(k, place)]));
    const [top, left] = this.scene.code.shift;
    const [[oh, ow], [kh, kw]] = [at.y, at.w];
    return { n, m, c, first: Math.floor(m / ms) * cs, oh, ow, kh, kw, ih: at.x[0] + top, iw: at.x[1] + left };
  }
}
