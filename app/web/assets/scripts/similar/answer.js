// Asks for similar patients, and lays out the answer. Two tabs share it: the patients, and what happened next.

import { call } from "../api.js";
import { sourceLine, sourceOf } from "../card.js";
import { category, codesOf, learn } from "../codebook.js";
import { announce, button, h } from "../dom.js";
import { counted } from "../format.js";
import { maySeeRecords } from "../session.js";
import { codesIn, notices, sentence, state } from "../states.js";
import { cohortView } from "./cohort.js";
import * as filters from "./filters.js";
import { followUpView } from "./follow-up.js";
import { makeupView } from "./makeup.js";
import { neighborsView } from "./neighbors.js";
import * as weights from "./weights.js";

async function learnCodes(asked, { neighbors, cohort, warnings }, signal) {
  const { medications = [], outcomes = [], makeup, follow_up: followUp } = cohort ?? {};
  const shared = neighbors.flatMap((neighbor) => neighbor.shared);
  const rows = [
    shared,
    medications,
    outcomes,
    makeup?.diagnoses,
    makeup?.observations,
    makeup?.findings,
    followUp?.events,
    followUp?.next?.diagnoses,
  ];
  const codes = [
    ...[asked, ...neighbors.map(({ encounter }) => encounter)].flatMap(codesOf),
    ...rows.flatMap((some = []) => some.map((row) => row.code ?? row.name)),
    ...codesIn(warnings),
  ];
  await learn(codes, signal);
  await learn(codes.map(category), signal);
}

function nobody() {
  if (!filters.inWords().length) {
    return state("There is no other stored patient", "Once more records are loaded, they will show here");
  }
  const text = "A record that lacks a filtered value, such as a date, is left out too";
  return state("No stored patient passes the filters", text, button("", "Clear filters", filters.clear));
}

function noCohort({ summary }) {
  const text = summary
    ? "Too few stored patients are comparable with this one to give figures that identify nobody"
    : "No stored patient is comparable with this one, so there are no figures to give";
  return h("div.card", {}, state("There is no cohort", text));
}

function layout(patient, answer, withheld, source) {
  const { neighbors, cohort, summary } = answer;
  if (!neighbors.length && !summary) return nobody();
  const figures = cohort?.size
    ? [makeupView(answer, patient.encounter, source), cohortView(cohort, withheld, source)]
    : noCohort(answer);
  return [
    h("div.similar", {}, !summary && neighborsView(patient, answer, source), h("div.figures", {}, figures)),
    h("div.follow-up", {}, cohort?.size ? followUpView(cohort, withheld, source) : noCohort(answer)),
  ];
}

export async function similarPatients(patient, signal) {
  const { encounter, history, whole } = patient;
  const [filter, weighted] = [filters.inWords(), weights.inWords()];
  const about = whole ? { history } : { encounter };
  const options = maySeeRecords() && { ...filters.options(), weights: weights.chosen() };
  const answer = await call("retrieve", { body: { ...about, ...options }, signal });
  await learnCodes(encounter, answer, signal);
  signal.throwIfAborted();
  filters.noteTags(answer.neighbors.map((neighbor) => neighbor.encounter));
  weights.showUsed(answer.weights);
  announce(
    `${counted(answer.summary ? (answer.cohort?.size ?? 0) : answer.neighbors.length, "similar patient")} found`,
  );

  const confounded = answer.warnings.find(({ code }) => code === "confounded");
  const saidElsewhere = answer.cohort?.size ? ["confounded"] : ["confounded", "small_cohort"];
  const source = { ...sourceOf(answer), filters: filter.join("; "), weights: weighted.join("; ") };
  return [
    notices([...patient.warnings, ...answer.warnings.filter(({ code }) => !saidElsewhere.includes(code))]),
    weighted.length > 0 && h("p.reweighted.muted.small", {}, `Weights changed. ${sentence(source.weights)}`),
    layout(patient, answer, confounded && sentence(confounded.detail), source),
    sourceLine(source),
  ];
}
