// One scene on the page: its rows of grids, and what pointing, pinning and keys do there.
//
// The `subject` is the result's cell whose sum is shown. The `probe` is an operand's cell whose reach is
// shown instead, for as long as the pointer is on it or it is pinned.

import { clamp, el, isNotebookKey, patch } from "./dom.js";
import { Grid } from "./grid.js";
import { Lights, lightOrigins, lightReach, lightSum, lightTwins, sumFor } from "./lighting.js";
import { NO_CELL, Panel, Piece, planesShowing } from "./panel.js";
import { Stamps } from "./stamps.js";
import { twinLines } from "./twins.js";

/** @type {Record<string, Pair>} */
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const INVITATION = "Point at any cell: a result shows its terms, an operand its reach.";
/** @type {Record<string, string>} */
const SIGNS = {
  "⋆": "the second slides over the first",
  "⊗": "each cell of the first stamps the second",
  "@": "matrix product",
};
/** @param {Spot} a @param {Spot} b */
const isSame = (a, b) => a?.panel === b?.panel && a?.row === b?.row && a?.col === b?.col;

export class Sheet {
  /** @type {Spot} */ subject = null;
  /** @type {Spot} */ probe = null;
  /** @type {Spot} */ heldProbe = null;
  /** @type {number} */ term = null;
  /** @type {{key: string, digest: Digest}} */ digested;
  isPinned = false;

  /** `app` outlives scenes. @param {Scene} scene @param {App} app @param {AbortSignal} signal */
  constructor(scene, app, signal) {
    this.scene = scene;
    this.app = app;
    this.panels = scene.panels.map((spec, number) => new Panel(scene, { ...spec, number }));
    this.grids = this.panels.map((panel) => new Grid(panel, this, (app.memory.grids[panel.number] ??= {})));
    this.final = this.panels[scene.final];
    this.expected = new Piece(scene.arrays[scene.expected]);
    this.links = scene.steps
      .filter((step) => step.link)
      .map(({ link }) => ({
        ...link,
        operands: link.operands.map((number) => this.panels[number]),
        result: this.panels[link.result],
        bias: this.panels[link.bias],
        tables: link.tables?.map((key) => scene.arrays[key]),
      }));
    this.rows = scene.steps.map((step) =>
      step.items.filter((item) => typeof item === "number").map((number) => this.grids[number]),
    );
    /** @type {Element[]} */
    const parts = scene.steps.map((step) => this.stepElement(step));
    if (scene.view === "duality") {
      parts.splice(1, 0, twinLines(this.rows[0], this.rows[1], signal));
      parts[2].append(parts[2].firstChild); // its caption goes below, out of the way of the lines
    }
    if (scene.view === "stamp") this.stamps = new Stamps(scene, this.links[0], app.stampStepper);
    this.status = el("p", { class: "ce-status", "aria-live": "polite" });
    this.node = el("div", { class: "ce-sheet" }, parts, this.stamps?.node, this.status);
  }

  /** A row wraps at an empty sign first, and any other sign stays with the panel that follows it. */
  stepElement(/** @type {Step} */ { caption, items }) {
    const groups = [/** @type {Node[]} */ ([])];
    items.forEach((item, at) => {
      if (item === "") groups.push([]);
      if (typeof item === "string") return;
      const before = items[at - 1],
        isSign = typeof before === "string" && before !== "";
      const sign = isSign && el("span", { class: "ce-sign", title: SIGNS[before] }, before);
      groups.at(-1).push(el("div", { class: "ce-item" }, sign, this.grids[item].node));
    });
    const rows = groups.map((group) => el("div", { class: "ce-row" }, group));
    return el(
      "div",
      { class: "ce-step" },
      caption && el("p", {}, caption),
      el("div", { class: "ce-rows" }, rows),
    );
  }

  /** Take the planes and the pinned cell from a selection. Without a pin, go on from the `last` sheet.
   * @param {ViewSelection} _ @param {Sheet} [last] */
  follow({ planes, cell }, last) {
    const { scene, final } = this,
      wasPinned = this.isPinned && this.subject.panel === final;
    if (scene.slice) [planes, cell] = [[0, 0, 0], null];
    /** @param {number[]} index */
    const spotOf = (index) => ({ panel: final, row: index[2] ?? 0, col: index[3] ?? 0 });
    const carried = (/** @type {Spot} */ spot) => {
      const panel = spot && this.panels[spot.panel.number];
      return panel?.title === spot?.panel.title && spot && !panel.isPadding(spot.row, spot.col)
        ? { ...spot, panel }
        : null;
    };
    if (last) Object.assign(this, { subject: carried(last.subject), heldProbe: carried(last.heldProbe) });
    if (last?.scene.case === scene.case) this.term = last.term;
    if (cell && !isSame(spotOf(cell), this.subject))
      Object.assign(this, { subject: spotOf(cell), term: null, heldProbe: null });
    if (cell || (wasPinned && !scene.slice)) this.isPinned = Boolean(cell);
    this.subject ??= spotOf(scene.start);
    if (this.stamps && !this.planes)
      this.heldProbe ??= cell ? null : { panel: this.stamps.scaler, row: 0, col: 0 };
    this.probe = this.heldProbe;
    this.showPlanes(planes);
    this.repaint();
  }

  showPlanes(/** @type {Planes} */ planes) {
    const isFirst = !this.planes;
    this.planes = planes;
    for (const grid of this.grids)
      if (isFirst || String(grid.lead) !== String(grid.panel.lead(planes))) grid.draw(planes);
    // All rows share one cell size: that at which the widest fits.
    const widest = Math.max(
      ...this.rows.map((row) =>
        row.reduce((total, grid) => total + Math.max(grid.width, grid.panel.title.length / 4) + 1.3, 0),
      ),
    );
    this.node.style.setProperty("--across", String(widest));
  }

  /** Tell Python, which answers with other planes only if the browser doesn't have them all. */
  publish(/** @type {Planes} */ planes = this.planes) {
    this.showPlanes(planes);
    const { panel, row, col } = this.subject;
    const cell = this.isPinned && panel === this.final ? panel.index(panel.lead(planes), row, col) : null;
    if (!this.scene.slice) this.app.select({ planes, cell });
    this.repaint();
  }

  repaint() {
    const { scene, subject, probe, planes, final } = this,
      lights = new Lights();
    const sums = this.links.map((link) => sumFor(scene, link, subject, planes, subject.panel === final));
    this.sum =
      sums[
        Math.max(
          this.links.findIndex((link) => link.result === subject.panel),
          0,
        )
      ];
    if (this.term >= this.sum.count) this.term = null;
    const spot = probe ?? subject,
      facts = [spot.panel.describe(spot.panel.lead(planes), spot.row, spot.col)];
    lightTwins(lights, this.panels, spot, planes);
    if (!probe) for (const sum of sums) lightSum(lights, scene, sum, sum === this.sum ? this.term : null);
    else if (!probe.isEmpty)
      facts.push(...this.links.map((link) => lightReach(lights, scene, link, probe, planes)));
    lightOrigins(lights, this.panels, this.links, planes);
    const isHeld = probe ? isSame(probe, this.heldProbe) : this.isPinned;
    lights.addCell(probe?.isEmpty ? "met" : isHeld ? "pinned" : "pointed", spot);
    for (const grid of this.grids) grid.light(lights.get(grid.panel) ?? []);
    if (!probe && !this.hovered) facts.push(INVITATION);
    patch(this.status, facts.join(" "));

    if (this.stamps) {
      if (probe?.panel === this.stamps.scaler) this.stamp = probe;
      this.stamps.show(planes, this.stamp?.row ?? 0, this.stamp?.col ?? 0);
    }
    const { panel, row, col } = subject,
      lead = panel.lead(planes);
    const compared = panel === final && {
      value: final.value(lead, row, col),
      expected: this.expected.at(lead, row, col),
      mark: scene.limit === null ? undefined : (final.marks.at(lead, row, col) ?? 0),
    };
    const key = String([panel.number, lead, row, col]);
    if (scene.whole && key !== this.digested?.key) this.digested = { key, digest: this.sum.digest() };
    const digest = scene.whole ? this.digested.digest : this.app.digestOf(final.index(lead, row, col));
    const about = { name: panel.name(lead, row, col), isPinned: this.isPinned, compared };
    this.app.inspector.show(scene, about, this.sum, digest, this.term);
    this.app.inspector.node.classList.toggle("ce-aside", Boolean(probe));
    this.app.code.show(this.sum, this.term);
  }

  /** A copy in the padding stands for its source. Zero padding and fillers are `isEmpty`. */
  spotAt(/** @type {Grid} */ { panel, lead }, /** @type {number} */ row, /** @type {number} */ col) {
    const isEmpty = panel.id(lead, row, col) === NO_CELL,
      isResult = panel.tensor === this.scene.result && !isEmpty;
    if (isEmpty) return { panel, row, col, isEmpty };
    return { panel, row: panel.source(0, row), col: panel.source(1, col), isResult };
  }

  take(/** @type {Spot} */ spot) {
    if (spot.isResult && !isSame(spot, this.subject)) Object.assign(this, { subject: spot, term: null });
    this.probe = spot.isResult ? null : spot;
  }

  point(/** @type {Grid} */ grid, /** @type {number} */ row, /** @type {number} */ col) {
    const spot = this.spotAt(grid, row, col);
    if (isSame(spot, this.hovered)) return;
    this.hovered = spot;
    if (spot.isResult && this.isPinned) this.probe = null;
    else this.take(spot);
    this.repaint();
    if (spot.isResult && !isSame(spot, this.subject)) {
      patch(this.status, `${grid.panel.describe(grid.lead, row, col)} Click to move the pin here.`);
    }
  }

  leave() {
    Object.assign(this, { hovered: null, probe: this.heldProbe });
    this.repaint();
  }

  /** A click pins a cell, and a second click lets it go. */
  pin(/** @type {Grid} */ grid, /** @type {number} */ row, /** @type {number} */ col, toggles = true) {
    const spot = this.spotAt(grid, row, col);
    if (spot.isEmpty && toggles) return;
    const lets =
      toggles && (spot.isResult ? this.isPinned && isSame(spot, this.subject) : isSame(spot, this.heldProbe));
    this.take(spot);
    this.heldProbe = spot.isResult || lets ? null : spot;
    if (spot.isResult) this.isPinned = !lets;
    grid.reveal(row, col);
    this.publish();
  }

  key(/** @type {Grid} */ grid, /** @type {KeyboardEvent} */ event) {
    const { panel } = grid,
      { stepper } = this.stamps ?? this.app.inspector,
      { key } = event;
    const spot = [this.heldProbe, this.subject].find((held) => held?.panel === panel);
    if (isNotebookKey(event)) return;
    if (key in ARROWS) {
      const from = spot ? [spot.row + ARROWS[key][0], spot.col + ARROWS[key][1]] : grid.centre();
      const [row, col] = from.map((line, axis) => clamp(line, 0, panel.shape[2 + axis] - 1));
      this.pin(grid, row, col, false);
    } else if (key === "Escape") {
      Object.assign(this, { isPinned: false, probe: null, heldProbe: null, term: null });
      this.publish();
    } else if (key === "," || key === ".") stepper.jump((stepper.index ?? -1) + (key === "." ? 1 : -1));
    else if (key === " ") stepper.player.toggle();
    else if (spot && /^(Enter|[-\d])$/.test(key))
      grid.edit(spot.row, spot.col, key === "Enter" ? undefined : key);
    else return;
    event.preventDefault();
  }

  edit(/** @type {Grid} */ { panel }, /** @type {number[]} */ index, /** @type {string} */ text) {
    this.app.host.send({ edit: panel.tensor, index, text });
  }

  open(/** @type {Grid} */ { panel }, /** @type {number[]} */ lead) {
    const isBias = this.scene.shapes[panel.tensor].length === 1;
    this.term = null;
    this.publish(
      planesShowing(this.scene, panel.side, isBias ? [this.planes[0], lead[1]] : lead, this.planes),
    );
  }

  openBlock(/** @type {number} */ block) {
    Object.assign(this, { term: null, probe: null, heldProbe: null });
    this.publish(this.sum.blocks[block]);
  }

  goToTerm(/** @type {number} */ term) {
    Object.assign(this, { term, probe: null, heldProbe: null });
    const block = this.sum.blockOf(term) ?? this.sum.open;
    for (const { panel, row, col } of this.sum.factors(term)) this.grids[panel.number].reveal(row, col);
    if (block === this.sum.open) this.repaint();
    else this.publish(this.sum.blocks[block]);
  }

  goToStamp(/** @type {number} */ stamp) {
    const [planes, row, col] = this.stamps.locate(this.planes, stamp);
    this.probe = this.heldProbe = { panel: this.stamps.scaler, row, col };
    this.publish(planes);
  }

  /** For a `Player`: on to the next cell of the subject's plane. @param {boolean} isFirst */
  nextCell(isFirst) {
    const { panel, row, col } = this.subject,
      grid = this.grids[panel.number];
    /** @param {number[]} lines @param {number} axis */
    const inside = (lines, axis) => lines.filter((line) => line >= 0 && line < panel.shape[2 + axis]);
    const rows = inside(grid.rows, 0),
      cols = inside(grid.cols, 1),
      count = rows.length * cols.length;
    let at = isFirst ? 0 : rows.indexOf(row) * cols.length + cols.indexOf(col) + 1,
      spot;
    while (
      at < count &&
      (spot = this.spotAt(grid, rows[Math.floor(at / cols.length)], cols[at % cols.length])).isEmpty
    )
      at++;
    if (at >= count) return 0;
    this.heldProbe = null;
    this.take(spot);
    if (this.isPinned) this.publish();
    else this.repaint();
    return at < count - 1 ? count : 0;
  }
}
