// The audit trail, newest first. For one patient, it begins with the people who saw their record.

import { call } from "../api.js";
import { save } from "../csv.js";
import { button, byId, fill, h, heads, onSubmit } from "../dom.js";
import { capital, counted, dotted, moment } from "../format.js";
import { present, sentence, state } from "../states.js";

const NAMED = 200;
const ACTIONS = new Map([
  ["POST /retrieve", "Found similar patients"],
  ["POST /predict", "Predicted diagnoses"],
  ["POST /encounters", "Stored encounters"],
  ["GET /encounters/{id}", "Read an encounter"],
  ["GET /patients/{id}", "Read a patient"],
  ["DELETE /encounters/{id}", "Deleted an encounter"],
  ["DELETE /patients/{id}", "Erased a patient"],
  ["GET /codes", "Searched codes"],
  ["POST /codes/describe", "Looked up codes"],
  ["GET /admin/audit", "Read the audit trail"],
  ["GET /admin/audit/people", "Listed who saw a patient"],
  ["GET /admin/audit/export", "Exported the audit trail"],
  ["GET /admin/jobs", "Listed jobs"],
  ["POST /launch/chart", "Read a chart from the EHR"],
  ["GET /admin/models", "Listed models"],
  ["GET /admin/jobs/{id}", "Checked a re-index"],
  ["POST /admin/reindex", "Started a re-index"],
  ["POST /cds-services/similar-patients", "EHR card: similar patients"],
  ["POST /cds-services/next-diagnoses", "EHR card: next diagnoses"],
]);
const PARTS = { subjects: "The subject", shown: "Shown as a similar patient", small_cohort: "In a small cohort" };
const SUCCESSES = { ok: "OK", batch: "OK", started: "Started" };
const form = byId("audit-search");

/** Each cell carries its column's title, which a narrow screen shows in place of the table's head. */
function table(titles) {
  const body = h("tbody");
  const row = (cells) =>
    h(
      "tr",
      {},
      cells.map((cell, column) => h("td", { "data-title": titles[column] }, cell)),
    );
  return { element: h("table", {}, heads(...titles), body), add: (rows) => body.append(...rows.map(row)), body };
}

function who({ actor, acting_user: person, client }) {
  return [person ?? actor ?? "Unknown", " ", h("span.muted", {}, dotted(person !== actor && person && actor, client))];
}

function idList(ids) {
  if (ids.length <= 2) return ids.join(", ");
  const rest = ids.length > NAMED ? ` and ${counted(ids.length - NAMED, "other")}` : "";
  return h("details", {}, h("summary", {}, counted(ids.length, "patient")), ids.slice(0, NAMED).join(", "), rest);
}

/** The role of `patient` in an entry, or every patient's role if none is given. Release 0.1.0 recorded no roles. */
function parts(entry, patient) {
  const groups = Object.entries(PARTS).filter(([part]) => entry[part]?.length);
  if (patient)
    return dotted(...groups.map(([part, words]) => entry[part].includes(patient) && words)) || "Not recorded";
  if (!groups.length) return idList(entry.patients);
  return groups.map(([part, words]) => h("div", {}, h("small", {}, words), " ", idList(entry[part])));
}

function entryCells(entry, patient) {
  const { at, action, target, outcome, model } = entry;
  return [
    moment(at),
    who(entry),
    [ACTIONS.get(action) ?? capital(action), " ", h("span.muted", {}, target)],
    parts(entry, patient),
    model,
    SUCCESSES[outcome] ?? h("span.tag.bad", {}, outcome.replaceAll("_", " ")),
  ];
}

/** A typed date is in the browser's time zone, like the times on the page. */
function search() {
  const { patient_id: patient, actor, since, until, routine } = form.elements;
  const time = ({ value }, clock) => value && new Date(`${value}T${clock}`).toISOString();
  const fields = {
    patient_id: patient.value.trim(),
    actor: actor.value.trim(),
    since: time(since, "00:00"),
    until: time(until, "23:59:59.999"),
    with_patients: !routine.checked,
  };
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value));
}

async function people({ actor, with_patients, ...query }, signal) {
  const { items } = await call("admin/audit/people", { query, signal });
  const list = table(["Who", ...Object.values(PARTS), "First", "Last"]);
  const times = (count) => (count ? counted(count, "time") : "");
  list.add(
    items.map((it) => [
      who(it),
      ...[it.subject, it.shown, it.small_cohort].map(times),
      moment(it.first),
      moment(it.last),
    ]),
  );
  const title = `${counted(items.length, "person or key", "people or keys")} had answers about ${query.patient_id}`;
  return h("div.card.trail.people", {}, h("h3", {}, title), items.length > 0 && list.element);
}

async function entries(query, signal) {
  const list = table(["When", "Who", "What", query.patient_id ? "This patient’s part" : "Patients", "Model", "Result"]);
  const footer = h("div");

  async function extend(cursor, own) {
    const { items, next } = await call("admin/audit", {
      query: { ...query, limit: 50, ...(cursor && { cursor }) },
      signal: own,
    });
    list.add(items.map((entry) => entryCells(entry, query.patient_id)));
    if (next) return button("", "Show older entries", () => present(footer, (later) => extend(next, later)));
    return list.body.rows.length ? "" : state("No entry matches", "An id or a name must match exactly");
  }

  footer.append(await extend(null, signal));
  return h("div.card.trail.entries", {}, list.element, footer);
}

export function showAudit() {
  const query = search();
  present(byId("audit"), (signal) => Promise.all([query.patient_id && people(query, signal), entries(query, signal)]));
}

async function download() {
  fill(byId("audit-error"));
  try {
    save(
      await call("admin/audit/export", { query: search() }),
      `nearcase-audit-${new Date().toISOString().slice(0, 10)}.csv`,
    );
  } catch (error) {
    fill(byId("audit-error"), sentence(error.message));
  }
}

onSubmit(form, showAudit);
form.elements.routine.addEventListener("change", showAudit);
byId("audit-export").addEventListener("click", download);
