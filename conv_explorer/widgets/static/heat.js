// Values as colours. Strength is opacity, so one scale serves light and dark themes.

import { el, numberText } from "./dom.js";

const NEGATIVE = [40, 120, 235], POSITIVE = [240, 125, 20];
const NON_FINITE = { NaN: [205, 40, 205, 255], Inf: [255, 225, 0, 255], "-Inf": [0, 225, 225, 255] };

/** Red, green, blue and opacity. The root keeps small values visible beside a few large ones. */
export function heatColour(value, scale) {
  if (value === undefined) return [0, 0, 0, 0];
  if (!Number.isFinite(value)) return NON_FINITE[numberText(value)];
  const hue = value < 0 ? NEGATIVE : POSITIVE;
  return [hue[0], hue[1], hue[2], 235 * Math.sqrt(Math.abs(value) / (scale || 1))];
}

export const cssColour = ([r, g, b, a], strength = 1) => `rgb(${r} ${g} ${b} / ${((a / 255) * strength).toFixed(2)})`;

export function heatScale(values) {
  let scale = 0;
  for (const value of values) if (Number.isFinite(value)) scale = Math.max(scale, Math.abs(value));
  return scale;
}

/** A canvas with one pixel for each of `colours`. */
export function heatCanvas(rows, cols, colourAt) {
  const canvas = el("canvas", { width: cols, height: rows, class: "ce-heat" });
  if (rows && cols) {
    const image = new ImageData(cols, rows);
    for (let at = 0; at < rows * cols; at++) image.data.set(colourAt(at), 4 * at);
    canvas.getContext("2d").putImageData(image, 0, 0);
  }
  return canvas;
}

export function heatKey(values, scale) {
  const swatch = (value, text) =>
    el("span", {}, el("i", { class: "ce-swatch", style: `background: ${cssColour(heatColour(value, scale))}` }), text);
  const signs = [-scale, scale].filter((end) => values.some((value) => value * end > 0));
  const special = [NaN, Infinity, -Infinity].filter((value) => values.includes(value));
  return el("span", { class: "ce-key" }, [...signs, ...special].map((value) => swatch(value, numberText(value, 2))));
}
