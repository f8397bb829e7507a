// A table of the cohort's figures, each with its bar and its interval, beside the figure among all stored encounters.
// In a summary the server hides a figure that rests on few patients, and sends null.

import { bar } from "../bar.js";
import { h, heads } from "../dom.js";
import { outOf, percent, range } from "../format.js";

export const FEWEST = 11;
export const HIDDEN = `Fewer than ${FEWEST}`;

const figure = (value, show) => (typeof value === "number" ? show(value) : "–");

/** Such as "19 of 50". */
export function tally({ count, at_least: atLeast }, total) {
  if (count === null) return HIDDEN;
  return `${atLeast ? "At least " : ""}${total ? outOf(count, total) : count}`;
}

/** `figures` are a bar's, with `patients` for the count in words. */
export function rateRow(selector, name, figures, show = percent) {
  const { value, interval, mark, patients, atLeast } = figures;
  const spread = atLeast ? "or more" : interval && range(interval, show);
  return h(
    selector,
    {},
    h("th", { scope: "row" }, name),
    h("td.plot", {}, value !== null && bar(figures)),
    h("td.patients", {}, patients),
    h("td.figure", {}, h("strong", {}, figure(value, show)), " ", h("small", {}, spread)),
    h("td.overall", {}, figure(mark, show)),
  );
}

export function rateTable(title, scale, body) {
  return h("table.rates", {}, heads(title, h("span.scale", {}, scale), "Patients", "Cohort", "All"), body);
}

/** Beside a curve the same three things are a line, a band and a dashed line. */
export function rateLegend(ofCurve = false) {
  const key = (part, text) => h("span", {}, h("span.bar.key", {}, h(`i.${part}`)), text);
  return h(
    ofCurve ? "p.legend.of-curve" : "p.legend",
    {},
    key("fill", "Cohort"),
    key("interval", "95% interval"),
    key("mark", "All stored encounters"),
  );
}

/** The top of a scale that fits `shares`. Most outcomes are rare, and would not show on a scale up to 100%. */
export const scaleFor = (shares) => [0.1, 0.2, 0.4, 0.6].find((top) => shares.every((share) => share <= top)) ?? 1;

export const doubtTag = () => h("span.tag", {}, "Not informative");

export const doubtNote = () =>
  h("p.muted.small", {}, "Not informative: cohorts were not shown to predict this better than the overall figure.");
