// Who is in the cohort, beside this patient: their ages, and how many have each of this patient's facts.

import { bar } from "../bar.js";
import { card, shortened } from "../card.js";
import { label } from "../codebook.js";
import { downloadButton } from "../csv.js";
import { button, h, heads } from "../dom.js";
import { age, counted, dotted, level, range, unit as shownUnit, value } from "../format.js";
import * as filters from "./filters.js";
import { FEWEST, HIDDEN, tally } from "./rates.js";

const ROWS = 5;
const FAR_OUT = 1.5; // Tukey's fence, in interquartile ranges beyond a quartile

function people({ age: ages, sex = {} }, asked) {
  const inYears = (years) => String(Math.floor(years));
  const middle = ages?.quartiles?.[1] >= 2 && `, middle half ${range(ages.quartiles, inYears)}`;
  const own = asked.age !== undefined && ` (this patient: ${age(asked.age)})`;
  const years = typeof ages?.median === "number" && `Median age ${age(ages.median)}${middle || ""}${own || ""}`;
  const sexes = Object.entries(sex).filter(([, count]) => count);
  return dotted(years, sexes.map(([name, count]) => `${count} ${name}`).join(", "));
}

/** A button that leaves only the patients who have this fact. */
function requireCell(field, code, wanted, words = "") {
  if (filters.isRequired(field, code)) return h("td.require", {}, h("span.tag.accent", {}, "Required"));
  const text = `Require ${words}`.trim();
  const attributes = { "aria-label": `${text}: ${label(code)}` };
  return h(
    "td.require",
    {},
    button(".quiet", text, () => filters.require(field, code, wanted), attributes),
  );
}

/** A summary gives no count above all but 11 of the cohort. */
const among = (count, { size, summary }) => tally({ count, at_least: summary && count === size - FEWEST }, size);

function countRow(name, count, cohort, requirement) {
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, name),
    h("td.plot", {}, count !== null && bar({ value: count / cohort.size })),
    h(count === 0 ? "td.patients.nobody" : "td.patients", {}, among(count, cohort)),
    requirement,
  );
}

function diagnosisRow({ code, count, category_count: related }, cohort) {
  const wider = related > count && h("small.notes", {}, `${among(related, cohort)} have a diagnosis in its category`);
  return countRow([label(code), wider], count, cohort, requireCell("diagnoses", code));
}

function findingRow({ name, value: own, count }, cohort) {
  const wanted = typeof own === "boolean" ? own : [String(own)];
  return countRow(
    own === true ? label(name) : `${label(name)}: ${value(own)}`,
    count,
    cohort,
    requireCell("observations", name, wanted),
  );
}

/** Requires a value at or beyond this patient's, in the direction away from the cohort's median. */
function requireResult({ name, unit, median, value: own }) {
  const [bounds, sign] =
    own === median ? [{ min: own, max: own }, "="] : own < median ? [{ max: own }, "≤"] : [{ min: own }, "≥"];
  return requireCell("observations", name, { ...bounds, unit: unit ?? undefined }, `${sign}\u00a0${own}`);
}

function isOutlier({ value: own, n, quartiles }) {
  if (!quartiles || n < FEWEST) return false;
  const [low, high] = quartiles;
  return high > low && Math.max(low - own, own - high) > FAR_OUT * (high - low);
}

function resultRow(row, fact, size) {
  const { name, unit, n, median, quartiles } = row;
  const spread = median !== null && [
    h("strong", {}, level(median)),
    " ",
    h("small", {}, quartiles && range(quartiles, level)),
  ];
  const far = isOutlier(row) && h("small.notes", {}, `Far ${row.value > median ? "above" : "below"} the cohort`);
  const about = dotted(shownUnit(unit ?? ""), n > 0 && n < size && `recorded for ${n}`);
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, label(name), " ", h("small", {}, about)),
    h(far ? "td.own.nobody" : "td.own", {}, fact?.value ?? fact, far),
    h("td.theirs", {}, spread || (n === 0 ? "None recorded" : HIDDEN)),
    requireResult(row),
  );
}

/** The results in which this patient is furthest from the cohort come first, since they limit the comparison. */
function byDistance(results) {
  const distance = ({ value: own, median, quartiles }) =>
    quartiles ? Math.abs(own - median) / (quartiles[1] - quartiles[0] || Math.abs(median) || 1) || 0 : 0;
  return results.toSorted((a, b) => distance(b) - distance(a));
}

function table(titles, rows, plural) {
  const [body, more] = shortened(rows, ROWS, plural);
  return rows.length > 0 && [h("table.rates", {}, heads(...titles, h("span.unseen", {}, "Filter")), body), more];
}

function csvRows({ age: ages, sex = {}, diagnoses, observations, findings }, size) {
  const spread = ({ median, quartiles }) => ({
    median,
    lower_quartile: quartiles?.[0],
    upper_quartile: quartiles?.[1],
  });
  const row = (kind, code, count, of, rest) => ({ kind, code, name: label(code), count, of, ...rest });
  return [
    ...diagnoses.map(({ code, count, category_count }) => row("diagnosis", code, count, size, { category_count })),
    ...observations.map((it) => row("result", it.name, it.n, size, { own: it.value, unit: it.unit, ...spread(it) })),
    ...findings.map((it) => row("finding", it.name, it.count, size, { own: it.value })),
    ...Object.entries(sex).map(([name, count]) => row("sex", name, count, size)),
    ...(ages ? [row("age", "age", null, size, { unit: "years", ...spread(ages) })] : []),
  ];
}

export function makeupView({ cohort: { makeup, size }, summary }, asked, source) {
  const { diagnoses, findings, observations } = makeup;
  const results = new Map(Object.entries(asked.observations));
  const counts = (title, rows, draw) =>
    table(
      [`This patient’s ${title}`, h("span.scale", {}, "0–100%"), "Patients"],
      rows.map((row) => draw(row, { size, summary })),
      title,
    );
  return card(
    ".makeup",
    {
      title: `The cohort: ${counted(size, "comparable patient")}`,
      action: downloadButton("who is in the cohort", () => csvRows(makeup, size), source),
      about: h("p.muted", {}, people(makeup, asked)),
    },
    counts("diagnoses", diagnoses, diagnosisRow),
    table(
      ["Results", "This patient", "Median, middle half"],
      byDistance(observations).map((row) => resultRow(row, results.get(row.name), size)),
      "results",
    ),
    counts(
      "findings",
      findings.toSorted((a, b) => a.count - b.count),
      findingRow,
    ),
  );
}
