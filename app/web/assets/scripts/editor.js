// The patient being asked about. However they came, they end up here, where they can be read and changed.

import { codeList } from "./code-list.js";
import { adopt, codesOf, label, learn, respelt } from "./codebook.js";
import { byId, fill, h } from "./dom.js";
import { day } from "./format.js";
import { resultList } from "./result-list.js";

const MAX_HISTORY = 2000;
export const form = byId("editor");
const { age, sex } = form.elements;
const diagnoses = codeList({
  title: "Diagnoses",
  placeholder: "Add by name or code",
  query: { field: "diagnoses", ranges: false },
  hasPrincipal: true,
});
const procedures = codeList({
  title: "Procedures",
  placeholder: "Add by name or code",
  query: { field: "procedures" },
});
const medications = codeList({
  title: "Drugs, read for next diagnoses only",
  placeholder: "Add by name or code",
  query: { field: "medications" },
});
const results = resultList();
let chart = { encounters: [{}], place: 0, warnings: [] };
let edited = false;

byId("diagnoses").append(diagnoses.element);
byId("procedures").append(procedures.element);
byId("medications").append(medications.element);
byId("observations").append(results.element);
form.addEventListener("input", () => (edited = true));

function choice(encounter, place) {
  const when = encounter.start ? day(encounter.start) : `Encounter ${place + 1}`;
  const why = encounter.diagnoses?.length && label(encounter.diagnoses[0]);
  return h("option", { selected: place === chart.place }, [when, why].filter(Boolean).join(" · "));
}

function show(place) {
  const encounter = chart.encounters[(chart.place = place)];
  edited = false;
  [age.value, sex.value] = [encounter.age ?? "", encounter.sex?.toLowerCase() ?? ""];
  diagnoses.set(encounter.diagnoses, encounter.diagnoses_ranked);
  procedures.set(encounter.procedures);
  medications.set(encounter.medications);
  results.set(encounter.observations);
}

function switchEncounter(event) {
  show(event.target.selectedIndex);
  form.requestSubmit();
}

/** `encounters` are one patient's, oldest first, and `origin` says where they are from. Asks about them at once. */
export async function load(
  { encounters, place = encounters.length - 1, origin, warnings = [], titles = new Map() },
  signal,
) {
  const codes = encounters.flatMap(codesOf);
  await learn(codes, signal);
  signal.throwIfAborted();
  adopt(codes, titles);
  chart = { encounters: encounters.map(respelt), place, origin, warnings };
  const choices = h("select", { "aria-label": "Encounter", onchange: switchEncounter }, encounters.map(choice));
  fill(byId("origin"), h("strong", {}, origin), encounters.length > 1 && choices);
  show(place);
  form.requestSubmit();
}

export function clear() {
  chart = { encounters: [{}], place: 0, warnings: [] };
  fill(byId("origin"));
  show(0);
}

/** The encounter as it stands, and the history that ends with it. It keeps its ids, so it is not its own neighbour. */
export function patient() {
  const { encounters, place, origin, warnings } = chart;
  const encounter = {
    ...encounters[place],
    age: age.value === "" ? undefined : age.valueAsNumber,
    sex: sex.value || undefined,
    diagnoses: diagnoses.get(),
    diagnoses_ranked: diagnoses.ranked(),
    procedures: procedures.get(),
    medications: medications.get(),
    observations: results.get(),
  };
  const history = [...encounters.slice(0, place), encounter].slice(-MAX_HISTORY);
  return { encounter, history, origin, edited, warnings, later: encounters.length - place - 1 };
}
