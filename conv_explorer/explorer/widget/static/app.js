// The whole view: tabs, the sheet, the inspector, and the talk with the host.
//
// A `Host` is a widget's model or an exported page. It calls `update()` when its scene or selection changes.

import { Code } from "./code.js";
import { button, el, fill, indexField, isNotebookKey, patch } from "./dom.js";
import { Inspector } from "./inspector.js";
import { planesShowing, unpack } from "./panel.js";
import { Sheet } from "./sheet.js";
import { Stepper } from "./stepper.js";

const KEYS = "A click pins a cell, Escape lets go, arrow keys move, comma and period step, space plays.";
const LETTERS =
  "n is the sample. c, ih, iw are a channel and a position of the side that the kernel slides over; " +
  "m, oh, ow of the side with one cell per window; kh, kw is a tap of the kernel.";

export class App {
  code = new Code();
  head = el("div");
  stage = el("div");
  foot = el("div");
  memory = { grids: /** @type {Zoom[]} */ ([]) };
  /** @type {Map<string, Digest>} */ digests = new Map();

  constructor(/** @type {Host} */ host) {
    this.host = host;
    this.inspector = new Inspector({
      goToTerm: (term) => this.sheet.goToTerm(term),
      openBlock: (block) => this.sheet.openBlock(block),
      nextCell: (isFirst) => this.sheet.nextCell(isFirst),
    });
    this.stampStepper = new Stepper("stamp", (stamp) => this.sheet.goToStamp(stamp));
    this.node = el(
      "div",
      { class: "conv-explorer" },
      this.head,
      this.stage,
      this.inspector.node,
      this.code.node,
      this.foot,
    );
    // To a notebook, plain keys are commands: a digit would turn the cell into a heading.
    this.node.addEventListener("keydown", (event) => isNotebookKey(event) || event.stopPropagation());
    this.update();
  }

  close() {
    this.inspector.stop();
    this.stampStepper.player.stop();
    this.abort?.abort();
  }

  select(/** @type {Partial<ViewSelection>} */ changes) {
    const before = this.host.selection();
    this.published = JSON.stringify({ ...before, ...changes });
    if (this.published !== JSON.stringify(before)) this.host.select({ ...before, ...changes });
  }

  /** Select what the sheet doesn't show yet. @param {Partial<ViewSelection>} changes */
  request(changes) {
    this.select(changes);
    this.published = null;
    this.update();
  }

  update() {
    const scene = this.host.scene(),
      selection = this.host.selection();
    if (scene.result !== selection.result) return; // its scene is on the way
    const active = document.activeElement,
      focused = this.node.contains(active) && active.getAttribute("data-focus");
    if (scene !== this.scene) this.build(scene, selection);
    else if (JSON.stringify(selection) !== this.published) this.sheet?.follow(selection);
    this.published = JSON.stringify(selection);
    if (focused) this.refocus(focused);
  }

  /** Redrawing must not take the keyboard from the user. @param {string} name */
  refocus(name) {
    [.../** @type {NodeListOf<HTMLElement>} */ (this.node.querySelectorAll("[data-focus]"))]
      .find((node) => node.dataset.focus === name)
      ?.focus({ preventScroll: true });
  }

  build(/** @type {Scene} */ scene, /** @type {ViewSelection} */ selection) {
    const goesOn = scene.view === this.scene?.view && scene.result === this.scene.result && !scene.tooLarge;
    const last = goesOn ? this.sheet : null;
    if (!goesOn) this.close();
    if (!goesOn) this.memory.grids = [];
    if (scene.case !== this.scene?.case || !goesOn) Object.assign(this, { digests: new Map(), asked: null });
    this.abort?.abort();
    this.abort = new AbortController();
    this.scene = scene;
    this.sheet = scene.tooLarge ? null : new Sheet(scene, this, this.abort.signal);
    if (scene.digest) this.keep(scene.digest);
    Object.assign(this.node.dataset, {
      op: scene.op,
      view: scene.view,
      result: scene.result,
      case: scene.case,
    });
    const tabs = el(
      "nav",
      { class: "ce-tabs" },
      this.tabs("result", scene.results),
      this.tabs("view", scene.views),
    );
    this.code.load(scene);
    this.inspector.node.hidden = !this.sheet;
    fill(this.stage, this.sheet?.node);
    patch(this.foot, this.sheet && this.hints(scene));
    if (!this.sheet) return patch(this.head, tabs, this.refusal(scene));
    const [sum, conditions] = scene.formula;
    const formula = el("p", { class: "ce-formula" }, sum, conditions && el("small", {}, conditions));
    patch(this.head, tabs, this.summary(scene), this.place(scene), formula);
    this.sheet.follow(selection, last);
  }

  hints(/** @type {Scene} */ scene) {
    const editing = scene.panels.some((panel) => panel.editable) && " Double-click an operand to edit it.";
    return [el("p", { class: "ce-hint" }, KEYS, editing), el("p", { class: "ce-hint" }, LETTERS)];
  }

  tabs(/** @type {"view" | "result"} */ key, /** @type {string[][]} */ titles) {
    const { scene } = this;
    const tab = (/** @type {string[]} */ [name, title]) => {
      /** @type {Partial<ViewSelection>} */
      const changes = key === "result" ? { result: name, cell: null } : { view: name };
      const isPlain = key === "view" && scene.result === "grad_bias" && name !== "terms";
      return button(
        title,
        isPlain ? "grad_bias is a plain sum, with no other view" : null,
        () => this.request(changes),
        {
          "aria-pressed": String(name === scene[key]),
          [`data-${key}-tab`]: name,
          disabled: isPlain && "",
        },
      );
    };
    return el("div", { role: "group", "aria-label": key }, titles.map(tab));
  }

  /** The case in words, and the verdict on the whole result. @param {Scene} scene */
  summary(scene) {
    const next = () => {
      const at = scene.wrong.findIndex((cell) => String(cell) === String(this.host.selection().cell));
      this.goToCell(scene.wrong[(at + 1) % scene.wrong.length]);
    };
    return el(
      "div",
      { class: "ce-summary" },
      el("span", { class: "ce-title" }, scene.title),
      el(
        "span",
        { class: "ce-verdict", "data-agrees": String(scene.ok) },
        `${scene.ok ? "✓" : "✗"} ${scene.verdict}`,
      ),
      scene.wrong.length > 0 && !scene.slice && button("Next wrong cell", null, next),
      scene.notes.map((note) => el("p", { class: "ce-note" }, note)),
    );
  }

  goToCell(/** @type {number[]} */ cell) {
    const { planes } = this.host.selection(),
      lead = cell.length === 1 ? [planes[0], cell[0]] : cell;
    this.request({ cell, planes: planesShowing(this.scene, this.sheet.final.side, lead, planes) });
  }

  /** Where only a part is drawn: which, and fields that move it. @param {Scene} scene */
  place(scene) {
    if (!scene.slice && !this.sheet.panels.some((panel) => panel.isCropped)) return null;
    const fields = ["oh", "ow"].map((letter, axis) =>
      indexField(letter, scene.centre[axis], scene.positions?.[axis], (value) =>
        this.request({ centre: scene.centre.with(axis, value), cell: null }),
      ),
    );
    const text = scene.slice
      ? `A slice: ${scene.slice}.`
      : "These planes are too large to draw whole. The sums still cover all of them.";
    return el("p", { class: "ce-note" }, text, scene.positions && [" Centred on ", fields]);
  }

  refusal(/** @type {Scene} */ scene) {
    const offer = () => this.request({ sliced: true });
    return el(
      "p",
      { class: "ce-note ce-too-large" },
      `This view is too large: ${scene.tooLarge}. `,
      scene.offersSlice &&
        button("Show a slice", "One sample, one pair of channels and a few windows", offer),
    );
  }

  /** The digest of a large sum, if it has come. Only one request is under way at a time. */
  digestOf(/** @type {number[]} */ cell) {
    const known = this.digests.get(String(cell));
    if (!known && !this.asked) this.host.send({ digest: (this.asked = cell), result: this.scene.result });
    return known;
  }

  keep(/** @type {PackedDigest} */ packed) {
    if (packed.case !== this.scene.case || packed.result !== this.scene.result) return;
    if (this.digests.size > 64) this.digests.clear();
    const [subtotals, contributions, curve] = [packed.subtotals, packed.contributions, packed.curve].map(
      unpack,
    );
    const largest = packed.largest.map(({ term, factors }) => ({
      term,
      factors: factors.map(([name, value]) => ({ name, value: Number(value) })),
    }));
    const shape = packed.contributions.shape;
    this.digests.set(String(packed.cell), {
      total: Number(packed.total),
      subtotals,
      contributions,
      shape,
      largest,
      curve,
    });
  }

  receive(/** @type {PackedDigest} */ packed) {
    this.asked = null;
    this.keep(packed);
    this.sheet?.repaint();
  }
}
