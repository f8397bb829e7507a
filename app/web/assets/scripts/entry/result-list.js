// A list of results under its type-ahead: each is picked by name, and then given a value.

import { described, label } from "../codebook.js";
import { changed, fill, h } from "../dom.js";
import { removeButton } from "./code-list.js";
import { typeahead } from "./typeahead.js";

/** The shortest choice that begins with `text`, so that "II" is not taken for "III". */
function choiceFor(select, text) {
  const values = [...select.options].map(({ value }) => value).sort((a, b) => a.length - b.length);
  return values.find((value) => value.toLowerCase().startsWith(text.toLowerCase())) ?? "";
}

/** `emptyField(name)` and `fieldFor(name, value)` make a row's controls. */
export function resultList({ title, emptyField, fieldFor }) {
  const rows = new Map();
  const list = h("ul.results");
  const box = typeahead({ title, placeholder: "Add a result or finding", query: { field: "observations" }, pick });

  function remove(name) {
    const { element } = rows.get(name);
    if (element.contains(document.activeElement)) box.input.focus();
    element.remove();
    rows.delete(name);
    changed(list);
  }

  function row(name, field) {
    const unknown = described(name).count === 0 && h("small", {}, "No stored record has this result");
    const close = removeButton(name, () => remove(name));
    const element = h("li", {}, h("span", {}, label(name), unknown), field.controls, close);
    rows.get(name)?.element.remove();
    rows.set(name, { ...field, element });
    return element;
  }

  /** The cursor goes to the value. What a quick typist has already typed for it goes there too. */
  function pick({ code, form }) {
    if (!rows.has(code)) list.prepend(row(code, emptyField(code)));
    const [control] = rows.get(code).controls;
    const { text, ended } = form === "boolean" ? { ended: true } : box.typedAhead();
    if (text) control.value = control.options ? choiceFor(control, text) : text;
    changed(text ? control : list);
    if (!ended && document.activeElement === box.input) control.focus();
  }

  list.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.target.matches("button")) return;
    event.preventDefault();
    if (event.target.reportValidity()) box.input.focus();
  });

  return {
    element: h("div", {}, box.element, list),
    add: (name, value) => list.prepend(row(name, fieldFor(name, value))),
    remove,
    get: () => Object.fromEntries([...rows].map(([name, field]) => [name, field.read()])),
    set(values = {}) {
      rows.clear();
      box.reset();
      fill(
        list,
        Object.entries(values).map(([name, value]) => row(name, fieldFor(name, value))),
      );
    },
  };
}
