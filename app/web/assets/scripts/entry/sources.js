// The ways into the editor besides typing: a stored patient, and a pasted record.

import { call, Problem, readPatient } from "../api.js";
import { byId, fill, onSubmit } from "../dom.js";
import { maySeeRecords } from "../session.js";
import { sentence } from "../states.js";
import * as editor from "./editor.js";

// The server gives these errors only for a valid record, so it is loaded, and the answers explain what is missing.
const VALID = ["no_model", "no_predictor", "nothing_usable"];
const dialog = byId("paste");
const [openForm, pasteForm] = [byId("open"), byId("paste-form")];
let controller;

function cancelLoading() {
  controller?.abort();
  for (const form of [openForm, pasteForm]) form.removeAttribute("aria-busy");
}

/** Any edit of the form cancels this request, so that a slow reply never replaces a later choice. */
async function attempt(form, message, find) {
  cancelLoading();
  const { signal } = (controller = new AbortController());
  fill(message);
  form.setAttribute("aria-busy", "true");
  try {
    await editor.load(await find(signal), signal);
  } catch (error) {
    if (signal.aborted) return;
    fill(message, sentence(error.message));
    form.removeAttribute("aria-busy");
  }
}

/** A copied id often has spaces around it. They are kept only if the id is not found without them. */
function readTyped(kind, id, signal) {
  const read = (name) => call(`${kind}/${encodeURIComponent(name)}`, { signal });
  if (id === id.trim() || !id.trim()) return read(id);
  return read(id.trim()).catch((error) => (error.status === 404 ? read(id) : Promise.reject(error)));
}

export function openStored(kind, id) {
  return attempt(openForm, byId("open-error"), async (signal) => {
    const found = await readTyped(kind, id, signal);
    const isChosen = (encounter) => encounter.encounter_id === found.encounter_id;
    const encounters = kind === "patients" ? found : await readPatient(found.patient_id, signal);
    const place = kind === "patients" ? undefined : encounters.findIndex(isChosen);
    return { encounters, place, whole: true, origin: `Stored patient ${encounters[0].patient_id}` };
  });
}

/** Drops nulls, which mean missing, and notes the display text of each FHIR coding in `titles`. */
function parse(text, titles) {
  const visit = (_, value) => {
    if (typeof value?.display === "string") titles.set(value.code, value.display);
    return value ?? undefined;
  };
  try {
    return JSON.parse(text, visit) ?? {};
  } catch (error) {
    throw new Problem({ code: "invalid_json", detail: `This is not valid JSON. ${error.message}` });
  }
}

async function fromBundle(bundle, signal) {
  const answer = await call("predict", { body: { bundle, k: 1 }, signal }).catch((error) => {
    if (!VALID.includes(error.code)) throw error;
    return call("retrieve", { body: { bundle, k: 1, cohort: 0 }, signal });
  });
  const warnings = answer.warnings.filter(({ code }) => ["left_out", "old_results"].includes(code));
  const encounters = answer.history;
  return {
    encounters: maySeeRecords() ? encounters : encounters.map(withoutIds),
    whole: true,
    origin: "Pasted FHIR Bundle",
    warnings,
  };
}

/** The server's order: by `start`, else by `sequence`, else as given. A time with no zone is UTC. */
function inOrder(encounters) {
  const time = ({ start }) => Date.parse(/[T ][\d:.]+$/.test(start) ? `${start}Z` : start);
  const ordered = [...encounters];
  for (const [field, key] of [
    ["sequence", (encounter) => encounter.sequence],
    ["start", time],
  ]) {
    const sorted = ordered.filter((encounter) => field in encounter).sort((a, b) => key(a) - key(b));
    ordered.forEach((encounter, place) => field in encounter && (ordered[place] = sorted.shift()));
  }
  return ordered;
}

/** The server refuses a summary query that contains an id. */
const withoutIds = ({ patient_id, encounter_id, ...encounter }) => encounter;

async function fromText(text, signal) {
  const titles = new Map();
  const parsed = parse(text, titles);
  const given = parsed.bundle ?? parsed.history ?? (parsed.resourceType ? parsed : (parsed.encounter ?? parsed));
  if (given.resourceType) return { ...(await fromBundle(given, signal)), titles };
  const history = [given].flat().map(maySeeRecords() ? (encounter) => encounter : withoutIds);
  await call("predict", { body: { history, k: 1 }, signal }).catch((error) => {
    if (!VALID.includes(error.code)) throw error;
  });
  return { encounters: inOrder(history), whole: Array.isArray(given), origin: "Pasted record" };
}

onSubmit(openForm, ({ kind, stored }) => openStored(kind.value, stored.value));
onSubmit(pasteForm, ({ text }) => attempt(pasteForm, byId("paste-error"), (signal) => fromText(text.value, signal)));
// A file is used at once. Putting megabytes into the text box would freeze the page.
pasteForm.elements.file.addEventListener("change", ({ target }) => {
  const [file] = target.files;
  target.value = "";
  if (file) attempt(pasteForm, byId("paste-error"), async (signal) => fromText(await file.text(), signal));
});
byId("paste-open").addEventListener("click", () => {
  cancelLoading();
  dialog.showModal();
});
byId("paste-cancel").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => pasteForm.hasAttribute("aria-busy") && cancelLoading());
for (const action of ["input", "submit"]) editor.form.addEventListener(action, cancelLoading, { capture: true });
editor.form.addEventListener("reset", () => {
  cancelLoading();
  dialog.close();
  [openForm, pasteForm].forEach((form) => form.reset());
  [byId("open-error"), byId("paste-error")].forEach((message) => fill(message));
});
