// The frame of one part of an answer, and the line that says where an answer came from.

import { button, fill, h } from "./dom.js";
import { moment } from "./format.js";

export function card(selector, { title, action, about }, ...content) {
  const header = h("header", {}, h("div.row", {}, h("h3", {}, title), action), about);
  return h(`section.card${selector}`, {}, header, content);
}

export const sourceOf = ({ model }) => ({ model, time: new Date().toISOString() });

export const sourceLine = ({ model, time }) => h("p.source.muted.small", {}, `Model ${model} · ${moment(time)}`);

/** A table's body with the first of `rows`, and a button that shows them all. On paper, a line says that there are more. */
export function shortened(rows, first, plural) {
  const body = h("tbody");
  let all = true;
  const toggle = () => {
    all = !all;
    fill(body, rows.slice(0, all ? undefined : first));
    cut.hidden = all;
    fill(more, all ? "Show fewer" : `Show all ${rows.length} ${plural}`);
  };
  const more = button(".quiet.more", "", toggle);
  const cut = h("p.cut.muted.small", {}, `These are the first ${first} of ${rows.length} ${plural}.`);
  toggle();
  return [body, rows.length > first && [more, cut]];
}
