// Who is in the cohort, beside this patient: their ages, and how many have each of this patient's facts.

import { bar } from "../bar.js";
import { card, shortened } from "../card.js";
import { brief, category, label } from "../codebook.js";
import { downloadButton } from "../csv.js";
import { button, h, heads } from "../dom.js";
import { age, amount, counted, dotted, range, unit as shownUnit, value } from "../format.js";
import * as filters from "./filters.js";
import { HIDDEN, tally } from "./rates.js";

const ROWS = 5;

function people({ age: ages, sex = {} }, asked) {
  const middle = ages?.quartiles && `, middle half ${range(ages.quartiles, (years) => String(Math.floor(years)))}`;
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

function diagnosisRow(row, size) {
  const { code, count, category_count: related } = row;
  const wider = related > count && h("small.notes", {}, `${related} with any ${brief(category(code))}`);
  return h(
    "tr",
    {},
    h("th", { scope: "row", title: label(code) }, brief(code), wider),
    h("td.plot", {}, count !== null && bar({ value: count / size })),
    h(count === 0 ? "td.patients.nobody" : "td.patients", {}, tally(row, size)),
    requireCell("diagnoses", code),
  );
}

/** To require a number is to require one at least as far out, on the side of the median where this patient's lies. */
function requireResult({ name, median, value: converted }, fact) {
  const { value: own, unit } = typeof fact === "object" ? fact : { value: fact };
  if (typeof own !== "number") return median ? h("td") : requireCell("observations", name, own === !!own ? own : [own]);
  const [bound, sign] = (converted ?? own) < median ? ["max", "≤"] : ["min", "≥"];
  return requireCell("observations", name, { [bound]: own, unit }, `${sign}\u00a0${own}`);
}

function resultRow(row, fact, size) {
  const { name, unit, n, median, quartiles } = row;
  const spread = h("small", {}, quartiles && range(quartiles));
  const theirs =
    "count" in row
      ? `${tally(row, size)} the same`
      : typeof median === "number"
        ? [h("strong", {}, amount(median)), ` ${shownUnit(unit ?? "")} `, spread]
        : n === 0
          ? "None recorded"
          : HIDDEN;
  const recorded =
    !("count" in row) && n > 0 && n < size && h("small.notes", {}, `recorded for ${tally({ count: n }, size)}`);
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, label(name), recorded),
    h("td.own", {}, fact !== undefined && value(fact)),
    h("td.theirs", {}, theirs),
    fact === undefined ? h("td") : requireResult(row, fact),
  );
}

function table(titles, rows, plural) {
  const [body, more] = shortened(rows, ROWS, plural);
  return rows.length > 0 && [h("table.rates", {}, heads(...titles, h("span.unseen", {}, "Filter")), body), more];
}

function csvRows({ age: ages, sex = {}, diagnoses, observations }, size) {
  const spread = ({ median, quartiles }) => ({
    median,
    lower_quartile: quartiles?.[0],
    upper_quartile: quartiles?.[1],
  });
  const row = (kind, code, count, of, rest) => ({ kind, code, name: label(code), count, of, ...rest });
  return [
    ...diagnoses.map(({ code, count, category_count }) => row("diagnosis", code, count, size, { category_count })),
    ...observations.map((it) => row("result", it.name, it.count, it.n, { unit: it.unit, ...spread(it) })),
    ...Object.entries(sex).map(([name, count]) => row("sex", name, count, size)),
    ...(ages ? [row("age", "age", null, size, { unit: "years", ...spread(ages) })] : []),
  ];
}

export function makeupView({ makeup, size }, asked, source) {
  const results = new Map(Object.entries(asked.observations));
  return card(
    ".makeup",
    {
      title: `The cohort: ${counted(size, "comparable patient")}`,
      action: downloadButton("who is in the cohort", () => csvRows(makeup, size), source),
      about: h("p.muted", {}, people(makeup, asked)),
    },
    table(
      ["This patient’s diagnoses", h("span.scale", {}, "0–100%"), "Patients"],
      makeup.diagnoses.map((row) => diagnosisRow(row, size)),
      "diagnoses",
    ),
    table(
      ["Results", "This patient", "Cohort: median, middle half"],
      makeup.observations.map((row) => resultRow(row, results.get(row.name), size)),
      "results",
    ),
  );
}
