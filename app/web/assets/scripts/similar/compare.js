// This patient beside a similar one: what is shared, and what differs.

import { bar } from "../bar.js";
import { label, result, titled } from "../codebook.js";
import { byId, fill, h, heads } from "../dom.js";
import { age, capital, day, percent, value } from "../format.js";
import { partners } from "../record.js";
import { present } from "../states.js";
import { timeline } from "./timeline.js";
import { PARTS } from "./weights.js";

const SIGNS = { same: ["=", "Same"], alike: ["≈", "Alike"], differs: ["", "Differs"] };
const ORDER = Object.keys(SIGNS);
const dialog = byId("compare");
const encounters = h("div");
let step;

function row({ name, ours, theirs, match }) {
  const [sign, word] = SIGNS[match];
  const cell = (content) => h("td", {}, content ?? h("span.muted", { title: "Not recorded" }, "–"));
  const verdict = h("td.sign", {}, h("span", { "aria-hidden": "true" }, sign), h("span.unseen", {}, word));
  return h(`tr.${match}`, {}, h("th", { scope: "row" }, name), cell(ours), verdict, cell(theirs));
}

const sharedFirst = (rows) => rows.sort((a, b) => ORDER.indexOf(a.match) - ORDER.indexOf(b.match));

function section(title, rows, order = sharedFirst) {
  const head = h("tr", {}, h("th.section", { scope: "rowgroup", colspan: 4 }, title));
  return rows.length > 0 && h("tbody", {}, head, order(rows).map(row));
}

/** The same code is one row. So are two codes of one category, which each side then names. */
function codeRows(field, a, b) {
  const [ours, theirs] = [a[field] ?? [], new Set(b[field])];
  const listed = (encounter, code) =>
    field === "diagnoses" && encounter.diagnoses_ranked !== false && encounter[field][0] === code ? "Principal" : "Yes";
  const named = (encounter, code) => [titled(code), listed(encounter, code) !== "Yes" && " (principal)"];
  const paired = field === "diagnoses" && partners(ours, b[field]);
  const rows = ours.map((code) => {
    const own = { name: titled(code), ours: listed(a, code) };
    if (theirs.delete(code)) return { ...own, theirs: listed(b, code), match: "same" };
    const other = paired && paired.get(code);
    return theirs.delete(other) ? { ...own, theirs: named(b, other), match: "alike" } : { ...own, match: "differs" };
  });
  return [...rows, ...[...theirs].map((code) => ({ name: titled(code), theirs: listed(b, code), match: "differs" }))];
}

function valueRows(field, a, b, name, alike = new Set()) {
  const shown = (key, fact) => (field === "observations" ? result(key, fact) : value(fact));
  const [ours, theirs] = [a, b].map((encounter) => new Map(Object.entries(encounter[field] ?? {})));
  return [...new Set([...ours.keys(), ...theirs.keys()])].map((key) => {
    const [left, right] = [ours, theirs].map((side) => (side.has(key) ? shown(key, side.get(key)) : undefined));
    const match = left === right ? "same" : alike.has(key) ? "alike" : "differs";
    return { name: name(key), ours: left, theirs: right, match };
  });
}

function basics({ age: years, sex, start, tags }) {
  const facts = { Age: years === undefined ? "" : age(years), Sex: capital(sex ?? ""), Date: start ? day(start) : "" };
  return { tags, facts: Object.fromEntries(Object.entries(facts).filter(([, text]) => text)) };
}

function tables(asked, { encounter, shared, patient_id: id }) {
  const [ours, theirs] = [basics(asked), basics(encounter)];
  const table = (title, ...sections) =>
    h("table.sides", {}, heads(title, "This patient", h("span.unseen", {}, "Match"), `Patient ${id}`), sections);
  return [
    table(
      "How they presented",
      section("Person", valueRows("facts", ours, theirs, String), Array.from),
      section("Diagnoses", codeRows("diagnoses", asked, encounter)),
      section("Results", valueRows("observations", asked, encounter, label, new Set(shared.map(({ code }) => code)))),
      section("Procedures", codeRows("procedures", asked, encounter)),
    ),
    table(
      "What happened",
      section("Outcomes", valueRows("outcomes", asked, encounter, label)),
      section("Treatments", codeRows("medications", asked, encounter)),
      section("Tags", valueRows("tags", ours, theirs, String)),
    ),
  ];
}

/** The similarity is the sum of the last column. */
function score({ parts, similarity }, weights) {
  const line = (name, ...cells) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, name),
      cells.map((cell) => h("td", {}, cell)),
    );
  const part = ([name, own]) =>
    line(
      PARTS[name] ?? name,
      bar({ value: own }),
      own.toFixed(2),
      percent(weights[name]),
      (own * weights[name]).toFixed(2),
    );
  const total = line("Similarity", "", "", "", similarity.toFixed(2));
  const head = heads("Parts of the score", h("span.scale", {}, "0–1"), "Score", "Weight", "Adds");
  return h("table.score-parts", {}, head, h("tbody", {}, Object.entries(parts).map(part)), h("tfoot", {}, total));
}

/** `order` is that of the list on the page, through which Previous and Next step. */
export function compare(patient, answer, order, neighbor) {
  const rank = answer.neighbors.indexOf(neighbor) + 1;
  const about = `similarity ${neighbor.similarity.toFixed(2)} · encounter ${neighbor.encounter_id}`;
  const apart = !neighbor.comparable && [h("span.tag.bad", {}, "Not comparable"), " "];
  fill(byId("compare-title"), `Similar patient ${rank} of ${order.length} `, apart, h("small.muted", {}, about));
  const [presented, happened] = tables(patient.encounter, neighbor);
  const parts = neighbor.parts && score(neighbor, answer.weights);
  fill(byId("compare-table"), h("div", {}, presented), h("div", {}, parts, encounters, happened));
  present(encounters, (signal) => timeline(patient, neighbor, signal));
  step = (by) => compare(patient, answer, order, order.at((order.indexOf(neighbor) + by) % order.length));
  if (dialog.open) return;
  dialog.showModal();
  byId("compare-next").focus();
}

byId("compare-previous").addEventListener("click", () => step(-1));
byId("compare-next").addEventListener("click", () => step(1));
byId("compare-close").addEventListener("click", () => dialog.close());
dialog.addEventListener("keydown", ({ key }) => {
  if (key === "ArrowLeft" || key === "ArrowRight") step(key === "ArrowLeft" ? -1 : 1);
});
