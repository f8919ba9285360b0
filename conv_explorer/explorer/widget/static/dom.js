// Making elements, and small helpers. Text only ever enters the page as text nodes.

const HANDLERS = /** @type {const} */ (["onclick", "onchange"]);
const SVG_TAGS = new Set(["svg", "path"]);

/** An element. Attributes that are among `HANDLERS` are functions; null and false are left out.
 * @type {<K extends keyof Tags>(tag: K, attributes?: Attributes, ...children: Child[]) => Tags[K]} */
export function el(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.some((handler) => handler === name)) Object.assign(node, { [name]: value });
    else if (value != null && value !== false) node.setAttribute(name, String(value));
  }
  return /** @type {any} */ (fill(node, ...children));
}

export function fill(/** @type {ParentNode} */ node, /** @type {Child[]} */ ...children) {
  node.replaceChildren(...children.flat(2).filter((child) => child !== false).filter((child) => child != null));
  return node;
}

/** As `fill`, but nodes that are there already are only corrected, so they keep the focus.
 * It is faster too: for any element that comes or goes, the `:has` rules of display.py restyle the whole output. */
export function patch(/** @type {ParentNode} */ node, /** @type {Child[]} */ ...children) {
  morphChildren(node, fill(document.createDocumentFragment(), ...children));
}

function morphChildren(/** @type {Node & ParentNode} */ node, /** @type {Node} */ model) {
  const wanted = [...model.childNodes];
  while (node.childNodes.length > wanted.length) node.lastChild.remove();
  wanted.forEach((fresh, at) => {
    const old = node.childNodes[at];
    if (!old) node.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old.nodeType !== Node.TEXT_NODE) morph(/** @type {any} */ (old), /** @type {any} */ (fresh));
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  });
}

function morph(/** @type {HTMLInputElement} */ old, /** @type {HTMLInputElement} */ fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes)
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of HANDLERS) if (old[name] || fresh[name]) Object.assign(old, { [name]: fresh[name] });
  const { value, checked } = fresh;
  morphChildren(old, fresh);
  if (old instanceof HTMLCanvasElement && fresh instanceof HTMLCanvasElement) copyPixels(old, fresh);
  if (old.nodeName === "INPUT") old.checked = checked;
  if (["INPUT", "SELECT"].includes(old.nodeName) && old.value !== value) old.value = value;
}

function copyPixels(/** @type {HTMLCanvasElement} */ old, /** @type {HTMLCanvasElement} */ fresh) {
  const context = old.getContext("2d");
  context.clearRect(0, 0, old.width, old.height);
  if (fresh.width && fresh.height) context.drawImage(fresh, 0, 0);
}

/** @param {Child} label @param {string} title @param {() => void} onclick @param {Attributes} attributes */
export function button(label, title, onclick, attributes = {}) {
  return el("button", { type: "button", title, onclick, ...attributes }, label);
}

/** A list to choose from. An option with an empty value is a heading.
 * @param {string} label @param {string[][]} options @param {string} chosen @param {(value: string) => void} choose */
export function menu(label, options, chosen, choose) {
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => choose(target.value);
  const option = (/** @type {string[]} */ [value, text = value]) =>
    el("option", { value, selected: value === chosen && "", hidden: !value && "" }, text);
  return el("select", { "aria-label": label, onchange }, options.map(option));
}

/** A labelled field for an index below `count`. By `name` it gets the focus back in a new scene.
 * @param {string} label @param {number} value @param {number} count
 * @param {(index: number) => void} choose @param {string} [name] */
export function indexField(label, value, count, choose, name) {
  const onchange = (/** @type {{target: HTMLInputElement}} */ { target }) =>
    choose(clamp(Math.round(Number(target.value)), 0, count - 1));
  const input = el("input", { type: "number", min: 0, max: count - 1, value, onchange, "data-focus": name });
  return el("label", { class: "ce-index", title: `0 to ${count - 1}`, "data-letter": label }, `${label} =`, input);
}

/** Shortcuts such as Ctrl+S and Shift+Enter keep their meaning inside the explorer. */
export const isNotebookKey = (/** @type {KeyboardEvent} */ event) =>
  event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key === "Enter");

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
/** @param {number} from @param {number} to */
export const range = (from, to) => Array.from({ length: Math.max(to - from, 0) }, (_, i) => from + i);
export const product = (/** @type {number[]} */ numbers) => numbers.reduce((a, b) => a * b, 1);
export const grouped = new Intl.NumberFormat("en").format;
/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
/** @param {string} tensor @param {number[]} index */
export const cellName = (tensor, index) => `${tensor}[${index.join(",")}]`;
