// A list of picked codes under its type-ahead.

import { label, titled } from "../codebook.js";
import { announce, button, changed, fill, h } from "../dom.js";
import { typeahead } from "./typeahead.js";

export function removeButton(code, remove) {
  const attributes = { "aria-label": `Remove ${label(code)}`, title: "Remove" };
  const click = () => {
    remove();
    announce(`Removed ${label(code)}`);
  };
  return button(".icon", "×", click, attributes);
}

/** With `hasPrincipal`, any code can be moved to the front. `ranked` says whether the order means anything. */
export function codeList({ hasPrincipal = false, ...search }) {
  let codes = [],
    ranked = true;
  const list = h("ul.picked");
  const without = (code) => codes.filter((other) => other !== code);
  const add = (code) => change([...new Set([...codes, code])]);
  const box = typeahead({ placeholder: "Add by name or code", ...search, pick: ({ code }) => add(code) });

  function change(next) {
    // The button that was pressed is about to be drawn again, and would lose the focus.
    if (list.contains(document.activeElement)) box.input.focus();
    codes = next;
    draw();
    changed(list);
  }

  function row(code, place) {
    const promote = () => {
      ranked = true;
      change([code, ...without(code)]);
    };
    const attributes = { "aria-label": `Make ${label(code)} the principal diagnosis`, title: "Make principal" };
    const principal = hasPrincipal && ranked && place === 0;
    return h(
      "li",
      {},
      h("span", {}, titled(code), principal && [" ", h("span.tag.accent", {}, "Principal")]),
      hasPrincipal && !principal && button(".icon", "↑", promote, attributes),
      removeButton(code, () => change(without(code))),
    );
  }

  const draw = () => fill(list, codes.map(row));
  return {
    element: h("div", {}, box.element, list),
    add,
    remove: (code) => change(without(code)),
    get: () => codes,
    ranked: () => ranked,
    set(given = [], inOrder = true) {
      [codes, ranked] = [given, inOrder];
      box.reset();
      draw();
    },
  };
}
