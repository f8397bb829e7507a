// An encounter in a few words, wherever one is listed.

import { brief, label, related } from "./codebook.js";
import { h } from "./dom.js";
import { capital, counted, day } from "./format.js";

const NAMED = 5;

/** The principal diagnosis. An unranked list has none, unless it holds only one. */
export function principal({ diagnoses = [], diagnoses_ranked: ranked = true }) {
  return ranked || diagnoses.length === 1 ? diagnoses[0] : undefined;
}

/** The principal diagnosis in words, or a list of the diagnoses where there is no principal one. */
export function reason(encounter) {
  const { diagnoses = [] } = encounter;
  if (principal(encounter)) return label(principal(encounter));
  if (!diagnoses.length) return "No diagnosis recorded";
  const named = diagnoses.slice(0, NAMED).map(brief).join("; ") + (diagnoses.length > NAMED ? "; …" : "");
  return `${counted(diagnoses.length, "diagnosis", "diagnoses")}: ${named}`;
}

/** For each of our diagnoses, the same one among theirs, or else a related one that has no other partner. */
export function partners(ours, theirs = []) {
  const spare = new Set(theirs.filter((code) => !ours.includes(code)));
  const partner = (code) => {
    const found = theirs.includes(code) ? code : [...spare].find((other) => related(code, other));
    spare.delete(found);
    return [code, found];
  };
  return new Map(ours.map(partner));
}

export const setting = ({ kind }) => kind && kind !== "other" && capital(kind);

/** "Died", with the date where there is one, if any of one patient's encounters records a death. */
export function death(encounters) {
  const date = encounters.find((encounter) => encounter.death)?.death;
  const died = ({ outcomes = {} }) => outcomes.died === true || outcomes.death?.event;
  return date ? `Died ${day(date)}` : encounters.some(died) && "Died";
}

export const deathTag = (encounters) => death(encounters) && [" ", h("span.tag.died", {}, death(encounters))];
