// A list of picked codes under its type-ahead.

import { label, titled } from "./codebook.js";
import { announce, button, fill, h } from "./dom.js";
import { typeahead } from "./typeahead.js";

export const changed = (element) => element.dispatchEvent(new Event("input", { bubbles: true }));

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
  const box = typeahead({ ...search, pick: ({ code }) => change([...new Set([...codes, code])]) });

  function change(next) {
    codes = next;
    draw();
    changed(list);
    box.input.focus();
  }

  function row(code, place) {
    const others = () => codes.filter((other) => other !== code);
    const promote = () => {
      ranked = true;
      change([code, ...others()]);
    };
    const attributes = { "aria-label": `Make ${label(code)} the principal diagnosis`, title: "Make principal" };
    const principal = hasPrincipal && ranked && place === 0;
    return h(
      "li",
      {},
      h("span", {}, titled(code), principal && [" ", h("span.tag.accent", {}, "Principal")]),
      hasPrincipal && !principal && button(".icon", "↑", promote, attributes),
      removeButton(code, () => change(others())),
    );
  }

  const draw = () => fill(list, codes.map(row));
  return {
    element: h("div", {}, box.element, list),
    get: () => codes,
    ranked: () => ranked,
    set(given = [], inOrder = true) {
      [codes, ranked] = [given, inOrder];
      box.reset();
      draw();
    },
  };
}
