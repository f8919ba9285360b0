// The whole view: controls, tabs, the sheet and the inspector.
//
// A `Host` is a widget's model or an exported page. It calls `update()` when its scene, selection or form changes.

import { Code } from "./code.js";
import { Controls } from "./controls.js";
import { button, el, fill, indexField, isNotebookKey, menu, patch } from "./dom.js";
import { Editor } from "./editor.js";
import { formulaOf, lightLettersIn } from "./formula.js";
import { Inspector } from "./inspector.js";
import { OTHER_PLANES } from "./layout.js";
import { Line } from "./line.js";
import { unpack } from "./panel.js";
import { Sheet } from "./sheet.js";
import { Stepper } from "./stepper.js";

const KEYS = "A click pins a cell, Escape lets go, arrow keys move, [ and ] step, space plays.";
const CUT = "Python has stopped or restarted: run this cell again. Pointing still works.";
const SILENT = "Python has not answered. It may be busy; if it was restarted, run this cell again.";

export class App {
  code = new Code();
  above = el("div", { class: "ce-above" }); // for the panels that a subclass of the widget adds
  tabBar = el("fieldset", { class: "ce-tabs" });
  notice = el("div", { class: "ce-notice" });
  head = el("div");
  stage = el("div");
  history = el("fieldset", { class: "ce-history" });
  formula = el("div", { class: "ce-formula" });
  foot = el("p", { class: "ce-hint" });
  width = Infinity;
  /** @type {Zoom[]} */ zooms = [];
  /** @type {Map<string, Digest>} */ digests = new Map();

  constructor(/** @type {Host} */ host) {
    this.host = host;
    this.line = new Line((message) => host.send(message), () => this.showForm());
    this.controls = new Controls(this);
    this.editor = new Editor(this);
    this.inspector = new Inspector({
      goToTerm: (term) => this.sheet.goToTerm(term),
      openBlock: (block) => this.sheet.openBlock(block),
      nextCell: (isFirst) => this.sheet.nextCell(isFirst),
    });
    this.inspector.summary.after(this.history);
    this.stampStepper = new Stepper("stamp", (stamp) => this.sheet.goToStamp(stamp));
    this.inspector.stepper.node.after(this.stampStepper.node);
    const strip = el("div", { class: "ce-strip" }, this.inspector.comparison, this.notice);
    const parts = [this.above, this.controls.node, this.tabBar, strip, this.head, this.stage];
    this.node = el("div", { class: "conv-explorer" }, parts, this.inspector.node, this.formula, this.code.node, this.foot);
    this.node.addEventListener("keydown", (event) => this.key(event));
    lightLettersIn(this.node);
    // The row of tabs is as wide as the view, and doesn't change when the sheet is fitted.
    new ResizeObserver(([{ contentRect }]) => {
      this.width = contentRect.width || this.width; // a hidden tab has none
      requestAnimationFrame(() => this.sheet?.resize());
    }).observe(this.tabBar);
    this.update();
  }

  /** To a notebook, plain keys are commands: a digit would turn the cell into a heading, and d d delete it. */
  key(/** @type {KeyboardEvent} */ event) {
    const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z" && !(event.target instanceof HTMLInputElement);
    if (isUndo && this.host.form().canUndo) this.line.ask({ do: "undo" });
    if (isUndo || !isNotebookKey(event)) event.stopPropagation();
  }

  close() {
    this.inspector.stop();
    this.stampStepper.player.stop();
    this.abort?.abort();
  }

  /** Tell the host what the sheet shows. @param {Partial<ViewSelection>} changes */
  select(changes) {
    const before = this.host.selection();
    this.published = JSON.stringify({ ...before, ...changes });
    if (this.published === JSON.stringify(before)) return;
    this.host.select({ ...before, ...changes });
    if (!this.scene.whole) this.line.ask({ do: "ping" }); // other planes have to come from Python
  }

  /** Ask for what the sheet doesn't show yet. @param {Partial<ViewSelection>} changes */
  request(changes) {
    this.line.ask({ do: "select", changes });
  }

  save(/** @type {string} */ suffix) {
    this.line.ask({ do: "save", suffix }, ({ name }, [content]) => {
      if (!name) return;
      const url = URL.createObjectURL(new Blob([/** @type {BlobPart} */ (content)]));
      el("a", { href: url, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(url), 60_000);
    });
  }

  update() {
    const scene = this.host.scene(),
      selection = this.host.selection();
    this.showForm();
    if (scene.turn !== selection.turn) return; // the other of the two is on its way
    const active = /** @type {Document} */ (this.node.getRootNode()).activeElement,
      focused = this.node.contains(active) && active.getAttribute("data-focus");
    if (scene !== this.scene) this.editor.through(() => this.build(scene, selection));
    else if (JSON.stringify(selection) !== this.published) this.sheet?.follow(selection);
    this.published = JSON.stringify(selection);
    if (focused) this.refocus(focused);
  }

  /** The controls, and the line that says what is wrong or under way. */
  showForm() {
    const form = this.host.form(),
      { isCut, isSilent, waiting } = this.line;
    if (!waiting.size || isSilent || isCut || !this.controls.form) this.controls.show(form);
    patch(this.history, this.controls.history());
    for (const part of [this.controls.node, this.tabBar, this.history]) part.disabled = isCut;
    const alert = (/** @type {Child[]} */ ...words) => el("p", { role: "alert" }, ...words);
    const message = form.message?.replace(/^(the|an?) /, (word) => word[0].toUpperCase() + word.slice(1)); // a setting's name keeps its case
    const back = form.refused && button(form.refused.length ? "Take back" : "OK", null, () => this.line.ask({ do: "take_back" }));
    this.notice.classList.toggle("ce-lasting", isCut || isSilent);
    if (isCut) patch(this.notice, alert(CUT));
    else if (form.busy) patch(this.notice, el("p", { role: "status" }, el("progress"), form.busy));
    else patch(this.notice, isSilent ? alert(SILENT) : Boolean(message) && alert(message, " ", back));
  }

  /** Redrawing must not take the keyboard from the user. @param {string} name */
  refocus(name) {
    [.../** @type {NodeListOf<HTMLElement>} */ (this.node.querySelectorAll("[data-focus]"))]
      .find((node) => node.dataset.focus === name)
      ?.focus({ preventScroll: true });
  }

  build(/** @type {Scene} */ scene, /** @type {ViewSelection} */ selection) {
    const goesOn = scene.view === this.scene?.view && scene.result === this.scene.result && !scene.tooLarge;
    if (!goesOn) this.close();
    if (!goesOn) this.zooms = [];
    if (scene.case !== this.scene?.case || !goesOn) Object.assign(this, { digests: new Map(), asked: null });
    this.abort?.abort();
    this.abort = new AbortController();
    this.scene = scene;
    this.sheet = scene.tooLarge ? null : new Sheet(scene, this, this.abort.signal);
    if (scene.digest) this.keep(scene.digest);
    Object.assign(this.node.dataset, { op: scene.op, view: scene.view, result: scene.result, case: scene.case });
    patch(this.tabBar, this.tabs("result", scene.results), this.tabs("view", scene.views));
    this.code.load(scene);
    for (const part of [this.inspector.comparison, this.inspector.node, this.formula, this.foot]) part.hidden = !this.sheet;
    this.stampStepper.node.hidden = scene.view !== "stamp";
    this.inspector.stepper.node.hidden = scene.view === "stamp";
    fill(this.stage, this.sheet?.node);
    if (!this.sheet) return patch(this.head, this.refusal(scene));
    patch(this.head, this.place(scene));
    patch(this.inspector.summary, ...this.summary(scene));
    /** @type {Scene["key"]} */
    const more = this.sheet.node.querySelector('[data-sign="+ ⋯ ="]') ? [[["+⋯"], OTHER_PLANES]] : [];
    patch(this.formula, ...formulaOf({ ...scene, key: [...scene.key, ...more] }));
    patch(this.foot, el("span", {}, KEYS, scene.op.endsWith("3d") && " Page Up and Down change the plane."), scene.panels.some((panel) => panel.editable) && " Click an operand's cell and type to edit it.");
    this.sheet.follow(selection);
  }

  /** Tabs, and the menu that stands in for them where they don't fit. @param {"view" | "result"} key @param {string[][]} titles */
  tabs(key, titles) {
    const { scene } = this,
      isPlain = key === "view" && scene.result === "grad_bias";
    const open = (/** @type {string} */ name) => this.request(key === "result" ? { result: name, cell: null } : { view: name });
    const tab = (/** @type {string[]} */ [name, title]) => {
      const isOff = isPlain && name !== "terms";
      const state = { "aria-pressed": String(name === scene[key]), [`data-${key}-tab`]: name, disabled: isOff && "" };
      return button(title, isOff ? "grad_bias is a plain sum, with no other view" : null, () => open(name), state);
    };
    const list = el("label", {}, el("span", {}, key), menu(key, isPlain ? titles.slice(0, 1) : titles, scene[key], open));
    return el("div", { class: `ce-${key}s`, role: "group", "aria-label": key }, titles.map(tab), list);
  }

  /** The case in words, and the verdict on the whole result. @param {Scene} scene */
  summary(scene) {
    const next = () => {
      const { subject, planes } = this.sheet,
        shown = subject.panel.index(subject.panel.lead(planes), subject.at);
      const at = scene.wrong.findIndex((cell) => String(cell) === String(shown));
      this.request({ cell: scene.wrong[(at + 1) % scene.wrong.length] });
    };
    const mark = scene.ok ? (scene.unjudged ? "" : "✓ ") : "✗ ";
    return [
      el("span", { class: "ce-title" }, scene.title),
      el("span", { class: "ce-overall", "data-agrees": String(scene.ok) }, mark + scene.verdict),
      scene.wrong.length > 0 && !scene.slice && button("Next wrong cell", null, next),
      scene.notes.map((note) => el("p", { class: "ce-note" }, note)),
    ];
  }

  /** Where only a part is drawn: which, and fields that move it. @param {Scene} scene */
  place(scene) {
    if (!scene.slice && !this.sheet.panels.some((panel) => panel.isCropped)) return null;
    const fields = scene.positions?.map(([letter, count], axis) =>
      indexField(letter, scene.centre[axis], count, (value) => this.request({ centre: scene.centre.with(axis, value), cell: null, focus: null })),
    );
    const text = scene.slice ? `A slice: ${scene.slice}.` : "These planes are too large to draw whole. The sums still cover all of them.";
    return el("p", { class: "ce-note" }, text, fields && [" Centred on ", fields]);
  }

  refusal(/** @type {Scene} */ scene) {
    const offer = () => this.request({ sliced: true });
    return el(
      "p",
      { class: "ce-note ce-too-large" },
      `This view is too large: ${scene.tooLarge}. `,
      scene.offersSlice && button("Show a slice", "One sample, one pair of channels and a few windows", offer),
    );
  }

  /** The digest of a large sum, if it has come. Only one request is under way at a time. */
  digestOf(/** @type {number[]} */ cell) {
    const known = this.digests.get(String(cell));
    if (known || this.asked) return known;
    this.asked = cell;
    const { turn } = this.scene;
    this.line.ask({ do: "digest", cell, turn }, ({ digest }) => {
      this.asked = null;
      if (digest) this.keep(digest);
      if (digest || turn !== this.scene.turn) this.sheet?.repaint();
    });
    return undefined;
  }

  keep(/** @type {PackedDigest} */ packed) {
    if (packed.case !== this.scene.case || packed.result !== this.scene.result) return;
    if (this.digests.size > 64) this.digests.clear();
    const [subtotals, contributions, curve] = [packed.subtotals, packed.contributions, packed.curve].map(unpack);
    const largest = packed.largest.map(({ term, factors }) => ({
      term,
      factors: factors.map(([name, value]) => ({ name, value: Number(value) })),
    }));
    const { shape } = packed.contributions;
    this.digests.set(String(packed.cell), { total: Number(packed.total), subtotals, contributions, shape, largest, curve });
  }
}
