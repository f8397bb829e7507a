// How the nearest patients were treated and how they did, beside all stored encounters.
// Outcomes are never split by treatment: that would be confounded, and read as an effect.

import { bar } from "./bar.js";
import { label } from "./codebook.js";
import { button, fill, h, heads } from "./dom.js";
import { amount, counted, percent } from "./format.js";

const TREATMENTS = 7;
const FEW = 20;
const WITHHELD =
  "Outcomes are not shown while a drug filter is on. Who is given a drug depends on how ill they are, " +
  "so the figures would look like its effect without being one.";

function row(selector, name, figures, show) {
  const { value, interval, mark } = figures;
  const range = interval?.map((bound) => show(bound).replace("%", "")).join(interval[0] < 0 ? " to " : "–");
  return h(
    selector,
    {},
    h("th", { scope: "row" }, name),
    h("td.plot", {}, bar(figures)),
    h("td.figure", {}, h("strong", {}, show(value)), " ", h("small", {}, range)),
    h("td.overall", {}, show(mark)),
  );
}

function table(title, scale, body) {
  return h("table.rates", {}, heads(title, h("span.scale", {}, scale), "Cohort", "All"), body);
}

function treatments({ medications }) {
  if (!medications.length) return h("p.muted", {}, "No treatment was recorded for these patients.");
  const body = h("tbody");
  const line = ({ code, share, interval, overall }) =>
    row("tr", h("span", { title: code }, label(code)), { value: share, interval, mark: overall }, percent);
  let all = true;
  const toggle = () => {
    all = !all;
    fill(body, medications.slice(0, all ? undefined : TREATMENTS).map(line));
    fill(more, all ? "Show fewer" : `Show all ${medications.length} treatments`);
  };
  const more = button(".quiet", "", toggle);
  toggle();
  return [table("Treatments", "0–100%", body), medications.length > TREATMENTS && more];
}

function outcomes({ outcomes: all, size }) {
  if (!all.length) return h("p.muted", {}, "No outcome was recorded for these patients.");
  const extent = ({ mean, overall, interval }) => [0, mean, overall, ...(interval ?? [])];
  // Rates share one scale, which is cut to fit them: most outcomes are rare.
  const highest = Math.max(0, ...all.filter(({ kind }) => kind === "rate").flatMap(extent));
  const top = [0.1, 0.25, 0.5, 1].find((bound) => bound >= highest) ?? 1;
  const line = (outcome) => {
    const { name, kind, n, mean, interval, overall, informative } = outcome;
    const own = { min: Math.min(...extent(outcome)), max: Math.max(...extent(outcome)) * 1.15 };
    const figures = { value: mean, interval, mark: overall, ...(kind === "rate" ? { max: top } : own) };
    const notes = [kind === "mean" && "mean, on its own scale", n < size && `${n}\u00a0recorded`]
      .filter(Boolean)
      .join(", ");
    const title = [label(name), h("small.notes", {}, !informative && h("span.tag", {}, "Not informative"), " ", notes)];
    return row(informative ? "tr" : "tr.uninformative", title, figures, kind === "rate" ? percent : amount);
  };
  const sorted = [...all].sort((a, b) => (a.kind === "mean") - (b.kind === "mean"));
  const doubt = "Not informative: in testing, cohorts foretold this no better than the overall figure.";
  return [
    table("Outcomes", highest > 0 && `0–${percent(top)}`, h("tbody", {}, sorted.map(line))),
    all.some(({ informative }) => !informative) && h("p.muted.small", {}, doubt),
  ];
}

export function cohortView(cohort, byTreatment) {
  const key = (part, text) => h("span", {}, h("span.bar.key", {}, h(`i.${part}`)), text);
  const legend = [key("fill", "Cohort"), key("interval", "95% interval"), key("mark", "All stored encounters")];
  return h(
    "section.card.cohort",
    {},
    h("header", {}, h("h3", {}, `The cohort: ${counted(cohort.size, "nearest patient")}`), h("p.legend", {}, legend)),
    cohort.size < FEW && h("p.notice", {}, "This is a small cohort, so its figures are rough."),
    treatments(cohort),
    byTreatment ? h("p.notice", {}, WITHHELD) : outcomes(cohort),
    h("p.muted.small", {}, "This describes what happened. It is no estimate of a treatment’s effect."),
  );
}
