// The duality view's lines, which join the panels of two rows that hold the same numbers.

import { el, fill } from "./dom.js";

/** Where the rows are too wide for lines, words say the same. @param {Grid[]} lower @param {string} op */
export function nameTwins(lower, op) {
  for (const { head, panel } of lower) {
    const isFolded = panel.outside && panel.tensor === panel.scene.result;
    const words = `${isFolded ? "adds up to" : "="} ${panel.tensor} above`;
    head.after(el("small", { class: "ce-twin-name", title: `The same numbers as ${op}'s ${panel.tensor}` }, words));
  }
}

/** A strip to put between the rows. It redraws itself when its size changes, until `signal` aborts.
 * @param {Grid[]} upper @param {Grid[]} lower @param {AbortSignal} signal */
export function twinLines(upper, lower, signal) {
  const svg = el("svg", { class: "ce-twins", "aria-hidden": "true" });
  const draw = () => {
    const { left, height } = svg.getBoundingClientRect();
    /** @param {Grid} _ */
    const middle = ({ body }) => body.getBoundingClientRect().left + body.offsetWidth / 2 - left;
    const paths = upper.flatMap((grid) => {
      const twin = lower.find(
        (other) => other.panel.side === grid.panel.side && other.panel.tensor === grid.panel.tensor,
      );
      if (!twin) return [];
      const [from, to] = [middle(grid), middle(twin)];
      return [el("path", { d: `M${from} 0C${from} ${height / 2} ${to} ${height / 2} ${to} ${height}` })];
    });
    fill(svg, paths);
  };
  const observer = new ResizeObserver(draw);
  for (const node of [svg, ...upper.map((grid) => grid.body)]) observer.observe(node);
  signal.addEventListener("abort", () => observer.disconnect());
  return svg;
}
