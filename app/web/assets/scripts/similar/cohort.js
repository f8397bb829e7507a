// How the cohort were treated and how they did, beside all stored encounters.
// Outcomes are never split by treatment: that would be confounded, and read as an effect.

import { card, shortened } from "../card.js";
import { label } from "../codebook.js";
import { downloadButton } from "../csv.js";
import { h } from "../dom.js";
import { amount, bare, percent } from "../format.js";
import { doubtNote, doubtTag, rateLegend, rateRow, rateTable, scaleFor, tally } from "./rates.js";

const TREATMENTS = 7;
const INGREDIENTS = 3;

const events = ({ mean, n }) => (mean === null ? null : Math.round(mean * n));

function treatments({ medications, size }) {
  if (!medications.length) return h("p.muted", {}, "There is no treatment to show for these patients.");
  const row = (drug) => {
    const { code, share, interval, overall, ingredients = [], at_least: atLeast } = drug;
    const others = ingredients.length === 1 && ingredients[0].title === label(code) ? [] : ingredients;
    const named = others.slice(0, INGREDIENTS).map((it) => `${it.title ?? bare(it.code)}\u00a0(${it.count})`);
    const figures = { value: share, interval, mark: overall, atLeast, patients: tally(drug, size) };
    return rateRow("tr", [h("span", { title: code }, label(code)), h("small.notes", {}, named.join(", "))], figures);
  };
  const [body, more] = shortened(medications.map(row), TREATMENTS, "treatments");
  return [rateTable("Treatments", "0–100%", body), more];
}

function outcomes(all) {
  if (!all.length) return h("p.muted", {}, "There is no outcome to show for these patients.");
  const extent = ({ mean, overall, interval }) => [0, mean, overall, ...(interval ?? [])];
  const [rates, means] = ["rate", "mean"].map((wanted) => all.filter(({ kind }) => kind === wanted));
  const top = scaleFor(rates.flatMap(extent));
  const row = (outcome) => {
    const { name, kind, n, mean, interval, overall, informative, at_least: atLeast } = outcome;
    const own =
      kind === "rate"
        ? { max: top, patients: tally({ ...outcome, count: events(outcome) }, n) }
        : { min: Math.min(...extent(outcome)), max: Math.max(...extent(outcome)) * 1.15, patients: n };
    const notes = h("small.notes", {}, !informative && doubtTag(), kind === "mean" && " mean, on its own scale");
    const figures = { value: mean, interval, mark: overall, atLeast, ...own };
    return rateRow(
      informative ? "tr" : "tr.uninformative",
      [label(name), notes],
      figures,
      kind === "rate" ? percent : amount,
    );
  };
  return [
    rateTable("Outcomes", rates.length > 0 && `0–${percent(top)}`, h("tbody", {}, [...rates, ...means].map(row))),
    all.some(({ informative }) => !informative) && doubtNote(),
  ];
}

function csvRows({ medications, outcomes: all, size }) {
  const row = (kind, code, count, of, value, { interval, overall, at_least, informative }) => {
    const [low, high] = interval ?? [];
    return { kind, code, name: label(code), count, of, value, low, high, overall, at_least, informative };
  };
  const outcome = (it) => row(`outcome ${it.kind}`, it.name, it.kind === "rate" ? events(it) : null, it.n, it.mean, it);
  return [...medications.map((it) => row("treatment", it.code, it.count, size, it.share, it)), ...all.map(outcome)];
}

/** `withheld` is the server's reason not to show outcomes, if it gave one. */
export function cohortView(cohort, withheld, source) {
  const rows = () => csvRows(withheld ? { ...cohort, outcomes: [] } : cohort);
  return card(
    ".cohort",
    {
      title: "The cohort’s treatments and outcomes",
      action: downloadButton("the cohort", rows, source),
      about: rateLegend(),
    },
    treatments(cohort),
    withheld ? h("p.notice", {}, withheld) : outcomes(cohort.outcomes),
    h("p.muted.small", {}, "This describes what happened. It is no estimate of a treatment’s effect."),
  );
}
