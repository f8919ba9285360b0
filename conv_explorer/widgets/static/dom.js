// Making elements and writing numbers. Text only ever enters the page as text nodes.

const SVG_TAGS = new Set(["svg", "path"]);

/** An element. Attributes that start with "on" are listeners; null and false are left out. */
export function el(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(2).filter((child) => child != null && child !== false));
  return node;
}

export function button(label, title, onclick, attributes = {}) {
  return el("button", { type: "button", title, onclick, ...attributes }, label);
}

/** A labelled field for an index below `count`. */
export function indexField(label, value, count, onchange) {
  const input = el("input", { type: "number", min: 0, max: count - 1, value, "data-focus": label });
  input.addEventListener("change", () => onchange(clamp(Math.round(Number(input.value)), 0, count - 1)));
  return el("label", { class: "ce-index", title: `0 to ${count - 1}` }, `${label.split(" of ")[0]} =`, input);
}

export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
export const range = (from, to) => Array.from({ length: Math.max(to - from, 0) }, (_, i) => from + i);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const cellName = (tensor, index) => `${tensor}[${index.join(",")}]`;

/** A number to `digits` significant digits. One that the browser doesn't have is an ellipsis. */
export function numberText(value, digits = 7) {
  if (value === undefined) return "…";
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "Inf");
  if (Number.isSafeInteger(value) && digits >= 7) return String(value);
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? rounded.toExponential() : String(rounded);
}

/** A number that fits in a cell. */
export function cellText(value) {
  if (value === undefined) return "";
  const size = Math.abs(value);
  if (!Number.isFinite(value) || size === 0) return numberText(value);
  if (size < 0.01 || size >= 1e5) return value.toExponential(0).replace("+", "");
  return String(Number(value.toFixed(size < 10 ? 2 : size < 100 ? 1 : 0)));
}

export function factorText(value) {
  return value < 0 ? `(${numberText(value, 4)})` : numberText(value, 4);
}

/** Neighbouring terms get hues far apart. Colour is never the only sign: terms are numbered too. */
export const pairHue = (number) => Math.round((250 + number * 137.5) % 360);
