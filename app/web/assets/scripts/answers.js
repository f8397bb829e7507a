// Asks both questions about the editor's patient, and marks the answers as outdated when the patient changes.

import { label } from "./codebook.js";
import { byId, fill, h, onSubmit } from "./dom.js";
import * as editor from "./entry/editor.js";
import { settled } from "./entry/typeahead.js";
import { counted, day, dotted, person } from "./format.js";
import { nextDiagnoses } from "./next/answer.js";
import { deathTag, principal, setting } from "./record.js";
import { similarPatients } from "./similar/answer.js";
import * as filters from "./similar/filters.js";
import * as weights from "./similar/weights.js";
import { cancel, present } from "./states.js";
import { disclosure, tabs } from "./tabs.js";

const view = byId("patient-view");
const selectTab = tabs(byId("tabs"));
let asked;

function heading({ encounter, encounters, place, origin, edited }) {
  const first = principal(encounter);
  const others = encounter.diagnoses.length - (first ? 1 : 0);
  const results = Object.keys(encounter.observations).length;
  const unranked = !first && others && `${others} diagnoses, none marked as principal`;
  const about = dotted(
    edited && origin && "edited",
    encounters.length > 1 && `encounter ${place + 1} of ${encounters.length}`,
    setting(encounter),
    encounter.start && day(encounter.start),
    first && others && counted(others, "other diagnosis", "other diagnoses"),
    results && counted(results, "result"),
  );
  const title = dotted(person(encounter), first ? label(first) : unranked) || "This patient";
  const whose = h("strong", {}, origin ?? "Entered by hand");
  return [h("h2", { tabindex: -1 }, title, deathTag(encounters)), h("p.muted", {}, whose, about && ` · ${about}`)];
}

function askSimilar() {
  const patient = asked;
  present(byId("similar"), (signal) => similarPatients(patient, signal));
}

/** Answers about the patient before an edit fade, and cannot be opened or downloaded. */
function markOutdated(outdated) {
  byId("outdated").hidden = !outdated;
  byId("panels").inert = outdated;
}

function show(answered) {
  [byId("welcome").hidden, byId("answered").hidden] = [answered, !answered];
  view.classList.toggle("folded", answered);
  markOutdated(false);
  byId("compare").close();
}

onSubmit(editor.form, async () => {
  await settled();
  if (!editor.form.reportValidity()) return;
  const patient = (asked = editor.patient());
  fill(byId("asked"), heading(patient));
  show(true);
  // Somebody who steps through the encounters keeps their place. Everybody else goes on to the answers.
  const stepping = byId("origin").contains(document.activeElement) && editor.form.offsetParent;
  if (!stepping) byId("asked").firstChild.focus({ preventScroll: true });
  [byId("answers"), window].forEach((scrolled) => scrolled.scrollTo(0, 0));
  askSimilar();
  present(byId("next"), (signal) => nextDiagnoses(patient, signal));
});
editor.form.addEventListener("input", () => {
  if (asked) markOutdated(JSON.stringify(editor.patient().encounter) !== JSON.stringify(asked.encounter));
});
editor.form.addEventListener("reset", () => {
  asked = undefined;
  for (const place of [byId("similar"), byId("next")]) {
    cancel(place);
    fill(place);
  }
  filters.reset();
  weights.reset();
  selectTab(byId("similar-tab"));
  show(false);
});
filters.whenApplied(askSimilar);
weights.whenChanged(askSimilar);
[byId("filters-toggle"), byId("weights-toggle")].forEach(disclosure);
byId("print").addEventListener("click", () => print());
byId("edit").addEventListener("click", () => {
  view.classList.remove("folded");
  editor.form.elements.age.focus();
});
byId("clear").addEventListener("click", () => {
  editor.clear();
  editor.form.elements.age.focus();
});
