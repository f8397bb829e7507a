// Two patients' encounters side by side, lined up at the two that were compared.

import { readPatient } from "../api.js";
import { category, learn } from "../codebook.js";
import { h, heads } from "../dom.js";
import { counted, day, dotted, duration } from "../format.js";
import { death, reason, setting } from "../record.js";

const NEAR = 4; // encounters shown on each side of the compared one
const DAY_MS = 86_400_000;

function gap(start, anchor) {
  const days = (Date.parse(start.slice(0, 10)) - Date.parse(anchor.slice(0, 10))) / DAY_MS;
  return days === 0 ? "the same day" : `${duration(Math.abs(days))} ${days < 0 ? "before" : "after"}`;
}

/** One patient's entries, by their distance in encounters from the compared one. */
function lane(encounters, place) {
  const anchor = encounters[place].start;
  const entries = new Map();
  const [first, last] = [Math.max(0, place - NEAR), Math.min(encounters.length - 1, place + NEAR)];
  for (let index = first; index <= last; index++) {
    const encounter = encounters[index];
    const { start } = encounter;
    const when = start ? dotted(day(start), index !== place && anchor && gap(start, anchor)) : `Encounter ${index + 1}`;
    entries.set(index - place, h("div.entry", {}, h("small", {}, dotted(when, setting(encounter))), reason(encounter)));
  }
  const rest = (count, side) => count > 0 && h("small", {}, counted(count, `${side} encounter`));
  if (first > 0) entries.set(first - place - 1, rest(first, "earlier"));
  const date = encounters.find((encounter) => encounter.death)?.death;
  const died =
    death(encounters) && h("div.entry.died", {}, dotted(death(encounters), date && anchor && gap(date, anchor)));
  const ending = [rest(encounters.length - 1 - last, "later"), died].filter(Boolean);
  ending.forEach((entry, index) => entries.set(last - place + 1 + index, entry));
  return entries;
}

export async function timeline(patient, neighbor, signal) {
  const theirs = await readPatient(neighbor.patient_id, signal);
  const codes = theirs.flatMap(({ diagnoses = [] }) => diagnoses);
  await learn(codes, signal);
  await learn(codes.map(category), signal);
  const place = theirs.findIndex(({ encounter_id: id }) => id === neighbor.encounter_id);
  const lanes = [lane(patient.encounters, patient.place), place < 0 ? new Map() : lane(theirs, place)];
  const offsets = [...new Set(lanes.flatMap((entries) => [...entries.keys()]))].sort((a, b) => a - b);
  const row = (offset) =>
    h(
      offset === 0 ? "tr.compared" : "tr",
      {},

      lanes.map((entries) => h("td", {}, entries.get(offset))),
    );
  return h(
    "table.timeline",
    {},
    h("caption", {}, "Timeline ", h("small", {}, "lined up at the two shaded encounters, which were compared")),
    heads("This patient", `Patient ${neighbor.patient_id}`),
    h("tbody", {}, offsets.map(row)),
  );
}
