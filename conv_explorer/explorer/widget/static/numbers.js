// Writing numbers, as text.py does. A rounded number never looks like an integer.

/** Whether no digit was dropped. What float32 adds to a decimal, such as 0.1, doesn't count.
 * @param {string} written @param {number} value */
const isExact = (written, value) => !(Math.abs(Number(written) - value) > (Number.isInteger(value) ? 0 : Math.abs(value) * 2 ** -24));

/** A number to `digits` significant digits, or more where only zeros could stand for the rest.
 * One that the browser doesn't have is an ellipsis. */
export function numberText(/** @type {number} */ value, digits = 7) {
  if (value === undefined) return "…";
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "Inf");
  if (Number.isSafeInteger(value) && digits >= 7) return String(value);
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return rounded.toExponential();
  return Number.isInteger(rounded) ? value.toFixed(isExact(value.toFixed(0), value) ? 0 : 1) : String(rounded);
}

/** The sign between these numbers, written to `digits`, and their total.
 * @param {number[]} values @param {number} digits @param {number} total @param {number} totalDigits */
export const equalSign = (values, digits, total, totalDigits = 7) =>
  Number.isNaN(total) || Math.abs(total) === Infinity || (values.every((value) => isExact(numberText(value, digits), value)) && isExact(numberText(total, totalDigits), total)) ? "=" : "≈";

/** A number in at most so many letters: digits go, and its exponent stays. @param {number} value @param {number} letters */
export const fittedText = (value, letters) =>
  [7, 6, 5, 4, 3, 2, 1].map((digits) => numberText(value, digits)).find((text) => text.length <= letters);

/** In digits. A point or a minus is narrower than one, and NaN's letters are wider. @param {string} text */
export const digitsWide = (text) => text === "NaN" ? 4 : text.length - 0.4 * (text.match(/[.-]/g)?.length ?? 0);

/** Prose in which no line ends between a number and its exponent. @param {string} words */
export const unbroken = (words) => words.replace(/(\de-)(?=\d)/g, "$1\u2060");

/** A number that fits in a cell, with two digits or more. @param {number} value */
export function cellText(value) {
  if (value === undefined) return "";
  const size = Math.abs(value);
  if (!Number.isFinite(value) || size === 0 || (size >= 0.001 && size < 1e5)) return numberText(value, size < 1 ? 2 : 3);
  const written = value.toExponential(1).replace("+", "");
  return isExact(written, value) ? written.replace(".0", "") : written;
}

export const FACTOR_DIGITS = 4;
export const factorText = (/** @type {number} */ value) =>
  value < 0 ? `(${numberText(value, FACTOR_DIGITS)})` : numberText(value, FACTOR_DIGITS);
