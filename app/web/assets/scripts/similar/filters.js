// Which stored patients may be among the similar ones, and how many to take.

import { label } from "../codebook.js";
import { button, byId, fill, h, onSubmit } from "../dom.js";
import { codeList } from "../entry/code-list.js";
import { resultList } from "../entry/result-list.js";
import { settled } from "../entry/typeahead.js";
import { day } from "../format.js";
import { disclose } from "../tabs.js";
import { bounds, emptyField, fieldFor, rangeInWords, resultInWords } from "./result-filter.js";

const form = byId("filters");
const toggle = byId("filters-toggle");
const { sex, youngest, oldest, since, until, tag, tagValue, k, cohort, horizons } = form.elements;
const ages = bounds(youngest, oldest, "“Age to” is below “Age from”.");
const dates = bounds(since, until, "“Seen until” is before “Seen from”.");
const results = resultList({ title: "With these results", emptyField, fieldFor });
const lists = [
  ["diagnoses.all", "with", "With all of these diagnoses"],
  ["diagnoses.none", "without", "With none of these diagnoses"],
  ["medications.any", "given", "Given any of these drugs"],
  ["history.diagnoses.all", "earlier had", "Earlier had all of these diagnoses"],
  ["history.diagnoses.none", "never before had", "Earlier had none of these diagnoses"],
  ["history.medications.any", "earlier given", "Earlier given any of these drugs"],
].map(([name, words, title]) => {
  const path = name.split(".");
  return { path, words, list: codeList({ title, query: { field: path.at(-2) } }) };
});
const tagsSeen = new Map();
let applied, onApply;

/** Ages are shown in completed years, so "up to 64" takes in 64.6. */
const wholeYears = ({ min, max }) => ({ min, max: Number.isInteger(max) ? max + 0.999999 : max });

/** Each has the `value` that stands at `path` in the filter, its `text`, and a way to `remove` it. */
function conditions() {
  const condition = (path, value, text, remove) => ({ path, value, text, remove });
  const [age, start] = [ages.read(), dates.read()];
  const blank =
    (...inputs) =>
    () =>
      inputs.forEach((input) => (input.value = ""));
  const codes = ({ path, words, list }) =>
    list.get().map((code, place) => {
      const text = `${place > 0 && path.at(-1) === "any" ? "or" : words} ${label(code)}`;
      return condition(path, list.get(), text, () => list.remove(code));
    });
  const result = ([name, wanted]) =>
    condition(["observations", name], wanted, resultInWords(name, wanted), () => results.remove(name));
  return [
    sex.value && condition(["sex"], sex.value, sex.value, blank(sex)),
    rangeInWords(age) && condition(["age"], wholeYears(age), `age ${rangeInWords(age)}`, ages.clear),
    rangeInWords(start) && condition(["start"], start, `seen ${rangeInWords(start, day, "until")}`, dates.clear),
    tag.value &&
      condition(["tags", tag.value], tagValue.value, `${tag.value} is ${tagValue.value}`, blank(tag, tagValue)),
    ...lists.flatMap(codes),
    ...Object.entries(results.get()).map(result),
  ].filter(Boolean);
}

function chip({ text, remove }) {
  const drop = () => {
    remove();
    submit();
  };
  return h("span.tag.accent.chip", {}, text, button(".icon", "×", drop, { "aria-label": `Remove filter: ${text}` }));
}

function read() {
  const [filter, found] = [{}, conditions()];
  for (const { path, value } of found) {
    const parent = path.slice(0, -1).reduce((above, name) => (above[name] ??= Object.create(null)), filter);
    parent[path.at(-1)] = value;
  }
  const query = { filter, k: k.valueAsNumber, cohort: cohort.valueAsNumber, horizons: JSON.parse(horizons.value) };
  applied = { query, words: found.map(({ text }) => text) };
  fill(byId("filter-summary"), found.map(chip), !found.length && "No filter: all stored patients are searched");
  disclose(toggle, false);
}

function offerTags() {
  const options = (values) => [...values].sort().map((value) => h("option", { value }));
  fill(byId("tag-names"), options(tagsSeen.keys()));
  fill(byId("tag-values"), options(tagsSeen.get(tag.value) ?? []));
  [tag.required, tagValue.required] = [tagValue.value !== "", tag.value !== ""];
}

/** The form opens if something in it is unfinished, so that the browser can point at it. */
function submit() {
  offerTags();
  if (!form.checkValidity()) disclose(toggle, true);
  form.requestSubmit();
}

/** The fields of a /retrieve query, as they were last applied. */
export const options = () => applied.query;

export const inWords = () => applied.words;

export function whenApplied(listener) {
  onApply = listener;
}

export function isRequired(field, code) {
  const { diagnoses, observations } = applied.query.filter;
  return field === "diagnoses" ? diagnoses?.all?.includes(code) : observations?.[code] !== undefined;
}

export function require(field, code, wanted) {
  if (field === "diagnoses") lists[0].list.add(code);
  else results.add(code, wanted);
  submit();
}

/** The API lists no tags, so those of the records that have been shown are offered. */
export function noteTags(encounters) {
  for (const [name, value] of encounters.flatMap(({ tags = {} }) => Object.entries(tags))) {
    tagsSeen.set(name, (tagsSeen.get(name) ?? new Set()).add(value));
  }
  offerTags();
}

export function reset() {
  form.reset();
  [ages, dates].forEach((range) => range.clear());
  [results, ...lists.map(({ list }) => list)].forEach((list) => list.set());
  offerTags();
  read();
}

export function clear() {
  reset();
  submit();
}

fill(
  byId("filter-codes"),
  lists.map(({ list }) => list.element),
);
fill(byId("filter-results"), results.element);
form.addEventListener("input", offerTags);
byId("filters-clear").addEventListener("click", clear);
onSubmit(form, async () => {
  await settled();
  if (!form.reportValidity()) return;
  read();
  toggle.focus();
  onApply();
});
read();
