// The form that holds the patient, whether typed, opened, pasted or launched from a chart.
// The form's `reset` event tells the rest of the page that another patient has taken their place.

import { adopt, codesOf, learn, respelt } from "../codebook.js";
import { byId, fill, h } from "../dom.js";
import { day, dotted } from "../format.js";
import { deathTag, reason, setting } from "../record.js";
import { codeList } from "./code-list.js";
import { emptyField, fieldFor } from "./result-fields.js";
import { resultList } from "./result-list.js";

const MAX_HISTORY = 2000;
export const form = byId("editor");
const { age, sex } = form.elements;
const diagnoses = codeList({ title: "Diagnoses", query: { field: "diagnoses", ranges: false }, hasPrincipal: true });
const observations = resultList({ title: "Results", emptyField, fieldFor });
const procedures = codeList({ title: "Procedures", query: { field: "procedures" } });
const medications = codeList({ title: "Drugs, read for next diagnoses only", query: { field: "medications" } });
let chart, place, unedited;

function typed() {
  return {
    age: age.value === "" ? undefined : age.valueAsNumber,
    sex: sex.value || undefined,
    diagnoses: diagnoses.get(),
    diagnoses_ranked: diagnoses.ranked(),
    procedures: procedures.get(),
    medications: medications.get(),
    observations: observations.get(),
  };
}

const edited = () => JSON.stringify(typed()) !== unedited;

function show(chosen) {
  const encounter = chart.encounters[(place = chosen)];
  [age.value, sex.value] = [encounter.age ?? "", encounter.sex?.toLowerCase() ?? ""];
  diagnoses.set(encounter.diagnoses, encounter.diagnoses_ranked);
  procedures.set(encounter.procedures);
  medications.set(encounter.medications);
  observations.set(encounter.observations);
  unedited = JSON.stringify(typed());
}

function switchEncounter({ target }) {
  if (edited() && !confirm("Your changes to this encounter will be lost. Open the other one?")) {
    target.selectedIndex = place;
    return;
  }
  show(target.selectedIndex);
  form.requestSubmit();
}

function encounterSelect() {
  const choice = (encounter, index) => {
    const when = encounter.start ? day(encounter.start) : `Encounter ${index + 1}`;
    return h("option", { selected: index === place }, dotted(when, setting(encounter), reason(encounter)));
  };
  return h("select", { "aria-label": "Encounter", onchange: switchEncounter }, chart.encounters.map(choice));
}

function replace(next, chosen) {
  form.reset();
  chart = next;
  show(chosen);
  const { origin, encounters } = chart;
  const title = origin && h("strong", {}, origin, deathTag(encounters));
  fill(byId("origin"), title, encounters.length > 1 && encounterSelect());
}

export const clear = () => replace({ encounters: [{}], warnings: [] }, 0);

/**
 * Asks about one patient's `encounters`, oldest first, at the one in `place`. `origin` says where they are from,
 * `whole` that none of the earlier ones is missing, and `warnings` what was not read of the latest.
 */
export async function load(
  { encounters, place = encounters.length - 1, warnings = [], titles = new Map(), ...rest },
  signal,
) {
  const codes = encounters.flatMap(codesOf);
  await learn(codes, signal);
  signal.throwIfAborted();
  adopt(codes, titles);
  replace({ encounters: encounters.map(respelt), warnings, ...rest }, place);
  form.requestSubmit();
}

/** The encounter as it stands, and the history that ends with it. It keeps its ids, so it is not its own neighbour. */
export function patient() {
  const { encounters, origin, whole, warnings } = chart;
  const encounter = { ...encounters[place], ...typed() };
  return {
    encounter,
    encounters: encounters.with(place, encounter),
    place,
    history: [...encounters.slice(0, place), encounter].slice(-MAX_HISTORY),
    whole,
    origin,
    edited: edited(),
    warnings: place === encounters.length - 1 ? warnings : [],
  };
}

// Enter moves on, as a tablet's keyboard promises. Only the button, or Ctrl+Enter, asks the questions.
form.addEventListener("keydown", (event) => {
  const { key, target, ctrlKey, metaKey, defaultPrevented } = event;
  if (key !== "Enter" || target.matches("button")) return;
  event.preventDefault();
  if (ctrlKey || metaKey) form.requestSubmit();
  else if (!defaultPrevented && [age, sex].includes(target))
    form.elements[[...form.elements].indexOf(target) + 1].focus();
});
for (const [id, list] of Object.entries({ diagnoses, observations, procedures, medications }))
  byId(id).append(list.element);
clear();
