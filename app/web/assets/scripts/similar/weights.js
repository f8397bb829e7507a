// How much each part of the score counts.

import { byId, fill, h, option } from "../dom.js";
import { percent } from "../format.js";
import { disclose } from "../tabs.js";

export const PARTS = {
  diagnoses: "Diagnoses",
  procedures: "Procedures",
  age: "Age",
  sex: "Sex",
  results: "Results",
  findings: "Findings",
  history: "History",
  treatment: "Likely treatment",
  outcome: "Likely outcome",
};
const FACTORS = { Ignore: 0, Less: 0.5, Usual: 1, More: 2, "Much more": 5 };
const [form, toggle] = [byId("weights"), byId("weights-toggle")];

const controls = Object.entries(PARTS).map(([part, title]) => {
  const choices = Object.entries(FACTORS).map(([text, factor]) => option(text, factor, factor === 1));
  const [select, share] = [h("select", { "aria-label": `Weight of ${title.toLowerCase()}` }, choices), h("small")];
  return { part, select, share, element: h("label", {}, h("span", {}, title, " ", share), select) };
});
const altered = () => controls.filter(({ select }) => select.value !== "1");

/** The `weights` of a query, or nothing while each is as usual. */
export function chosen() {
  return altered().length ? Object.fromEntries(altered().map(({ part, select }) => [part, +select.value])) : undefined;
}

export const inWords = () =>
  altered().map(({ part, select }) => `${PARTS[part]}: ${select.selectedOptions[0].text.toLowerCase()}`);

/** Shows the weights that an answer used. A part of which the patient's entry says nothing has none. */
export function showUsed(weights) {
  toggle.hidden = !weights;
  if (!weights) disclose(toggle, false);
  for (const control of controls) {
    const used = weights?.[control.part];
    control.element.hidden = used === undefined && !altered().includes(control);
    fill(control.share, percent(used ?? 0));
  }
}

export function reset() {
  form.reset();
  disclose(toggle, false);
}

export function whenChanged(listener) {
  form.addEventListener("change", listener);
  byId("weights-reset").addEventListener("click", () => {
    form.reset();
    listener();
  });
}

fill(
  byId("weight-parts"),
  controls.map(({ element }) => element),
);
