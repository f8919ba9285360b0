// The cell in hand: its numbers to compare, which stand above the grids however tall those are, and its terms below.

import { digestCharts, subtotalChart } from "./charts.js";
import { button, counted, el, grouped, patch } from "./dom.js";
import { FACTOR_DIGITS, digitsWide, equalSign, factorText, fittedText, numberText, unbroken } from "./numbers.js";
import { pairHue } from "./pairs.js";
import { MATCH, MISMATCH, UNDECIDED, isSame } from "./panel.js";
import { Player, Stepper } from "./stepper.js";
import { Fold } from "./sums.js";

const MOST_CHIPS = 36,
  MOST_SUBTOTALS = 8,
  MOST_UNCHARTED = 120,
  LONGEST_NUMBER = 12; // letters: a third of a phone holds them in 10 px type
const BLOCK_NOUNS = { n: "sample", m: "channel", c: "channel" };
/** What a narrow explorer says for each kind of verdict. @type {Record<string, string>} */
const BRIEF = { match: "✓ match", mismatch: "✗ mismatch", unjudged: "not judged", waiting: "adding up…", undecided: "undecided" };
const WHY_UNDECIDED =
  "Undecided: for this cell, a NaN or an Inf lies over zero padding. The terms skip the padding, but code that multiplies by its 0 gets NaN. torch's own backends do either.";

export class Inspector {
  comparison = el("div", { class: "ce-comparison" });
  doubt = el("p", { class: "ce-note" });
  subtotals = el("div", { class: "ce-subtotals" });
  terms = el("div", { class: "ce-terms" });
  factors = el("span", { class: "ce-factors" }); // after the buttons, so that it doesn't move them
  charts = el("div", { class: "ce-charts" });
  summary = el("div", { class: "ce-summary" });

  constructor(/** @type {Pick<Sheet, "goToTerm" | "openBlock" | "nextCell">} */ actions) {
    this.actions = actions;
    this.stepper = new Stepper("term", (term) => actions.goToTerm(term));
    this.cellPlayer = new Player("cells", "Play the cells", (isFirst) => actions.nextCell(isFirst));
    this.stepper.node.prepend(this.cellPlayer.node);
    this.stepper.node.append(this.factors);
    const parts = [this.terms, this.subtotals, this.stepper.node, this.doubt, this.charts, this.summary];
    this.node = el("section", { class: "ce-inspector" }, parts);
  }

  stop() {
    this.stepper.player.stop();
    this.cellPlayer.stop();
  }

  /** `digest` is undefined while Python is still adding up a large sum.
   * @param {Scene} scene @param {{name: string, isPinned: boolean, isProbing: boolean, compared: Compared, scaler?: Spot}} _
   * @param {Sum} sum @param {Digest} digest @param {number} term */
  show(scene, { name, isPinned, isProbing, compared, scaler }, sum, digest, term) {
    const pinned =
      isPinned && el("span", { class: "ce-tag", title: "Click the cell again, or press Escape" }, "pinned");
    const title = el("span", { class: "ce-subject" }, scene.view === "coverage" && el("span", { class: "ce-counted" }, "terms of "), el("b", {}, name.split(/(?=\[)/).map((part, at) => [at > 0 && el("wbr"), part])), pinned);
    patch(this.comparison, title, numbers(scene, digest?.total, compared));
    const isTerm = term !== null,
      running = isTerm && digest ? sum.running(digest, term) : undefined;
    this.stepper.show(term, sum.count, running === undefined ? "" : `, running sum ${numberText(running)}`);
    const filler = scene.view === "convolution" ? "an added zero" : "an empty cell";
    this.showTerms(sum, term, digest, scaler || isProbing ? ` of ${name}` : "", filler, scaler);
    patch(this.doubt, compared && isUndecided(digest?.total, compared) && WHY_UNDECIDED);
    this.terms.classList.toggle("ce-unpaired", isProbing);
    this.node.classList.toggle("ce-waiting", !digest);
    if (!digest) return;
    const noun = BLOCK_NOUNS[sum.link.summed],
      blocks = sum.blocks.length;
    const { goToTerm, openBlock } = this.actions;
    patch(this.subtotals, blocks > 1 && blocks <= MOST_SUBTOTALS && this.subtotalButtons(sum, digest, noun));
    const isCount = scene.view === "coverage"; // every term is 1, so there is nothing to chart
    const charts = sum.count > MOST_UNCHARTED && !isCount ? digestCharts(sum, digest, term, goToTerm) : [];
    if (blocks > MOST_SUBTOTALS && !isCount) charts.splice(1, 0, subtotalChart(sum, digest, noun, openBlock));
    patch(this.charts, charts);
  }

  subtotalButtons(/** @type {Sum} */ sum, /** @type {Digest} */ digest, /** @type {string} */ noun) {
    const buttons = Array.from(digest.subtotals, (subtotal, block) => {
      const label = [el("small", {}, `${blockName(sum, block)}: `), el("b", {}, numberText(subtotal, FACTOR_DIGITS))];
      const state = { "aria-pressed": String(block === sum.open), "data-block": block };
      return addend(button(label, `Open this ${noun}`, () => this.actions.openBlock(block), state), block);
    });
    const bias = sum.bias ? [sum.factors(sum.count - 1)[0].value] : [],
      sign = equalSign([...digest.subtotals, ...bias], FACTOR_DIGITS, digest.total);
    return [el("span", { class: "ce-label" }, `Subtotal by ${noun}`), ...buttons, sum.bias && addend(`bias ${factorText(bias[0])}`, 1), el("b", {}, `${sign} ${numberText(digest.total)}`)];
  }

  /** The terms of the open block, or as many around the current one as can be read.
   * @param {Sum} sum @param {number} term @param {Digest} digest @param {string} whose @param {string} filler
   * @param {Spot} [scaler] The cell that scales the stamp on show. */
  showTerms(sum, term, digest, whose, filler, scaler) {
    const first = sum.open * sum.perBlock,
      end = first + sum.perBlock;
    const shown = sum.around(term, sum.perBlock > MOST_CHIPS ? MOST_CHIPS / 4 : MOST_CHIPS);
    const from = shown[0] ?? first,
      to = from + shown.length;
    const stamped = scaler && term === null ? shown.filter((number) => sum.factors(number).some((factor) => isSame(factor, scaler))) : [];
    const chip = (/** @type {number} */ number) => {
      const factors = sum.factors(number);
      const label = [
        el("sup", {}, String(number + 1)),
        factors.map((factor) => factorText(factor.value)).join("×"),
      ];
      return button(
        label,
        factors.map((factor) => factor.name).join(" × "),
        () => this.actions.goToTerm(number),
        {
          class: `ce-term${number === term || stamped.includes(number) ? " ce-current" : ""}`,
          style: `--hue: ${pairHue(number)}`,
          tabindex: -1,
        },
      );
    };
    /** @type {(Leaf | Leaf[])[]} */
    const parts = [from > first && `${grouped(from - first)} earlier`, ...shown.map(chip)];
    const isWhole = sum.blocks.length === 1,
      hasBias = sum.bias && (isWhole || sum.blocks.length > MOST_SUBTOTALS || term === sum.count - 1); // else it follows the subtotals
    parts.push(to < end && `${grouped(end - to)} more`, hasBias && [chip(sum.count - 1), " (bias)"]);
    const listed = [...shown, ...(hasBias ? [sum.count - 1] : [])].flatMap((number) => sum.factors(number).map(({ value }) => value));
    const label = counted(sum.count, "term") + whose + (isWhole ? "" : `; those for ${blockName(sum, sum.open)}:`);
    patch(
      this.terms,
      el("span", { class: "ce-label" }, label),
      parts.filter(Boolean).map(addend),
      isWhole && sum.count > 0 && el("b", {}, `${equalSign(listed, FACTOR_DIGITS, digest?.total)} ${numberText(digest?.total)}`),
      stamped.length > 0 && el("small", {}, "(framed: what this stamp adds)"),
      Boolean(scaler) && term === null && !stamped.length && shown.length === sum.perBlock && el("small", {}, "(this stamp adds none of them)"),
      sum instanceof Fold && sum.perBlock > 0 && el("small", {}, `(cells of ${sum.operands[0].title})`),
      sum.fillers > 0 &&
        el("small", {}, `(not listed: ${counted(sum.fillers, "product")} with ${filler})`),
    );
    patch(this.factors, term !== null && sum.factors(term).map((factor) => factor.name).join(" × "));
  }
}

/** A line breaks before a plus, never after it. @param {Child} part @param {number} at */
const addend = (part, at) => el("span", { class: "ce-addend" }, at > 0 && "+ ", part);

function blockName(/** @type {Sum} */ sum, /** @type {number} */ block) {
  return `${sum.link.letter}=${sum.blocks[block]["nmc".indexOf(sum.link.summed)]}`;
}

/** Zero padding gives no terms, so it may spoil torch's number and not their sum. @param {number} total @param {Compared} compared */
const isUndecided = (total, { mark, expected }) =>
  mark === UNDECIDED || (mark === MATCH && total !== undefined && Number.isNaN(expected) && !Number.isNaN(total));

/** The three numbers, each computed apart from the others, and whether they agree. */
function numbers(/** @type {Scene} */ scene, /** @type {number} */ total, /** @type {Compared} */ compared) {
  const values = compared ? [total, compared.value, compared.expected] : [total];
  const digits = Math.max(...values.map((value) => digitsWide(fittedText(value, LONGEST_NUMBER))));
  const number = (/** @type {string} */ source, /** @type {string} */ label, /** @type {number} */ value) =>
    el(
      "span",
      { class: "ce-number", style: `--digits: ${digits}` },
      el("small", {}, label),
      el("b", { "data-source": source, "data-value": String(value) }, fittedText(value, LONGEST_NUMBER)),
    );
  const terms = number("terms", scene.labels[0], total);
  if (!compared) return terms;
  const { value, expected, mark } = compared,
    isGiven = mark !== undefined;
  const termsAgree =
    Object.is(total, expected) || total === expected || Math.abs(total - expected) <= Number(scene.limit);
  let verdict = scene.unjudged ? ["unjudged", "your code is not judged in this view"] : ["match", "✓ match"];
  if (scene.ruled) verdict = ["unjudged", scene.view === "terms" ? "a rule gives this result" : "stock: training gets the rule's result"];
  if (!isGiven) verdict = ["mismatch", `✗ ${scene.source} gave no result`];
  else if (mark === MISMATCH)
    verdict = ["mismatch", `✗ ${scene.source} is off by ${numberText(value - expected, 4)}`];
  else if (total === undefined || expected === undefined) verdict = ["waiting", "adding up the terms…"];
  else if (isUndecided(total, compared)) verdict = ["undecided", "undecided: see below"];
  else if (!termsAgree)
    verdict = ["mismatch", `✗ the terms are off by ${numberText(total - expected, 4)}`];
  return [
    terms,
    isGiven && number(scene.view === "terms" ? "kernel" : "route", scene.source, value),
    number("autograd", scene.labels[1], expected),
    el("span", { class: "ce-verdict", "data-verdict": verdict[0], "data-brief": BRIEF[verdict[0]], title: verdict[1] }, unbroken(verdict[1])),
  ];
}
