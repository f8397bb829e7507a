// The models, each with how it was trained and its scores beside the baselines on held-out patients.

import { call } from "../api.js";
import { bar } from "../bar.js";
import { shortened } from "../card.js";
import { label, learn } from "../codebook.js";
import { button, byId, h, heads } from "../dom.js";
import { capital, counted, dotted, moment } from "../format.js";
import { notices, present, state } from "../states.js";
import { reindex } from "./jobs.js";

const TASKS = {
  retrieval: ["Similar patients", "TF-IDF"],
  brief_retrieval: ["Similar patients, from a brief entry", "TF-IDF"],
  prediction: ["Next diagnoses", "Own history"],
};
const LABELS = { medications: "treatments", diagnoses: "diagnoses", procedures: "procedures" };
const HEADLINES = 3;
const score = (value) => value?.toFixed(3) ?? "–";
let active;

/** The metrics' names, the most important first. `labels` is the field that the model was trained to predict. */
const meanings = (labels) => ({
  likeness: "Likeness of diagnoses, results and age",
  "drug_skill@10": `True shares of ${labels}, 10 nearest`,
  "drug_skill@50": `True shares of ${labels}, 50 nearest`,
  "principal@10": "Same main diagnosis",
  "rare@10": "Same rare diagnosis",
  "same_reason@10": "Same reason for the visit",
  "category@50": "Same category in the cohort",
  "both@10": "Both main diagnoses",
  "abnormal@10": "Same unusual result",
  "age@10": "Similar age",
  "ndcg@10": `Same ${labels}`,
  "diagnosis_overlap@10": "Shared diagnoses",
  "cohort_skill@50": `Cohort’s forecast of ${labels}`,
  "map@10": `Any shared ${labels}`,
  "recall@10": "Next diagnoses found",
  "new_recall@10": "New diagnoses found",
  "principal@5": "Principal diagnosis found",
});

function scores(task, metrics, labels) {
  const [title, rival] = TASKS[task];
  const row = (metric, words, { model, baseline, interval }) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, words, " ", h("span.code", {}, metric)),
      h("td.plot", {}, bar({ value: model, interval, mark: baseline })),
      h("td.figure", {}, h("strong", {}, score(model)), " ", h("small", {}, interval?.map(score).join(" to "))),
      h("td.overall", {}, score(baseline)),
    );
  const head = heads(title, h("span.scale", {}, "0–1"), "Model, 95% interval", ["Baseline", h("br"), rival]);
  const scored = Object.entries(meanings(labels)).filter(([metric]) => metric in metrics);
  const [body, more] = shortened(
    scored.map(([metric, words]) => row(metric, words, metrics[metric])),
    HEADLINES,
    "scores",
  );
  return h("div", {}, h("table.rates", {}, head, body), more);
}

function header(model, labels) {
  const { id, created, card } = model;
  const about = dotted(
    `Method: ${card.settings.method}`,
    `labels: ${labels}`,
    `trained on ${counted(card.data.train.encounters, "encounter")}`,
    `scored on ${counted(card.data.held_out.patients, "other patient")}`,
    `added ${moment(created)}`,
  );
  const verb = model.active ? "Re-index" : "Activate";
  const start = () => (model.active || confirm(`Switch every answer to model ${id}?`)) && reindex(id, active);
  const title = h("h3", {}, id, " ", model.active && h("span.tag.accent", {}, "Active"));
  return h(
    "header",
    {},
    h("div.row", {}, title, button("", verb, start, { "aria-label": `${verb} ${id}` })),
    h("p.muted", {}, about),
  );
}

function modelCard(model) {
  const { card } = model;
  const labels = LABELS[card.settings.labels] ?? card.settings.labels;
  const outcome = ([name, informative]) =>
    h(informative ? "span.tag.accent" : "span.tag", {}, `${label(name)}: ${informative ? "" : "not "}informative`);
  const lack = ([part, why]) => ({ detail: `No ${part}. ${capital(why)}`, items: [] });
  return h(
    "article.card.model",
    {},
    header(model, labels),
    h("p", {}, card.verdict),
    notices([...Object.entries(card.skipped).map(lack), ...card.notices]),
    h(
      "div.scores",
      {},
      Object.entries(card.scores).map(([task, metrics]) => scores(task, metrics, labels)),
    ),
    h("p.outcomes", {}, Object.entries(card.informative).map(outcome)),
  );
}

async function page(cursor, signal) {
  const { items, next } = await call("admin/models", { query: { limit: 10, ...(cursor && { cursor }) }, signal });
  const outcomes = items.flatMap(({ card }) => Object.keys(card.informative));
  await learn(outcomes, signal);
  if (!items.length) return state("There is no model yet", "Load encounters, and run “nearcase train”");
  active = items.find((model) => model.active)?.id ?? (cursor ? active : undefined);
  const older = h("div");
  older.append(button("", "Show older models", () => present(older, (own) => page(next, own))));
  return [items.map(modelCard), next && older];
}

export const showModels = () => present(byId("models"), (signal) => page(null, signal));
