// Which stored patients may be among the similar ones, and how many to take.

import { codeList } from "./code-list.js";
import { label } from "./codebook.js";
import { byId, fill, h, onSubmit } from "./dom.js";
import { day } from "./format.js";

const form = byId("filters");
const fields = form.elements;
const lists = [
  ["diagnoses", "all", "with", "With all of these diagnoses"],
  ["diagnoses", "none", "without", "With none of these diagnoses"],
  ["medications", "any", "given any of", "Given any of these drugs"],
].map(([field, rule, words, title]) => {
  return { field, rule, words, list: codeList({ title, placeholder: "Add by name or code", query: { field } }) };
});
const tagsSeen = new Map();
let applied, onApply;

function range(min, max, show, [from, until]) {
  const words = [min !== "" && `${from} ${show(min)}`, max !== "" && `${until} ${show(max)}`].filter(Boolean);
  const bounds = Object.entries({ min, max }).filter(([, bound]) => bound !== "");
  return [Object.fromEntries(bounds), words.join(" ")];
}

function read() {
  const filter = {},
    words = [];
  const number = ({ value }) => value && Number(value);
  const [age, ages] = range(number(fields.youngest), number(fields.oldest), String, ["from", "up to"]);
  const [start, dates] = range(fields.since.value, fields.until.value, day, ["from", "until"]);
  const add = (name, value, text) => {
    filter[name] = value;
    words.push(text);
  };
  const [tag, tagValue] = [fields.tag.value, fields.tagValue.value];
  if (fields.sex.value) add("sex", fields.sex.value, fields.sex.value);
  if (ages) add("age", age, `age ${ages}`);
  if (dates) add("start", start, `seen ${dates}`);
  if (tag) add("tags", { [tag]: tagValue }, `${tag} is ${tagValue}`);
  for (const { field, rule, words: lead, list } of lists.filter(({ list }) => list.get().length)) {
    add(field, { ...filter[field], [rule]: list.get() }, `${lead} ${list.get().map(label).join("; ")}`);
  }
  applied = { filter, k: fields.k.valueAsNumber, cohort: fields.cohort.valueAsNumber };
  fill(
    byId("filter-summary"),
    words.map((text) => h("span.tag.accent", {}, text)),
    !words.length && "None: all stored patients are searched",
  );
  byId("filter-box").open = false;
}

function offerTags() {
  const options = (values) => [...values].sort().map((value) => h("option", { value }));
  fill(byId("tag-names"), options(tagsSeen.keys()));
  fill(byId("tag-values"), options(tagsSeen.get(fields.tag.value) ?? []));
  [fields.tag.required, fields.tagValue.required] = [fields.tagValue.value !== "", fields.tag.value !== ""];
}

function apply() {
  read();
  form.previousElementSibling.focus();
  onApply();
}

/** The fields of a /retrieve query, as they were last applied. */
export const options = () => applied;

export function whenApplied(listener) {
  onApply = listener;
}

/** The API lists no tags, so those of the records that have been shown are offered. */
export function noteTags(encounters) {
  for (const [name, value] of encounters.flatMap(({ tags = {} }) => Object.entries(tags))) {
    tagsSeen.set(name, (tagsSeen.get(name) ?? new Set()).add(value));
  }
  offerTags();
}

export function clear() {
  form.reset();
  lists.forEach(({ list }) => list.set());
  offerTags();
  apply();
}

byId("filter-codes").append(...lists.map(({ list }) => list.element));
form.addEventListener("input", offerTags);
byId("filters-clear").addEventListener("click", clear);
onSubmit(form, apply);
read();
