// The ranked list of similar patients, each with what they share with this one and what they lack.

import { bar } from "../bar.js";
import { card } from "../card.js";
import { brief, category, label, plain, related, result } from "../codebook.js";
import { downloadButton } from "../csv.js";
import { button, h } from "../dom.js";
import { counted, day, dotted, person, value } from "../format.js";
import { deathTag, partners, principal, reason, setting } from "../record.js";
import { compare } from "./compare.js";
import { PARTS } from "./weights.js";

const NAMED = 4;

function line(selector, lead, texts) {
  const all = [...new Set(texts)];
  const shown = [...all.slice(0, NAMED), all.length > NAMED && `${all.length - NAMED}\u00a0more`].filter(Boolean);
  return (
    all.length > 0 &&
    h(
      `span.facts${selector}`,
      {},
      `${lead} `,
      shown.map((text) => [h("span", {}, text), " "]),
    )
  );
}

/** This patient's diagnoses for which the other has no partner, and no code that lies under it. */
function lacking(asked, { diagnoses = [] }) {
  const paired = partners(asked.diagnoses, diagnoses);
  const covered = (code) => code.startsWith("icd") && diagnoses.some((other) => other.startsWith(code));
  return asked.diagnoses.filter((code) => !paired.get(code) && !covered(code));
}

/** A result that is alike but not equal shows both values, so that neither is taken for the other. */
function likeness(asked, { shared, encounter }) {
  const [ours, theirs] = [asked, encounter].map(({ observations = {} }) => new Map(Object.entries(observations)));
  const [same, alike] = [[], []];
  // A model whose labels are diagnoses does not read them, and so leaves them out of `shared`.
  const both = asked.diagnoses.filter((code) => encounter.diagnoses?.includes(code));
  const common = new Set([...shared.map(({ code }) => code), ...both]);
  // A record that says only "Cardiac dysrhythmias" is in the category of a cardiac arrest, and need not be one.
  const isFiner = (code) => (own) => own !== category(own) && related(own, code);
  const isOnlyCategory = (code) =>
    code === category(code) && !both.includes(code) && asked.diagnoses.some(isFiner(code));
  for (const code of common) {
    const [own, other] = [ours, theirs].map((side) => side.has(code) && result(code, side.get(code)));
    if (code === principal(encounter)) same.unshift(isOnlyCategory(code) ? "this category" : "this diagnosis");
    else if (!other || theirs.get(code) === true) same.push(brief(code));
    else if (own === other) same.push(`${label(code)}: ${other}`);
    else alike.push(`${label(code)} ${other}${own ? ` (this patient: ${own})` : ""}`);
  }
  return [
    !common.size && h("span.facts", {}, "No code or unusual result in common"),
    line(".shares", "Shares", same),
    line(".shares", "Alike in", alike),
    line(".lacks", "Lacks", lacking(asked, encounter).map(plain)),
  ];
}

function partsLine({ parts }) {
  const part = ([name, score]) => h("span", {}, bar({ value: score }), `${PARTS[name] ?? name} ${score.toFixed(2)} `);
  return parts && h("span.parts", {}, Object.entries(parts).map(part));
}

function row(asked, neighbor, place, open) {
  const { encounter, similarity } = neighbor;
  const about = dotted(
    person(encounter),
    setting(encounter),
    encounter.start && day(encounter.start),
    neighbor.patient_id,
  );
  const title = h("strong", { title: reason(encounter) }, reason(encounter));
  const content = [
    h("span.rank", {}, place + 1),
    h("span.who", {}, title, h("span.muted", {}, about, deathTag([encounter]))),
    h("span.score", {}, h("span.unseen", {}, "Similarity "), similarity.toFixed(2), bar({ value: similarity })),
    likeness(asked, neighbor),
    partsLine(neighbor),
  ];
  return h("li", {}, button(".neighbor", content, open, { "aria-haspopup": "dialog" }));
}

function csvRow(asked, { patient_id, encounter_id, similarity, comparable, parts = {}, shared, encounter }, place) {
  const { start, age, sex, diagnoses = [], medications = [], outcomes = {} } = encounter;
  const names = (codes) => codes.map(label).join("; ");
  const prefixed = (prefix, entries) => Object.fromEntries(entries.map(([name, it]) => [`${prefix}_${name}`, it]));
  const flat = ([name, outcome]) => [name, typeof outcome === "object" ? value(outcome) : outcome];
  return {
    ...{ rank: place + 1, patient_id, encounter_id, start, age, sex, similarity, comparable },
    ...prefixed("part", Object.entries(parts)),
    codes: diagnoses.join("; "),
    diagnoses: names(diagnoses),
    shares: names(shared.map(({ code }) => code)),
    lacks: names(lacking(asked, encounter)),
    treatments: names(medications),
    ...prefixed("outcome", Object.entries(outcomes).map(flat)),
  };
}

/** Those who are not comparable come last, under a heading of their own. Each keeps their rank. */
export function neighborsView(patient, { neighbors, weights }, source) {
  const asked = patient.encounter;
  const [like, unlike] = [true, false].map((wanted) => neighbors.filter((it) => it.comparable === wanted));
  const list = (some) => {
    const open = (neighbor) => () => compare(patient, { neighbors, weights }, [...like, ...unlike], neighbor);
    return (
      some.length > 0 &&
      h(
        "ol",
        {},
        some.map((it) => row(asked, it, neighbors.indexOf(it), open(it))),
      )
    );
  };
  const apart = "These are near by score, but too different to count as like cases. They are not in the cohort.";
  return card(
    ".neighbors",
    {
      title: counted(neighbors.length, "nearest patient"),
      action: downloadButton(
        "the nearest patients",
        () => neighbors.map((it, place) => csvRow(asked, it, place)),
        source,
      ),
      about: h("p.row.muted", {}, h("span", {}, "Choose one to compare side by side."), "Similarity"),
    },
    list(like),
    unlike.length > 0 && h("div.apart", {}, h("h4", {}, "Not comparable"), h("p.muted.small", {}, apart), list(unlike)),
  );
}
