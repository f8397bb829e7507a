// The words for codes, asked for once and then remembered.

import { call } from "./api.js";
import { h } from "./dom.js";
import { bare, shortCode } from "./format.js";

const BATCH = 10_000;
const known = new Map();

export const remember = (item) => known.set(item.code, item);
export const label = (code) => known.get(code)?.label ?? code;
export const category = (code) => known.get(code)?.category ?? code;
export const isCode = (text) => /^[\w.-]+:\S/.test(text) && text.length <= 1000;

/** A label, with its code beside it in small print. */
export const titled = (code) => [label(code), shortCode(code) && [" ", h("span.code", {}, shortCode(code))]];

export async function learn(codes, signal) {
  const wanted = [...new Set(codes)].filter((code) => !known.has(code));
  for (let first = 0; first < wanted.length; first += BATCH) {
    const batch = wanted.slice(first, first + BATCH);
    const { items } = await call("codes/describe", { body: { codes: batch }, signal });
    batch.forEach((code, place) => known.set(code, items[place]).set(items[place].code, items[place]));
  }
}

/** Gives the codes that the server has no title for the ones that came with them, by their part after the colon. */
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
