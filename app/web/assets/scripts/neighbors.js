// The ranked list of similar patients, each with what they have in common with this one.

import { bar } from "./bar.js";
import { category, label } from "./codebook.js";
import { compare } from "./compare.js";
import { button, h } from "./dom.js";
import { counted, day, person, value } from "./format.js";

const NAMED = 4;
const LONG = 48; // characters; a longer title gives way to its category's, and stands whole in the side-by-side view

/** Without the words that only a coder needs. In ICD, those in parentheses do not change a title's meaning. */
function brief(code) {
  const optional = / \([a-z ]+\)(?= )|, (site )?(unspecified|not specified|not elsewhere classified)$/g;
  if (!code.startsWith("icd")) return label(code);
  const [own, broader] = [code, category(code)].map((one) => label(one).replace(optional, ""));
  return own.length > LONG && broader.length < own.length ? broader : own;
}

function inCommon({ shared, encounter }) {
  if (!shared.length) return h("span.common.muted", {}, "No code or unusual result in common");
  const results = new Map(Object.entries(encounter.observations ?? {}));
  const others = shared.map(({ code }) => code).filter((code) => code !== encounter.diagnoses?.[0]);
  const measured = (code) => results.has(code) && results.get(code) !== true;
  const words = [
    others.length < shared.length && "this diagnosis",
    ...others
      .slice(0, NAMED)
      .map((code) => (measured(code) ? `${label(code)} (${value(results.get(code))})` : brief(code))),
    others.length > NAMED && `${others.length - NAMED}\u00a0more`,
  ];
  return h(
    "span.common",
    {},
    "Shares ",
    [...new Set(words.filter(Boolean))].map((text) => [h("span", {}, text), " "]),
  );
}

function row(neighbor, place, open) {
  const { encounter, similarity } = neighbor;
  const first = encounter.diagnoses?.length ? label(encounter.diagnoses[0]) : "No diagnosis recorded";
  const about = [person(encounter), encounter.start && day(encounter.start), neighbor.patient_id];
  const content = [
    h("span.rank", {}, place + 1),
    h("span.who", {}, h("strong", { title: first }, first), h("span.muted", {}, about.filter(Boolean).join(" · "))),
    h("span.score", {}, h("span.unseen", {}, "Similarity "), similarity.toFixed(2), bar({ value: similarity })),
    inCommon(neighbor),
  ];
  return h(
    "li",
    {},
    button(".neighbor", content, () => open(place), { "aria-haspopup": "dialog" }),
  );
}

export function neighborsView(asked, neighbors) {
  const open = (place) => compare(asked, neighbors, place);
  const title = h("h3", {}, counted(neighbors.length, "nearest patient"));
  const hint = h("p.row.muted", {}, h("span", {}, "Choose one to compare side by side."), "Similarity");
  const rows = neighbors.map((neighbor, place) => row(neighbor, place, open));
  return h("section.card.neighbors", {}, h("header", {}, title, hint), h("ol", {}, rows));
}
