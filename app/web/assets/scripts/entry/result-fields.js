// The controls in which one result is typed or chosen. Each field has `controls`, and `read` gives its value.

import { described, label } from "../codebook.js";
import { h, option } from "../dom.js";
import { unit as shownUnit } from "../format.js";

const MANY_VALUES = 30;
// A number, which may be a limit such as <0.01, and then perhaps a unit such as µmol/L, % or 10*9/L.
const MEASUREMENT =
  /^([<>]=?)?\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?)(?:\s*(\/?[\p{L}%°[].*)|\s+(10[*^³⁶⁹].*))?$/iu;

/** The units of the records, and `chosen`. It is hidden while there is none. */
export function unitSelect(name, chosen) {
  const units = [...new Set([...(described(name).units ?? []), chosen])].filter((unit) => unit !== undefined);
  const options = units.map((unit) => option(shownUnit(unit) || "no unit", unit, unit === chosen));
  return h("select.unit", { "aria-label": `Unit of ${label(name)}`, hidden: !units.some(Boolean) }, options);
}

export function yesOrNo(name, given) {
  const select = h("select", { "aria-label": label(name) }, option("Yes"), option("No", "No", given === false));
  return { controls: [select], read: () => select.value === "Yes" };
}

/** A choice among the texts that the records have, or else a box to type in. */
export function wording(name, given) {
  const { values = [] } = described(name);
  const attributes = { "aria-label": label(name), required: given !== "" };
  const choices = [...new Set([given ?? "", ...values])].map((text) => option(text || "Choose", text));
  const id = `values-${name}`;
  const controls =
    values.length > 0 && values.length <= MANY_VALUES
      ? [h("select", attributes, choices)]
      : [
          h("input", { ...attributes, value: given, maxlength: 1000, list: id }),
          h("datalist", { id }, choices.slice(1)),
        ];
  return { controls, read: () => controls[0].value.trim() };
}

/** A unit that is typed after the number moves to the unit's own control. */
function measurement(name, given, unit) {
  const attributes = { "aria-label": label(name), value: given, required: true, maxlength: 100, enterkeyhint: "next" };
  const [input, units] = [h("input.number", attributes), unitSelect(name, unit)];
  const parsed = () => MEASUREMENT.exec(input.value.trim());

  function moveUnit() {
    const [, limit = "", number, ...after] = parsed() ?? [];
    const typed = after.find(Boolean)?.replace("μ", "µ");
    if (!typed) return;
    const same = [...units.options].find(({ text, value }) => [text, value].includes(typed));
    (same ?? units.appendChild(option(typed))).selected = true;
    units.hidden = false;
    input.value = limit + number;
  }

  function read() {
    const [, limit, number, ...after] = parsed() ?? [];
    const amount = limit ? limit + number : Number(number);
    const named = after.find(Boolean) ?? units.value;
    return named ? { value: amount, unit: named } : amount;
  }

  input.addEventListener("input", () => {
    input.setCustomValidity(
      parsed() ? "" : "Type a number, with a point for decimals, such as 1.4, <0.01 or 168 µmol/L.",
    );
  });
  input.addEventListener("blur", moveUnit);
  return { controls: [input, units], read };
}

/** The field for a value that came with a record. A text with a unit, such as "<0.01" ng/mL, is still a measurement. */
export function fieldFor(name, fact) {
  const { value, unit = "" } = typeof fact === "object" ? fact : { value: fact };
  if (typeof value === "boolean") return yesOrNo(name, value);
  if (typeof value === "number" || (unit && MEASUREMENT.test(value))) return measurement(name, value, unit);
  const field = wording(name, value);
  return unit ? { ...field, read: () => ({ value: field.read(), unit }) } : field;
}

/** The empty field for a result that has just been picked. */
export function emptyField(name) {
  const { form } = described(name);
  return form === "boolean" ? yesOrNo(name) : form === "text" ? wording(name) : measurement(name);
}
