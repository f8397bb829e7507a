// The audit trail, newest first.

import { call } from "./api.js";
import { button, byId, h, heads, onSubmit } from "./dom.js";
import { counted, moment } from "./format.js";
import { present, state } from "./states.js";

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
  ["GET /admin/models", "Listed models"],
  ["GET /admin/jobs/{id}", "Checked a re-index"],
  ["POST /admin/reindex", "Started a re-index"],
  ["POST /cds-services/similar-patients", "EHR card: similar patients"],
  ["POST /cds-services/next-diagnoses", "EHR card: next diagnoses"],
]);
const form = byId("audit-search");
const isRoutine = ({ action, outcome, target }) =>
  outcome === "ok" && (/ \/(codes|admin\/(jobs|models))/.test(action) || (action === "GET /admin/audit" && !target));

function patientsCell(ids) {
  if (ids.length <= 2) return ids.join(", ");
  const rest = ids.length > NAMED ? ` and ${counted(ids.length - NAMED, "other")}` : "";
  const summary = h("summary", {}, `${ids[0]} and ${counted(ids.length - 1, "other")}`);
  return h("details", {}, summary, ids.slice(0, NAMED).join(", "), rest);
}

function row({ at, actor, acting_user: person, client, action, target, outcome, model, patients }) {
  const cells = [
    moment(at),
    [person ?? actor ?? "Unknown", " ", h("span.muted", {}, [person && actor, client].filter(Boolean).join(" · "))],
    [ACTIONS.get(action) ?? action, " ", h("span.muted", {}, target)],
    patientsCell(patients),
    model,
    outcome === "ok" ? "OK" : h("span.tag.bad", {}, outcome.replaceAll("_", " ")),
  ];
  return h(
    "tr",
    {},
    cells.map((cell) => h("td", {}, cell)),
  );
}

async function trail(signal) {
  const { patient_id: patient, actor, routine } = form.elements;
  const search = Object.fromEntries(
    [patient, actor].filter(({ value }) => value).map(({ name, value }) => [name, value]),
  );
  const [body, footer] = [h("tbody"), h("div")];

  async function extend(cursor, own) {
    const { items, next } = await call("admin/audit", {
      query: { ...search, limit: 250, ...(cursor && { cursor }) },
      signal: own,
    });
    body.append(...items.filter((item) => routine.checked || !isRoutine(item)).map(row));
    if (next) return button("", "Show older entries", () => present(footer, (later) => extend(next, later)));
    return body.rows.length ? "" : state("No entry matches", "An id or a name must match exactly");
  }

  footer.append(await extend(null, signal));
  return h(
    "div.card.trail",
    {},
    h("table", {}, heads("When", "Who", "What", "Patients", "Model", "Result"), body),
    footer,
  );
}

export const showAudit = () => present(byId("audit"), trail);

onSubmit(form, showAudit);
form.elements.routine.addEventListener("change", showAudit);
