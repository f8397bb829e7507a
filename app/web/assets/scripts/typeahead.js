// A combobox that finds codes by title or prefix.

import { call } from "./api.js";
import { remember, label } from "./codebook.js";
import { announce, fill, h } from "./dom.js";
import { counted, shortCode, system } from "./format.js";

const PAUSE_MS = 120;
let made = 0;

function option(item, id) {
  const code = shortCode(item.code) && `${system(item.code)} ${shortCode(item.code)}`;
  const seen = item.count ? `recorded ${counted(item.count, "time")}` : "not in the records";
  const about = h("small", {}, [code, seen].filter(Boolean).join(" · "));
  return h("li", { id, role: "option" }, h("span", {}, item.label), about);
}

/** `query` narrows the search, and `pick` gets the chosen item. Text that is left unpicked stops its form. */
export function typeahead({ title, placeholder, query, pick }) {
  const id = `choices-${made++}`;
  const aria = { role: "combobox", "aria-autocomplete": "list", "aria-expanded": "false", "aria-controls": id };
  const input = h("input", { ...aria, placeholder, maxlength: 1000, spellcheck: "false" });
  const list = h("ul", { id, role: "listbox", "aria-label": `Choices for ${title}`, hidden: true });
  const note = h("p", { hidden: true });
  let items = [],
    active = 0,
    controller,
    searching = Promise.resolve();

  function activate(place) {
    active = (place + items.length) % items.length;
    [...list.children].forEach((row, index) => row.setAttribute("aria-selected", String(index === active)));
    input.setAttribute("aria-activedescendant", `${id}-${active}`);
    list.children[active].scrollIntoView({ block: "nearest" });
  }

  function show(found, text = "") {
    items = found;
    fill(
      list,
      found.map((item, place) => option(item, `${id}-${place}`)),
    );
    fill(note, text);
    [list.hidden, note.hidden] = [!found.length, !text];
    input.setAttribute("aria-expanded", String(found.length > 0));
    input.removeAttribute("aria-activedescendant");
    if (found.length) activate(0);
    if (text) announce(text);
  }

  function close() {
    controller?.abort();
    show([]);
  }

  function reset() {
    input.value = "";
    input.setCustomValidity("");
    close();
  }

  async function search(pause) {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    await new Promise((resolve) => setTimeout(resolve, pause));
    try {
      const found = (await call("codes", { query: { ...query, q: input.value, limit: 8 }, signal })).items;
      show(found, found.length ? "" : "Nothing matches. Try fewer words, or the start of a code.");
    } catch (error) {
      if (!signal.aborted) show([], error.message);
    }
  }

  function choose(item) {
    if (!item) return;
    remember(item);
    reset();
    announce(`Added ${label(item.code)}`);
    pick(item);
  }

  input.addEventListener("input", (event) => {
    event.stopPropagation(); // the patient has not changed yet
    input.setCustomValidity(input.value.trim() ? "Choose from the list, or clear this text." : "");
    searching = search(PAUSE_MS);
  });
  input.addEventListener("click", () => (searching = search(0)));
  input.addEventListener("focus", () => input.value && (searching = search(0)));
  input.addEventListener("blur", close);
  input.addEventListener("keydown", async (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (step) {
      event.preventDefault();
      if (items.length) activate(active + step);
      else searching = search(0);
    } else if (event.key === "Escape") {
      (items.length ? close : reset)();
    } else if (event.key === "Enter" && (items.length || input.value.trim())) {
      event.preventDefault();
      // A quick typist's Enter must not take a choice that was offered for fewer letters.
      const awaited = searching;
      await awaited;
      if (awaited === searching) choose(items[active]);
    }
  });
  list.addEventListener("mousedown", (event) => event.preventDefault()); // the input keeps the focus
  list.addEventListener("click", (event) => choose(items[[...list.children].indexOf(event.target.closest("li"))]));
  return { element: h("div.typeahead", {}, h("label", {}, title, input), list, note), input, reset };
}
