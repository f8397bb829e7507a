// Asks both questions about the editor's patient, and lays out the answers.

import { call } from "./api.js";
import { category, codesOf, label, learn } from "./codebook.js";
import { cohortView } from "./cohort.js";
import { announce, button, byId, fill, h, onSubmit } from "./dom.js";
import * as editor from "./editor.js";
import * as filters from "./filters.js";
import { counted, day, person } from "./format.js";
import { neighborsView } from "./neighbors.js";
import { nextView } from "./next.js";
import { cancelLoading } from "./sources.js";
import { cancel, codesIn, notices, present, state } from "./states.js";
import { tabs } from "./tabs.js";

const view = byId("patient-view");
let asked;

function heading({ encounter, history, origin, edited, later }) {
  const [first, ...others] = encounter.diagnoses;
  const results = Object.keys(encounter.observations).length;
  const about = [
    origin ? origin + (edited ? ", edited" : "") : "Entered by hand",
    history.length + later > 1 && `encounter ${history.length} of ${history.length + later}`,
    encounter.start && day(encounter.start),
    others.length && counted(others.length, "other diagnosis", "other diagnoses"),
    results && counted(results, "result"),
  ];
  const title = [person(encounter), first && label(first)].filter(Boolean).join(" · ") || "This patient";
  return [h("h2", { tabindex: -1 }, title), h("p.muted", {}, about.filter(Boolean).join(" · "))];
}

function nobody(filtered) {
  if (!filtered) return state("There is no other stored patient", "Once more records are loaded, they will show here");
  const text = "A record that lacks a filtered value, such as a date, is left out too";
  return state("No stored patient passes the filters", text, button("", "Clear filters", filters.clear));
}

async function similar({ encounter, warnings: before }, options, signal) {
  const { neighbors, cohort, warnings } = await call("retrieve", { body: { encounter, ...options }, signal });
  const records = neighbors.map((neighbor) => neighbor.encounter);
  const shared = neighbors.flatMap((neighbor) => neighbor.shared);
  const summarised = [...shared, ...cohort.medications, ...cohort.outcomes].map((row) => row.code ?? row.name);
  await learn([...records.flatMap(codesOf), ...summarised, ...codesIn(warnings)], signal);
  const categories = shared.map(({ code }) => category(code));
  await learn(categories, signal);
  filters.noteTags(records);
  announce(`${counted(neighbors.length, "similar patient")} found`);
  const found = () =>
    h("div.similar", {}, neighborsView(encounter, neighbors), cohortView(cohort, "medications" in options.filter));
  return [notices([...before, ...warnings]), neighbors.length ? found() : nobody(Object.keys(options.filter).length)];
}

async function next({ history, warnings: before }, signal) {
  const answer = await call("predict", { body: { history, k: 100 }, signal });
  const nodes = Object.values(answer.levels).flat();
  const codes = nodes.flatMap(({ code, parent }) => (parent ? [code, parent] : [code]));
  await learn([...codes, ...codesIn(answer.warnings)], signal);
  return [notices([...before, ...answer.warnings]), nextView(answer, history.length)];
}

function askSimilar() {
  const [patient, options] = [asked, filters.options()];
  present(byId("similar"), (signal) => similar(patient, options, signal));
}

function show(answered) {
  [byId("welcome").hidden, byId("answered").hidden, byId("outdated").hidden] = [answered, !answered, true];
  view.classList.toggle("folded", answered);
}

onSubmit(editor.form, () => {
  const patient = (asked = editor.patient());
  fill(byId("asked"), heading(patient));
  show(true);
  // On a narrow screen the entry has just folded away, with the focus in it.
  if (!editor.form.offsetParent) byId("asked").firstChild.focus();
  askSimilar();
  present(byId("next"), (signal) => next(patient, signal));
});
editor.form.addEventListener("input", () => (byId("outdated").hidden = false));
filters.whenApplied(askSimilar);
byId("edit").addEventListener("click", () => {
  view.classList.remove("folded");
  editor.form.elements.age.focus();
});
byId("clear").addEventListener("click", () => {
  cancelLoading();
  [byId("similar"), byId("next")].forEach(cancel);
  [byId("similar"), byId("next"), byId("open-error")].forEach((place) => fill(place));
  editor.clear();
  show(false);
  editor.form.elements.age.focus();
});
tabs(byId("tabs"));
