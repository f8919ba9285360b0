// A sum of too many terms to list: where they lie, their subtotals, the largest, and the running sum.

import { button, clamp, el, grouped, product } from "./dom.js";
import { heatCanvas, heatColour, heatKey, heatScale } from "./heat.js";
import { FACTOR_DIGITS, equalSign, factorText, numberText } from "./numbers.js";

/** @typedef {(value: number) => number} Height */

const chart = (/** @type {string} */ title, /** @type {Child[]} */ ...children) =>
  el("figure", { class: "ce-chart" }, el("figcaption", {}, title), ...children);

/** A plot of `values` whose paths `draw` makes from the height of a value. A click picks a share of it.
 * @param {string} across @param {Numbers} values @param {number} width @param {(y: Height) => Child} draw
 * @param {(share: number) => void} pick */
function plot(across, values, width, draw, pick) {
  const finite = Array.from(values).filter(Number.isFinite);
  const low = Math.min(0, ...finite),
    high = Math.max(0, ...finite);
  /** @param {number} value */
  const y = (value) => 97 - (94 * (clamp(value || 0, low, high) - low)) / (high - low || 1);
  const axis = el("path", { class: "ce-axis", d: `M0 ${y(0)}H${width}` });
  const onclick = (/** @type {MouseEvent} */ event) => {
    const box = svg.getBoundingClientRect();
    pick(clamp((event.clientX - box.left) / box.width, 0, 0.999999));
  };
  const svg = el("svg", { viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none", onclick }, draw(y), axis);
  const special = finite.length < values.length ? "; some are NaN or Inf" : "";
  const scale = el("small", { class: "ce-scale" }, [high, low].map((value) => el("span", {}, numberText(value, 3))));
  return el("div", { class: "ce-scaled" }, scale, svg, el("small", {}, across + special));
}

/** @param {Sum} sum @param {Digest} digest @param {string} noun @param {Sheet["openBlock"]} open */
export function subtotalChart(sum, digest, noun, open) {
  const { subtotals } = digest;
  const draw = (/** @type {Height} */ y) => {
    /** @param {number} block */
    const bar = (block) => `M${block + 0.1} ${y(0)}V${y(subtotals[block])}h0.8V${y(0)}z`;
    return [
      el("path", { class: "ce-open-bar", d: `M${sum.open} 0v100h1V0z` }),
      el("path", { class: "ce-bars", d: Array.from(subtotals, (_, block) => bar(block)).join("") }),
    ];
  };
  const bars = plot(`a bar for each ${noun}`, subtotals, subtotals.length, draw, (share) => open(Math.floor(share * subtotals.length)));
  return chart(`Subtotal by ${noun}`, bars);
}

/** How the map is laid out. It follows the first operand: a scatter's kernel runs the other way. @param {Sum} sum */
function mapWords({ operands: [first], lines, blocks, link, places }) {
  const planes = lines[0].length > 2 ? ", plane below plane" : "",
    order = places || first.ids ? "in the order of the terms" : `laid out like the lit cells of ${first.title}${planes}`;
  return blocks.length > 1 ? `${order}; summed over ${link.letter}` : order;
}

/** @param {Sum} sum @param {Digest} digest @param {number} term @param {Sheet["goToTerm"]} goTo */
export function digestCharts(sum, digest, term, goTo) {
  const { contributions, shape, curve } = digest,
    scale = heatScale(contributions);
  const map = heatCanvas(shape[0], shape[1], (at) => heatColour(contributions[at], scale));
  const draw = (/** @type {Height} */ y) => [
    term !== null &&
      el("path", { class: "ce-axis", d: `M${((term + 1) / sum.count) * (curve.length - 1)} 0v100` }),
    el("path", {
      class: "ce-curve",
      d: `M${Array.from(curve, (value, at) => `${at} ${y(value)}`).join("L")}`,
    }),
  ];
  const largest = digest.largest.map(({ term, factors }) => {
    const values = factors.map((factor) => factor.value),
      value = product(values);
    const left = values.length > 1 ? `${values.map(factorText).join(" × ")} ${equalSign(values, FACTOR_DIGITS, value, FACTOR_DIGITS)} ` : "";
    const text = left + numberText(value, FACTOR_DIGITS);
    return button(text, factors.map((factor) => factor.name).join(" × "), () => goTo(term), {
      "data-term": term,
    });
  });
  return [
    chart("Contribution by position", map, heatKey(contributions, scale), el("small", {}, mapWords(sum))),
    chart(
      "Running sum",
      plot(`terms 1 to ${grouped(sum.count)}`, curve, curve.length - 1, draw, (share) => goTo(Math.floor(share * sum.count))),
    ),
    chart("Largest terms", el("div", { class: "ce-largest" }, largest)),
  ];
}
