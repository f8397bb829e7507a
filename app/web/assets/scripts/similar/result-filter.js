// The controls that say which values of a result pass the filter.

import { described, label } from "../codebook.js";
import { h } from "../dom.js";
import { unitSelect, wording, yesOrNo } from "../entry/result-fields.js";
import { unit as shownUnit, value } from "../format.js";

// An input of type "number" would drop an unfinished "0." that was typed ahead, so this is a text input.
const DECIMAL = { pattern: "-?(\\d+\\.?\\d*|\\.\\d+)", title: "A number, with a point for decimals", maxlength: 20 };

/** Two inputs as a range. It refuses a start that lies past its end, in the words of `complaint`. */
export function bounds(low, high, complaint) {
  const read = (input) => (input.type === "date" ? input.value : Number(input.value));
  const given = () => Object.entries({ min: low, max: high }).filter(([, input]) => input.value !== "");
  const check = () => high.setCustomValidity(given().length === 2 && read(low) > read(high) ? complaint : "");
  [low, high].forEach((input) => input.addEventListener("input", check));
  return {
    read: () => Object.fromEntries(given().map(([name, input]) => [name, read(input)])),
    clear() {
      low.value = high.value = "";
      check();
    },
  };
}

export function rangeInWords({ min, max }, show = String, until = "up to") {
  if (min !== undefined && min === max) return show(min);
  return [min !== undefined && `from ${show(min)}`, max !== undefined && `${until} ${show(max)}`]
    .filter(Boolean)
    .join(" ");
}

function numbers(name, { min, max, unit } = {}) {
  const input = (end, given) =>
    h("input.number", {
      ...DECIMAL,
      value: given,
      placeholder: end,
      "aria-label": `${label(name)} ${end}`,
    });
  const [low, high, units] = [input("from", min), input("to", max), unitSelect(name, unit)];
  const range = bounds(low, high, "This is below the start of the range.");
  const needOne = () => (low.required = high.value === "");
  high.addEventListener("input", needOne);
  needOne();
  return { controls: [low, high, units], read: () => ({ ...range.read(), unit: units.value || undefined }) };
}

function texts(name, [given] = []) {
  const field = wording(name, given);
  return { ...field, read: () => [field.read()] };
}

export function fieldFor(name, wanted) {
  return (typeof wanted === "boolean" ? yesOrNo : Array.isArray(wanted) ? texts : numbers)(name, wanted);
}

export const emptyField = (name) => ({ boolean: yesOrNo, text: texts })[described(name).form]?.(name) ?? numbers(name);

export function resultInWords(name, wanted) {
  const isRange = typeof wanted === "object" && !Array.isArray(wanted);
  if (isRange) return `${label(name)} ${rangeInWords(wanted)} ${shownUnit(wanted.unit ?? "")}`.trim();
  return `${label(name)}: ${[wanted].flat().map(value).join(" or ")}`;
}
