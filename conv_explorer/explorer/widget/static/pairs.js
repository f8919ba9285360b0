// The colours and the numbers that tie a cell to its terms.

const MOST_STRIPES = 6;
export const MOST_NUMBERED = 99; // a longer number doesn't fit the corner of a cell

/** Neighbouring terms get hues far apart. Colour is never the only sign: terms are numbered too. */
export const pairHue = (/** @type {number} */ number) => Math.round((250 + number * 137.5) % 360);

/** A cell of several terms has a stripe for each, and two of their numbers along its top and its bottom.
 * Only what differs is written, since every write has the cell styled anew. @param {Cell} cell @param {Light} [light] */
export function showLight(cell, light) {
  const terms = [...(light?.terms ?? [])].toSorted((a, b) => a - b),
    numbers = terms.filter((term) => term < MOST_NUMBERED).map((term) => String(term + 1));
  if (numbers.length && terms.length > Math.min(numbers.length, 4)) numbers.splice(3, Infinity, "…");
  const kinds = [...(light?.kinds ?? []), terms.length > 1 && "shared", numbers.length > 2 && "two-lines"].filter(Boolean);
  const className = [cell.plainClass, ...kinds.map((kind) => `ce-${kind}`)].join(" "),
    pair = numbers.length > 2 ? `${numbers.slice(0, 2)}\n${numbers.slice(2)}` : String(numbers);
  if (cell.className !== className) cell.className = className;
  if (!pair) delete cell.dataset.pair;
  else if (cell.dataset.pair !== pair) cell.dataset.pair = pair;
  if (terms.length) cell.style.setProperty("--hue", String(pairHue(terms[0])));
  if (terms.length < 2) return;
  const stripes = terms.slice(0, MOST_STRIPES).map((term, at, { length }) => `oklch(0.72 0.14 ${pairHue(term)} / var(--strength)) 0 ${(100 * (at + 1)) / length}%`);
  cell.style.setProperty("--stripes", `linear-gradient(90deg, ${stripes.join()})`);
}
