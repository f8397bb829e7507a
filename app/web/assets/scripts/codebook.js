// The words for codes, asked for once and then remembered.

import { call } from "./api.js";
import { h } from "./dom.js";
import { bare, shortCode, system, value } from "./format.js";

const BATCH = 10_000;
const LONG = 48; // characters; in a list, a longer title gives way to its category's
const known = new Map();
const resultsByLabel = new Map();

export function remember(item) {
  known.set(item.code, item);
  if (item.form) resultsByLabel.set(item.label, (resultsByLabel.get(item.label) ?? new Set()).add(item.code));
}

/** What the server knows of a code. A stored result has its `form`, and its `units` or `values`. */
export const described = (code) => known.get(code) ?? { code, label: code, categories: [code] };

/** Whether two diagnoses are of one category, even if one is in ICD-9 and the other in ICD-10. */
export const related = (a, b) =>
  described(a).categories.includes(category(b)) || described(b).categories.includes(category(a));

/** A result. A bare number gets the unit in which it is read, so that it is not taken to be in another one. */
export function result(name, fact) {
  const { assumed_unit: unit } = described(name);
  return value(typeof fact === "number" && unit ? { value: fact, unit } : fact);
}

/** Results that have the same label are told apart by their codes, or by their systems where those are words. */
export function label(code) {
  const { label: words, form } = described(code);
  const twins = form ? [...(resultsByLabel.get(words) ?? [])].filter((other) => other !== code) : [];
  if (!twins.length) return words;
  const ownSystem = twins.every((other) => system(other) !== system(code)) && system(code).toLowerCase();
  return `${words} (${shortCode(code) || ownSystem || code})`;
}

export const category = (code) => known.get(code)?.category ?? code;
export const isCode = (text) => /^[\w.-]+:\S/.test(text) && text.length <= 1000;

/** A label, with its code beside it in small print. */
export const titled = (code) => [label(code), shortCode(code) && [" ", h("span.code", {}, shortCode(code))]];

/** A label without the words that only a coder needs. In ICD, those in parentheses do not change its meaning. */
export function plain(code) {
  const optional = / \([a-z ]+\)(?= )|, (site )?(unspecified|not specified|not elsewhere classified)$/g;
  return code.startsWith("icd") ? label(code).replace(optional, "") : label(code);
}

/** A short label, for a list of what a patient has. */
export function brief(code) {
  const [own, broader] = [code, category(code)].map(plain);
  return code.startsWith("icd") && own.length > LONG && broader.length < own.length ? broader : own;
}

export async function learn(codes, signal) {
  const wanted = [...new Set(codes)].filter((code) => !known.has(code));
  for (let first = 0; first < wanted.length; first += BATCH) {
    const batch = wanted.slice(first, first + BATCH);
    const { items } = await call("codes/describe", { body: { codes: batch }, signal });
    items.forEach(remember);
    batch.forEach((code, place) => known.set(code, items[place]));
  }
}

/** Labels untitled codes with the `titles` of a pasted record, whose keys are codes without their system. */
export function adopt(codes, titles) {
  for (const item of codes.map((code) => known.get(code))) {
    if (!item.title && titles.has(bare(item.code))) item.label = titles.get(bare(item.code));
  }
}

/** The encounter with its codes spelt as the server spells them. They must have been learnt. */
export function respelt(encounter) {
  const spell = (field) => [field, [...new Set(encounter[field]?.map((code) => known.get(code).code))]];
  return { ...encounter, ...Object.fromEntries(["diagnoses", "procedures", "medications"].map(spell)) };
}

export function codesOf({ diagnoses = [], procedures = [], medications = [], observations = {}, outcomes = {} }) {
  return [...diagnoses, ...procedures, ...medications, ...Object.keys(observations), ...Object.keys(outcomes)];
}
