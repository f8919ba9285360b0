// One scene on the page: its grids, and what pointing, pinning and keys do there.
//
// The `subject` is the result's cell whose sum is shown. The `probe` is an operand's cell whose reach is
// shown instead. The pointer only borrows them: when it leaves, they go back to what is `kept`, which is the
// cell that it rested on or that was clicked. Python hears of what is kept.

import { clamp, el, isNotebookKey, patch } from "./dom.js";
import { Grid } from "./grid.js";
import { layOut, pileLayout, stepElement } from "./layout.js";
import { Lights, MOST_TRACED, lightOrigins, lightOtherSum, lightReach, lightSum, lightTwins, sumFor } from "./lighting.js";
import { numberText, unbroken } from "./numbers.js";
import { MOST_NUMBERED } from "./pairs.js";
import { NO_CELL, Panel, Piece, isSame, planesShowing, ravel } from "./panel.js";
import { Stamps } from "./stamps.js";
import { Fold, blocksOf, cellAt, countOf } from "./sums.js";
import { nameTwins, twinLines } from "./twins.js";
import { Viewport } from "./viewport.js";
import { Wires } from "./wires.js";

/** The axis, counted from the last, and the way along it. @type {Record<string, Pair>} */
const ARROWS = { ArrowLeft: [-1, -1], ArrowRight: [-1, 1], ArrowUp: [-2, -1], ArrowDown: [-2, 1], PageUp: [-3, -1], PageDown: [-3, 1] };
/** @type {Record<string, number>} */
const STEPS = { ",": -1, ".": 1, "[": -1, "]": 1 };
const STARTS_A_NUMBER = /^(Enter|[-+.\dni])$/i; // n for nan, i for inf
const REST_MS = 400; // longer than a pointer takes to cross a cell on its way elsewhere
const SMALLEST_CELL = 21; // pixels, as in grids.css
const INVITATION = "Point at any cell to see where it comes from, or where it goes.";
/** What the patterns of light mean, by the cells that have them. */
const PATTERNS = [
  [".ce-folds .ce-met.ce-ghost", "The grey padding is added to it."], // "it" is the cell named just before
  [".ce-numbers:not(.ce-shaded) .ce-shared", "A striped cell is in several terms."],
  [".ce-numbers:not(.ce-matrix) .ce-ghost.ce-lit", "Lit padding stands for the cell that has its number."],
  [".ce-box > svg", "Grey rows and columns in a box are skipped."],
  [".ce-numbers:not(.ce-folds, .ce-matrix) .ce-met.ce-ghost:not(.ce-lit, .ce-partner)", "Grey dashed cells give no term."],
];
const WHILE_PINNED = "Click another cell to move the pin, or this one to let go.";

export class Sheet {
  /** @type {Spot} */ subject = null;
  /** @type {Spot} */ probe = null;
  /** @type {number} */ term = null;
  /** @type {{subject: Spot, probe: Spot, term: number, stamp: Position}} */ kept;
  /** @type {{key: string, digest: Digest}} */ digested;
  /** @type {Planes} */ planes;
  isPinned = false;

  /** `app` outlives scenes. @param {Scene} scene @param {App} app @param {AbortSignal} signal */
  constructor(scene, app, signal) {
    this.scene = scene;
    this.app = app;
    this.panels = scene.panels.map((spec, number) => new Panel(scene, { ...spec, number }));
    const viewportOf = (/** @type {Panel[]} */ panels) => new Viewport(panels, app, (app.zooms[panels[0].number] ??= {}));
    const matrices = this.panels.filter((panel) => panel.place),
      shared = matrices.length ? viewportOf(matrices) : null;
    this.grids = this.panels.map((panel) => new Grid(panel, panel.place ? shared : viewportOf([panel]), this));
    this.viewports = [...new Set(this.grids.map((grid) => grid.viewport))];
    this.final = this.panels[scene.final];
    this.expected = new Piece(scene.arrays[scene.expected]);
    const links = scene.steps.map(
      ({ link }) =>
        link && {
          ...link,
          operands: link.operands.map((number) => this.panels[number]),
          result: this.panels[link.result],
          bias: this.panels[link.bias],
        },
    );
    this.links = links.filter(Boolean);
    if (scene.wired) this.wires = new Wires(this.links[0], this.grids, signal);
    const equals = blocksOf(scene, this.links[0], [0, 0, 0]).length > 1 ? "+ ⋯ =" : "=";
    const rows = scene.steps.map(({ items }) => items.map((item) => (typeof item === "number" ? this.grids[item] : item === "=" ? equals : item)));
    if (scene.view === "stamp") this.stamps = new Stamps(scene, this.links[0], app);
    if (this.stamps) rows[0] = this.stamps.among(rows[0]);
    const isPiled = this.stamps && this.final.sizes.length === 1;
    this.layouts = rows.map((items, step) => (isPiled ? pileLayout(items) : layOut(items, links[step] && this.wires)));
    /** @type {Element[]} */
    const parts = scene.steps.map(({ caption }, step) => stepElement(caption, this.layouts[step].nodes));
    if (scene.view === "duality") {
      const [upper, lower] = rows.map((items) => items.filter((item) => typeof item !== "string"));
      const [above, below] = parts.splice(0);
      above.prepend(above.lastChild); // its caption, out of the way of the lines
      nameTwins(lower, scene.op);
      parts.push(el("div", { class: "ce-twinned" }, el("div", {}, above, twinLines(upper, lower, signal), below)));
    }
    this.status = el("p", { class: "ce-status", "aria-live": "polite" });
    const headline = scene.headline && el("p", { class: "ce-headline" }, scene.headline.split(/(?= Lines )/).map((text) => el("span", {}, text)));
    this.node = el("div", { class: "ce-sheet" }, parts, headline || null, this.status);
    signal.addEventListener("abort", () => clearTimeout(this.resting));
  }

  /** Show what a selection says, as far as this sheet has it. `Drawing` in drawing.py reads it alike.
   * @param {ViewSelection} _ */
  follow({ planes, cell, focus, held, step }) {
    const { scene, final, stamps } = this;
    if (scene.slice) [planes, cell] = [[0, 0, 0], null];
    const inFinal = (/** @type {number[]} */ index) => ({ panel: final, at: final.sizes.map((_, axis) => index[2 + axis] ?? 0) });
    const spotOf = (/** @type {number[]} */ place, /** @type {boolean} */ isResult) => {
      const [number, ...at] = place ?? [],
        panel = this.panels[number];
      const fits = panel?.sizes.length === at.length && !panel.isPadding(at) && panel.id(panel.lead(planes), at) !== NO_CELL;
      return fits && (panel.tensor === scene.result) === isResult ? { panel, at } : null;
    };
    const subject = cell ? inFinal(cell) : (spotOf(focus, true) ?? inFinal(scene.start)),
      stamp = stamps?.locate(planes, step ?? 0)[1];
    const probe = spotOf(held, false) ?? (stamps && !cell && !focus ? { panel: stamps.scaler, at: stamp } : null);
    this.kept = { subject, probe, stamp, term: stamps ? null : step };
    this.isPinned = Boolean(cell);
    this.showPlanes(planes);
    this.leave();
  }

  showPlanes(/** @type {Planes} */ planes) {
    this.planes = planes;
    for (const grid of this.grids) if (String(grid.lead) !== String(grid.panel.lead(planes))) grid.viewport.draw(planes);
    this.fit();
  }

  /** All steps share one cell size: that at which the widest and the tallest fit. What still sticks out is stacked. */
  fit() {
    const size = (/** @type {number} */ room) => {
      const sizes = this.layouts.map((layout) => layout.size(room));
      ["--across", "--down"].forEach((name, axis) => this.node.style.setProperty(name, String(Math.max(...sizes.map((one) => one[axis])))));
      this.node.classList.toggle("ce-cramped", !room);
    };
    size(this.app.width / SMALLEST_CELL);
    const rigid = this.node.querySelector(".ce-twinned, .ce-factored");
    if (rigid?.scrollWidth > rigid?.clientWidth + 1) size(0);
  }

  resize() {
    const redrawn = this.viewports.filter((viewport) => viewport.refit());
    if (redrawn.length || this.stamps || this.wires) this.repaint();
    this.fit();
  }

  /** Keep what is shown, and tell Python, which answers only if the browser lacks these planes. */
  keep(/** @type {Planes} */ planes = this.planes) {
    const { subject, probe, term, stamps } = this;
    this.kept = { subject, probe, term, stamp: stamps && probe?.panel === stamps.scaler ? probe.at : this.kept.stamp };
    this.showPlanes(planes);
    this.tell();
    this.repaint();
  }

  tell() {
    const { planes, final, stamps } = this,
      { subject, probe, term, stamp } = this.kept;
    const [focus, held] = [subject, probe].map((spot) => spot && [spot.panel.number, ...spot.at]);
    const cell = this.isPinned && subject.panel === final ? final.index(final.lead(planes), subject.at) : null;
    const step = stamps ? stamps.numberOf(planes, stamp) : term;
    this.hasNews = false;
    this.app.select(this.scene.slice ? { focus, held, step } : { focus, held, step, planes, cell });
  }

  repaint() {
    const { scene, subject, probe, planes, final, stamps } = this,
      lights = new Lights();
    const sums = this.links.map((link) => sumFor(scene, link, subject, planes, subject.panel === final));
    this.sum = sums[Math.max(this.links.findIndex((link) => link.result === subject.panel), 0)];
    if (this.term >= this.sum.count) this.term = null;
    const spot = probe ?? subject,
      facts = [spot.panel.describe(spot.panel.lead(planes), (isSame(spot, this.hovered) && this.hovered.via) || spot.at)];
    const isLinked = this.links.some((link) => link.result === final);
    lightTwins(lights, this.panels, spot, planes);
    if (!probe) {
      lightSum(lights, scene, this.sum, this.term);
      for (const sum of sums) if (sum !== this.sum) lightOtherSum(lights, scene, sum, this.sum);
    } else if (!probe.isEmpty) facts.push(...this.links.map((link) => lightReach(lights, scene, link, probe, planes, isLinked ? undefined : final)));
    lightOrigins(lights, this.panels, this.links, planes);
    if (!probe && subject.panel.folds) lights.add(subject.panel, "met", { lines: subject.at.map((at, axis) => subject.panel.copies(axis, at)) });
    const isStamping = stamps && probe?.panel === stamps.scaler && !probe.isEmpty,
      scaler = stamps && { panel: stamps.scaler, at: isStamping ? probe.at : this.kept.stamp };
    if (probe && (stamps || this.isPinned)) lights.addCell("explained", subject);
    if (stamps && !isStamping) lights.addCell("twin", scaler);
    const isHeld = probe ? isSame(probe, this.kept.probe) : this.isPinned;
    lights.addCell(probe?.isEmpty ? "met" : isHeld ? "pinned" : "pointed", spot);
    const areasOf = (/** @type {Grid} */ grid) => lights.get(grid.panel) ?? [];
    for (const viewport of this.viewports) viewport.follow(areasOf, viewport === this.grids[this.hovered?.panel.number]?.viewport);
    for (const grid of this.grids) grid.light(areasOf(grid));
    for (const [selector, words] of PATTERNS) if (this.grids.some(({ node }) => node.querySelector(selector))) facts.push(words);
    const parted = !probe && sums.find((sum) => sum !== this.sum && sum instanceof Fold);
    if (parted) facts.push(`In the lower row, the same terms land on ${parted.perBlock} framed cells, which add up to ${numberText(parted.digest().total)}.`);
    const isUnnumbered = (/** @type {Grid} */ { node }) => node.querySelector(".ce-numbers .ce-lit:not([data-pair])");
    if (!probe && this.sum.count > MOST_NUMBERED && this.grids.some(isUnnumbered)) facts.push(`Cells show term numbers up to ${MOST_NUMBERED}.`);
    if (stamps && !isStamping) facts.push("The stamp is drawn in grey.");
    if (lights.isPartial) facts.push(`Only the first ${MOST_TRACED} are traced to the other grids.`);
    if (!this.hovered && !probe) facts.push(this.isPinned ? WHILE_PINNED : INVITATION);
    else if (!this.hovered && probe.panel === stamps?.scaler) facts.push("Point at another.");
    patch(this.status, unbroken(facts.filter(Boolean).join(" ")));
    stamps?.show(planes, scaler.at, isStamping, subject.at);

    const { panel, at } = subject,
      lead = panel.lead(planes);
    const compared = panel === final && {
      value: final.value(lead, at),
      expected: this.expected.at(lead, at),
      mark: scene.limit === null ? undefined : (final.marks?.at(lead, at) ?? 0),
    };
    const key = String([panel.number, lead, at]);
    if (scene.whole && key !== this.digested?.key) this.digested = { key, digest: this.sum.digest() };
    const digest = scene.whole ? this.digested.digest : this.app.digestOf(final.index(lead, at));
    const about = { name: panel.name(lead, at), isPinned: this.isPinned, isProbing: Boolean(probe), compared, scaler };
    this.app.inspector.show(scene, about, this.sum, digest, this.term);
    this.app.code.show(this.sum, this.term);
    this.wires?.show(probe ? null : this.sum, this.term, this.app.width);
  }

  /** A copy in the padding stands for its source, and is that spot's `via`. Zero padding and fillers are `isEmpty`.
   * @type {(grid: Grid, at: Position) => Spot} */
  spotAt({ panel, lead }, at) {
    if (panel.id(lead, at) === NO_CELL) return { panel, at, isEmpty: true };
    return { panel, at: panel.sources(at), via: at, isResult: panel.tensor === this.scene.result };
  }

  take(/** @type {Spot} */ spot) {
    if (spot.isResult && !isSame(spot, this.subject))
      Object.assign(this, { subject: spot, term: isSame(spot, this.kept.subject) ? this.kept.term : null });
    this.probe = spot.isResult ? null : spot;
  }

  point(/** @type {Grid} */ grid, /** @type {Position} */ at) {
    const spot = this.spotAt(grid, at);
    if (isSame(spot, this.hovered) && String(spot.via) === String(this.hovered.via)) return;
    this.hovered = spot;
    clearTimeout(this.resting);
    if (spot.isResult && this.isPinned) this.probe = null;
    else this.take(spot);
    this.repaint();
    if (spot.isResult && !isSame(spot, this.subject))
      patch(this.status, `${unbroken(grid.panel.describe(grid.lead, at))} Click to move the pin here.`);
    else if (spot.isResult && !isSame(spot, this.kept.subject))
      this.resting = setTimeout(() => {
        Object.assign(this.kept, { subject: this.subject, term: this.term });
        this.hasNews = true;
      }, REST_MS);
  }

  leave() {
    const { subject, probe, term } = this.kept;
    clearTimeout(this.resting);
    Object.assign(this, { hovered: null, subject, probe, term });
    if (this.hasNews) this.tell();
    this.repaint();
  }

  /** A click pins a cell, and a second click lets it go. */
  pin(/** @type {Grid} */ grid, /** @type {Position} */ at, toggles = true) {
    const spot = this.spotAt(grid, at);
    if (spot.isEmpty) return;
    const lets = toggles && (spot.isResult ? this.isPinned && isSame(spot, this.subject) : isSame(spot, this.kept.probe));
    this.take(spot);
    if (spot.isResult) this.isPinned = !lets;
    else if (lets) this.probe = null;
    grid.reveal(at);
    this.keep();
  }

  key(/** @type {Grid} */ grid, /** @type {KeyboardEvent} */ event) {
    const { panel } = grid,
      { stepper } = this.stamps ?? this.app.inspector,
      { key } = event;
    const spot = [this.kept.probe, this.subject].find((held) => held?.panel === panel);
    if (isNotebookKey(event)) return;
    if (key in ARROWS) this.move(grid, spot?.at, ...ARROWS[key]);
    else if (key === "Escape") {
      Object.assign(this, { isPinned: false, probe: null, term: null });
      this.keep();
    } else if (spot && panel.editable && STARTS_A_NUMBER.test(key))
      this.app.editor.open(grid, spot.at, key === "Enter" ? undefined : key);
    else if (key in STEPS) stepper.jump((stepper.index ?? -1) + STEPS[key]);
    else if (key === " ") stepper.player.toggle();
    else return;
    event.preventDefault();
  }

  /** Pin the next cell along an axis, past any fillers. @param {Grid} grid @param {Position} from
   * @param {number} axis @param {number} way */
  move(grid, from, axis, way) {
    const { sizes } = grid.panel;
    if (!from) return this.pin(grid, grid.centre().map((at, k) => clamp(at, 0, sizes[k] - 1)), false);
    if (-axis > sizes.length) return;
    for (let next = from.at(axis) + way; next >= 0 && next < sizes.at(axis); next += way)
      if (!this.spotAt(grid, from.with(axis, next)).isEmpty) return this.pin(grid, from.with(axis, next), false);
    this.pin(grid, from, false);
  }

  open(/** @type {Grid} */ { panel }, /** @type {number[]} */ lead) {
    const isBias = this.scene.shapes[panel.tensor].length === 1;
    this.term = null;
    this.keep(planesShowing(this.scene, panel.side, isBias ? [this.planes[0], lead[1]] : lead, this.planes));
  }

  openBlock(/** @type {number} */ block) {
    Object.assign(this, { term: null, probe: null });
    this.keep(this.sum.blocks[block]);
  }

  goToTerm(/** @type {number} */ term) {
    Object.assign(this, { term, probe: null });
    const { sum } = this,
      factors = sum.factors(term);
    for (const { panel, at } of factors) this.grids[panel.number].reveal(at);
    this.keep(sum.blocks[sum.blockOf(term) ?? sum.open]);
    // A factor may lie outside the part of a large plane that the browser has.
    if (factors.some(({ panel, at }) => panel.isCropped && this.grids[panel.number].placeOf(at) < 0))
      this.app.request({ centre: sum.cell(sum.link.sides.indexOf("y"), term % sum.perBlock) });
  }

  goToStamp(/** @type {number} */ stamp) {
    const [planes, at] = this.stamps.locate(this.planes, stamp);
    this.probe = { panel: this.stamps.scaler, at };
    this.keep(planes);
  }

  /** For a `Player`: on to the next cell of the subject's plane. @param {boolean} isFirst */
  nextCell(isFirst) {
    const { panel, at } = this.subject,
      grid = this.grids[panel.number];
    const lines = grid.lines.map((line, axis) => line.filter((position) => position >= 0 && position < panel.sizes[axis]));
    const count = countOf(lines),
      ranks = at.map((position, axis) => lines[axis].indexOf(position));
    for (let place = isFirst ? 0 : ravel(ranks, lines.map((line) => line.length)) + 1; place < count; place++) {
      const spot = this.spotAt(grid, cellAt(lines, Math.max(place, 0)));
      if (spot.isEmpty) continue;
      this.take(spot);
      this.keep();
      return place < count - 1 ? count : 0;
    }
    return 0;
  }
}
