// Which cells light up for the cell in hand. A `Spot` is a cell in the planes in view.

import { counted, product, range } from "./dom.js";
import { NO_CELL } from "./panel.js";
import { Fold, Sum, cellAt, countOf, linesThrough } from "./sums.js";

export const MOST_TRACED = 100; // cells that are followed one by one from a rearranged copy

/** Areas by panel, for `Grid.light`. @extends {Map<Panel, Area[]>} */
export class Lights extends Map {
  isPartial = false;

  /** As many as are followed one by one. @type {<T>(cells: T[]) => T[]} */
  traced(cells) {
    this.isPartial ||= cells.length > MOST_TRACED;
    return cells.slice(0, MOST_TRACED);
  }

  add(/** @type {Panel} */ panel, /** @type {string} */ kind, /** @type {Area} */ area) {
    if (!this.has(panel)) this.set(panel, []);
    this.get(panel).push({ kind, ...area });
  }

  /** @param {string} kind @param {Spot} _ @param {Numbering} [number] */
  addCell(kind, { panel, at }, number) {
    this.add(panel, kind, { lines: at.map((line) => [line]), number });
  }
}

/** Where the spot's cell of its tensor stands in another panel.
 * @type {(other: Panel, spot: Spot, planes: Planes) => Position[]} */
function twinsIn(other, { panel, at }, planes) {
  if (other === panel) return [at];
  const id = panel.id(panel.lead(planes), at);
  return other.tensor === panel.tensor && id !== NO_CELL ? other.find(other.lead(planes), id) : [];
}

/** @param {Lights} lights @param {Panel[]} panels @param {Spot} spot @param {Planes} planes */
export function lightTwins(lights, panels, spot, planes) {
  for (const panel of panels.filter((other) => other !== spot.panel)) {
    for (const at of twinsIn(panel, spot, planes)) lights.addCell("twin", { panel, at });
  }
}

/** What is lit in a rearranged copy lights up in the tensor that it was made from too, and in the step that made it.
 * @param {Lights} lights @param {Panel[]} panels @param {Link[]} links @param {Planes} planes */
export function lightOrigins(lights, panels, links, planes) {
  const linked = links.flatMap((link) => link.operands);
  const origins = panels.filter((panel) => !panel.ids && !linked.includes(panel));
  for (const panel of linked.filter(({ ids }) => ids)) {
    const earlier = panels.find((other) => other.title === panel.title && !linked.includes(other));
    for (const area of (earlier && lights.get(panel)) ?? []) if (area.kind !== "twin") lights.add(earlier, area.kind, area);
    lightCopied(lights, panel, origins.filter(({ tensor }) => tensor === panel.tensor), planes);
  }
}

/** The terms that are lit in a copy, in the panels of the tensor itself.
 * @param {Lights} lights @param {Panel} copy @param {Panel[]} origins @param {Planes} planes */
function lightCopied(lights, copy, origins, planes) {
  for (const panel of origins) {
    for (const { kind, lines, number } of (lights.get(copy) ?? []).filter((area) => area.number)) {
      const places = range(0, countOf(lines)).filter((place) => number(place) !== undefined);
      const found = places.flatMap((place) => twinsIn(panel, { panel: copy, at: cellAt(lines, place) }, planes).map((at) => ({ at, place })));
      for (const { at, place } of lights.traced(found)) lights.addCell(kind, { panel, at }, () => number(place));
    }
  }
}

/** The sum that a link forms for a result's cell.
 * @param {Scene} scene @param {Link} link @param {Spot} spot @param {Planes} planes
 * @param {boolean} isFinal */
export function sumFor(scene, link, spot, planes, isFinal) {
  const cells = twinsIn(link.result, spot, planes),
    bias = isFinal ? link.bias : null;
  if (cells.length === 1) return new Sum(scene, link, planes, cells[0], bias);
  return new Fold(scene, link, planes, cells, bias);
}

/** @param {Lights} lights @param {Scene} scene @param {Sum} sum @param {number} term */
export function lightSum(lights, scene, sum, term) {
  for (const [place, part] of (sum instanceof Fold ? sum.parts(scene, lights.traced(sum.cells).length) : []).entries()) {
    part.operands.forEach((panel, k) => {
      const [area] = part.areas(k);
      lights.add(panel, "partner", {
        ...area,
        number: (at) => (area.number(at) === undefined ? undefined : place),
      });
    });
  }
  sum.operands.forEach((panel, k) => {
    if (sum.met[k]) lights.add(panel, "met", { lines: sum.met[k] });
    for (const area of sum.areas(k)) lights.add(panel, "lit", area);
  });
  if (sum.bias) lights.addCell("lit", sum.factors(sum.count - 1)[0], () => sum.count - 1);
  if (term !== null) for (const factor of sum.factors(term)) lights.addCell("current", factor);
}

/** Another route to the cell whose sum is `listed`. However it groups them, the same products get the same numbers.
 * @param {Lights} lights @param {Scene} scene @param {Sum} sum @param {Sum} listed */
export function lightOtherSum(lights, scene, sum, listed) {
  if (sum.constructor === listed.constructor && sum.perBlock === listed.perBlock) return lightSum(lights, scene, sum, null);
  // They differ only where padding is folded into the result, and there both rows have the same operands.
  const { operands } = sum instanceof Fold ? sum.folded : sum;
  operands.forEach((panel, k) => lights.add(panel, "lit", listed.areas(k)[0]));
}

/** Light the result's cells that an operand's cell reaches, and its partners. Returns how many, in words.
 * `final` is the result itself, where the link only gives a rearranged copy of it.
 * @param {Lights} lights @param {Scene} scene @param {Link} link @param {Spot} spot @param {Planes} planes @param {Panel} [final] */
export function lightReach(lights, scene, link, spot, planes, final) {
  const { result } = link;
  if (spot.panel === link.bias) {
    lights.add(final ?? result, "lit", { lines: (final ?? result).sizes.map((size) => range(0, size)) });
    return "It is added to every cell of its channel.";
  }
  const isRearranged = [...link.operands, result].some((panel) => panel.ids),
    ids = new Set();
  let count = 0,
    reached = 0,
    isWhole = true;
  link.operands.forEach((operand, own) => {
    const cells = twinsIn(operand, spot, planes);
    isWhole &&= cells.length <= MOST_TRACED;
    for (const cell of lights.traced(cells)) {
      const { lines } = linesThrough(link, own, cell),
        partner = link.operands[1 - own],
        first = count;
      /** @param {Panel} panel @param {Lines} its @param {number} place */
      const idAt = (panel, its, place) => panel.id(panel.lead(planes), cellAt(its, place));
      // A product with a filler, or one that belongs to no cell of the result, is no term.
      const terms = new Map();
      for (const place of isRearranged ? range(0, countOf(lines.at(-1))) : []) {
        const id = idAt(result, lines.at(-1), place);
        if (id === NO_CELL || idAt(partner, lines[1 - own], place) === NO_CELL) continue;
        terms.set(place, first + terms.size);
        ids.add(id);
      }
      const number = (/** @type {number} */ place) => (isRearranged ? terms.get(place) : first + place);
      lights.add(result, "lit", { lines: lines.at(-1), number });
      if (partner) lights.add(partner, "partner", { lines: lines[1 - own], number });
      count += isRearranged ? terms.size : countOf(lines.at(-1));
      reached += product(lines.at(-1).map((line, axis) => new Set(line.map((at) => result.source(axis, at))).size));
    }
  });
  if (final) lightCopied(lights, result, [final], planes);
  if (!isWhole || (scene.view === "duality" && (isRearranged || !link.operands.includes(spot.panel)))) return "";
  // The letter that the result has and the operand lacks: each of its values is another plane.
  const [ms, cs] = scene.groupSizes,
    others = link.axes && { x: ms, y: cs, w: scene.shapes.input[0] }[spot.panel.side];
  const more = others > 1 && link.operands.length > 1 && count ? ` in each of ${others} planes` : "";
  return `It reaches ${counted(isRearranged ? ids.size : reached, "cell")} of ${result.tensor}${more}.`;
}
