// A combobox that finds codes by title or prefix.

import { call } from "../api.js";
import { label, remember } from "../codebook.js";
import { announce, fill, h } from "../dom.js";
import { counted, dotted, shortCode, system } from "../format.js";

const PAUSE_MS = 120;
const lookups = new Set();
let made = 0;

/** Resolves when every text that was entered in any combobox has been looked up. */
export const settled = () => Promise.all(lookups);

function choice(item, id) {
  const code = shortCode(item.code) && `${system(item.code)} ${shortCode(item.code)}`;
  const seen = item.count === 0 ? "not in the records" : item.count && `recorded ${counted(item.count, "time")}`;
  return h("li", { id, role: "option" }, h("span", {}, label(item.code)), h("small", {}, dotted(code, seen)));
}

/**
 * `query` narrows the search, and `pick` gets the chosen item. Text that is left unpicked stops its form.
 * Enter takes the best match even before the choices have come, so nobody has to wait between two entries.
 */
export function typeahead({ title, placeholder, query, pick }) {
  const id = `choices-${made++}`;
  const aria = { role: "combobox", "aria-autocomplete": "list", "aria-expanded": "false", "aria-controls": id };
  const input = h("input", { ...aria, placeholder, maxlength: 1000, spellcheck: "false", autocapitalize: "off" });
  const list = h("ul", { id, role: "listbox", "aria-label": `Choices for ${title}`, hidden: true });
  const note = h("p", { hidden: true });
  const missed = h("div.error", { role: "alert" });
  let items = [];
  let active = 0;
  let offeredFor; // the text that `items` were found for
  let entered = []; // texts that were entered before their choices came, oldest first
  let searching, entering; // the AbortControllers of the two kinds of look-up

  async function find(text, signal) {
    const { items: found } = await call("codes", { query: { ...query, q: text, limit: 8 }, signal });
    found.forEach(remember);
    return found;
  }

  function activate(place) {
    active = (place + items.length) % items.length;
    [...list.children].forEach((row, index) => row.setAttribute("aria-selected", String(index === active)));
    input.setAttribute("aria-activedescendant", `${id}-${active}`);
    list.children[active].scrollIntoView({ block: "nearest" });
  }

  function show(found, text = "") {
    [items, offeredFor] = [found, input.value];
    fill(
      list,
      found.map((item, place) => choice(item, `${id}-${place}`)),
    );
    fill(note, text);
    [list.hidden, note.hidden] = [!found.length, !text];
    input.setAttribute("aria-expanded", String(found.length > 0));
    input.removeAttribute("aria-activedescendant");
    if (found.length) activate(0);
    if (text) announce(text);
  }

  function close() {
    searching?.abort();
    show([]);
  }

  function takeText() {
    const text = input.value;
    input.value = "";
    input.setCustomValidity("");
    close();
    return text;
  }

  function reset() {
    entering?.abort();
    [entering, entered] = [undefined, []];
    fill(missed);
    takeText();
  }

  async function search(pause) {
    searching?.abort();
    const { signal } = (searching = new AbortController());
    await new Promise((resolve) => setTimeout(resolve, pause));
    try {
      const found = await find(input.value, signal);
      show(found, found.length ? "" : "Nothing matches. Try fewer words, or the start of a code.");
    } catch (error) {
      if (!signal.aborted) show([], error.message);
    }
  }

  function choose(item) {
    announce(`Added ${label(item.code)}`);
    pick(item);
  }

  async function pickEntered() {
    const { signal } = (entering = new AbortController());
    while (entered.length) {
      const text = entered.shift();
      const found = await find(text, signal).catch((error) => error);
      if (signal.aborted) return;
      if (found[0]) choose(found[0]);
      else missed.append(h("p", {}, `“${text}” was not added. ${found.message ?? "Nothing matches it"}.`));
    }
    entering = undefined;
  }

  /** Picks `item`, or else the text's best match. Picks stay in order, since the first diagnosis is the principal. */
  function enter(item) {
    const text = takeText().trim();
    if (!entering) fill(missed);
    if (item && !entering) return choose(item);
    entered.push(item?.code ?? text);
    if (entering) return;
    const lookup = pickEntered().finally(() => lookups.delete(lookup));
    lookups.add(lookup);
  }

  input.addEventListener("input", (event) => {
    event.stopPropagation(); // the patient has not changed yet
    input.setCustomValidity(input.value.trim() ? "Choose from the list, or clear this text." : "");
    search(PAUSE_MS);
  });
  input.addEventListener("click", () => search(0));
  input.addEventListener("focus", () => input.value && search(0));
  input.addEventListener("blur", close);
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (step) {
      event.preventDefault();
      if (items.length) activate(active + step);
      else search(0);
    } else if (event.key === "Escape") {
      (items.length ? close : reset)();
    } else if (event.key === "Enter") {
      const offered = offeredFor === input.value ? items[active] : undefined;
      if (!offered && !input.value.trim()) return;
      event.preventDefault();
      enter(offered);
    }
  });
  list.addEventListener("mousedown", (event) => event.preventDefault()); // the input keeps the focus
  list.addEventListener("click", ({ target }) => {
    const item = items[[...list.children].indexOf(target.closest("li"))];
    if (item) enter(item);
  });

  return {
    element: h("div", {}, h("div.typeahead", {}, h("label", {}, title, input), list, note), missed),
    input,
    reset,
    /** Removes and returns the text that was typed during a look-up, and says whether Enter ended it. */
    typedAhead: () => (entered.length ? { text: entered.shift(), ended: true } : { text: takeText(), ended: false }),
  };
}
