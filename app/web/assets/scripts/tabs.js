// Controls that show one part of the page and hide another: a tab list, and a button that opens a panel.

import { byId } from "./dom.js";

const panelOf = (control) => byId(control.getAttribute("aria-controls"));

/** Tabs may share a panel, whose `aria-labelledby` then says which is chosen. Gives the function that chooses one. */
export function tabs(list) {
  const all = [...list.children];

  function select(chosen) {
    for (const tab of all) {
      tab.setAttribute("aria-selected", String(tab === chosen));
      tab.tabIndex = tab === chosen ? 0 : -1;
      panelOf(tab).classList.toggle("chosen", panelOf(tab) === panelOf(chosen));
    }
    panelOf(chosen).setAttribute("aria-labelledby", chosen.id);
  }

  all.forEach((tab, place) => {
    tab.addEventListener("click", () => select(tab));
    tab.addEventListener("keydown", (event) => {
      const next = { ArrowRight: (place + 1) % all.length, ArrowLeft: place - 1, Home: 0, End: -1 }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      select(all.at(next));
      all.at(next).focus();
    });
  });
  select(all[0]);
  return select;
}

export function disclose(control, open) {
  control.setAttribute("aria-expanded", String(open));
  panelOf(control).hidden = !open;
}

export function disclosure(control) {
  control.addEventListener("click", () => disclose(control, panelOf(control).hidden));
}
