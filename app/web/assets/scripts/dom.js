// Every element is built here, from nodes and text, so that no title, tag or id is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function furnish(element, classes, attributes, children) {
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== undefined && value !== null && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** `h("p.muted", {id: "x", onclick, "--width": 3}, ...children)`. Children that are false or empty are left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return furnish(document.createElement(tag), classes, attributes, children);
}

export function svg(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

export function button(selector, text, onclick, attributes = {}) {
  return h(`button${selector}`, { type: "button", onclick, ...attributes }, text);
}

export const heads = (...names) =>
  h(
    "thead",
    {},
    h(
      "tr",
      {},
      names.map((name) => h("th", { scope: "col" }, name)),
    ),
  );

export const option = (text, value = text, selected = false) => h("option", { value, selected }, text);

/** Tells the form around `element` that something in it has changed. */
export const changed = (element) => element.dispatchEvent(new Event("input", { bubbles: true }));

export function onSubmit(form, handle) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    handle(form.elements);
  });
}

/** Tells a screen reader of a change that took no focus. */
export function announce(text) {
  byId("announcer").textContent = text;
}
