// The models, each with its scores beside the baselines on held-out patients.

import { call } from "./api.js";
import { bar } from "./bar.js";
import { label, learn } from "./codebook.js";
import { button, byId, h, heads } from "./dom.js";
import { capital, counted, moment } from "./format.js";
import { reindex } from "./reindex.js";
import { notices, present, state } from "./states.js";

const TASKS = { retrieval: ["Similar patients", "TF-IDF"], prediction: ["Next diagnoses", "Own history"] };
const MEANINGS = {
  "ndcg@10": "Likeness of the neighbours’ treatments",
  "diagnosis_overlap@10": "Diagnoses shared with neighbours",
  "cohort_skill@50": "The cohort’s gain on the base rate",
  "map@10": "Neighbours with a shared treatment",
  "recall@10": "Next diagnoses found",
  "new_recall@10": "New diagnoses found",
  "principal@5": "Principal diagnosis found",
};
const score = (value) => value?.toFixed(3) ?? "–";

function scores([task, metrics]) {
  const [title, rival] = TASKS[task];
  const row = ([metric, { model, baseline, interval }]) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, MEANINGS[metric], " ", h("span.code", {}, metric)),
      h("td.plot", {}, bar({ value: model, interval, mark: baseline })),
      h("td.figure", {}, h("strong", {}, score(model)), " ", h("small", {}, interval?.map(score).join(" to "))),
      h("td.overall", {}, score(baseline)),
    );
  const head = heads(title, h("span.scale", {}, "0–1"), "Model, 95% interval", ["Baseline", h("br"), rival]);
  return h("table.rates", {}, head, h("tbody", {}, Object.entries(metrics).map(row)));
}

function header({ id, created, active, card }) {
  const trained = counted(card.data.train.encounters, "encounter");
  const tested = counted(card.data.held_out.patients, "other patient");
  const about = h("small", {}, `Trained on ${trained}, scored on ${tested}. Added ${moment(created)}`);
  const verb = active ? "Re-index" : "Activate";
  const start = () => {
    if (active || confirm(`Switch every answer to model ${id}?`)) reindex(id, showModels);
  };
  const title = h("h3", {}, id, " ", active && h("span.tag.accent", {}, "Active"), " ", about);
  return h("div.row", {}, title, button("", verb, start, { "aria-label": `${verb} ${id}` }));
}

function modelCard(model) {
  const { card } = model;
  const outcome = ([name, informative]) =>
    h(informative ? "span.tag.accent" : "span.tag", {}, `${label(name)}: ${informative ? "" : "not "}informative`);
  const lack = ([part, why]) => ({ detail: `No ${part}. ${capital(why)}`, items: [] });
  return h(
    "article.card.model",
    {},
    header(model),
    h("p", {}, card.verdict),
    notices([...Object.entries(card.skipped).map(lack), ...card.notices]),
    h("div.scores", {}, Object.entries(card.scores).map(scores)),
    h("p.outcomes", {}, Object.entries(card.informative).map(outcome)),
  );
}

async function page(cursor, signal) {
  const { items, next } = await call("admin/models", { query: { limit: 10, ...(cursor && { cursor }) }, signal });
  const outcomes = items.flatMap(({ card }) => Object.keys(card.informative));
  await learn(outcomes, signal);
  if (!items.length) return state("There is no model yet", "Load encounters, and run “nearcase train”");
  const older = h("div");
  older.append(button("", "Show older models", () => present(older, (own) => page(next, own))));
  return [items.map(modelCard), next && older];
}

export const showModels = () => present(byId("models"), (signal) => page(null, signal));
