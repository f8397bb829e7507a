// The patient's results: picked by name, and then typed with their unit.

import { changed, removeButton } from "./code-list.js";
import { label } from "./codebook.js";
import { fill, h } from "./dom.js";
import { unit as shownUnit } from "./format.js";
import { typeahead } from "./typeahead.js";

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d\d?)?$/i;
const isNumber = (text) => NUMBER.test(text);
const isMeasurement = (text) => isNumber(text.replace(/^[<>]=?\s*/, ""));

function yesOrNo(name, given) {
  const choices = [h("option", {}, "Yes"), h("option", { selected: given === false }, "No")];
  const select = h("select", { "aria-label": label(name) }, choices);
  return { controls: [select], read: () => select.value === "Yes" };
}

function typed(name, given, unit, numeric) {
  const attributes = { "aria-label": label(name), value: given, required: given !== "", maxlength: 1000 };
  const value = h(numeric ? "input.number" : "input", attributes);
  const units = h("input.unit", { "aria-label": `Unit of ${label(name)}`, value: shownUnit(unit), maxlength: 100 });
  value.addEventListener("input", () => {
    const wrong = numeric && !isMeasurement(value.value.trim());
    value.setCustomValidity(wrong ? "Type a number, with a point for decimals, such as 1.4 or <0.01." : "");
  });
  function read() {
    const text = value.value.trim();
    const amount = numeric && isNumber(text) ? Number(text) : text;
    const named = units.value === units.defaultValue ? unit : units.value.trim();
    return named ? { value: amount, unit: named } : amount;
  }
  // With no unit among the records, a typed one could not be converted.
  return { controls: unit ? [value, units] : [value], read };
}

export function resultList() {
  const rows = new Map();
  const list = h("ul.results");
  const search = { title: "Results", placeholder: "Add a result or finding", query: { field: "observations" } };
  const box = typeahead({ ...search, pick });

  function add(name, field) {
    const remove = () => {
      rows.delete(name);
      element.remove();
      changed(list);
      box.input.focus();
    };
    const element = h("li", {}, h("span", {}, label(name)), field.controls, removeButton(name, remove));
    rows.set(name, field);
    return element;
  }

  function pick({ code, form = "number", units = [] }) {
    if (!rows.has(code)) {
      const field = form === "boolean" ? yesOrNo(code) : typed(code, null, units[0] ?? "", form === "number");
      list.prepend(add(code, field));
      changed(list);
    }
    rows.get(code).controls[0].focus();
  }

  function stored([name, fact]) {
    const { value, unit = "" } = typeof fact === "object" ? fact : { value: fact };
    const form = typeof value;
    return add(name, form === "boolean" ? yesOrNo(name, value) : typed(name, value, unit, form === "number"));
  }

  return {
    element: h("div", {}, box.element, list),
    get: () => Object.fromEntries([...rows].map(([name, field]) => [name, field.read()])),
    set(observations = {}) {
      rows.clear();
      box.reset();
      fill(list, Object.entries(observations).map(stored));
    },
  };
}
