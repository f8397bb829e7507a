// The ways into the editor besides typing: a stored patient, and a pasted record.

import { call, Problem } from "./api.js";
import { byId, fill, onSubmit } from "./dom.js";
import { load } from "./editor.js";
import { sentence } from "./states.js";

// These come after the server has validated the record, so it can be loaded, and the answers will say what is lacking.
const VALID = ["no_model", "no_predictor", "nothing_usable"];
const dialog = byId("paste");
const pasteForm = byId("paste-form");
let controller;

export const cancelLoading = () => controller?.abort();

/** A later attempt cancels this one, so that a slow reply never replaces the patient who was chosen after it. */
async function attempt(form, message, find) {
  cancelLoading();
  const { signal } = (controller = new AbortController());
  fill(message);
  form.setAttribute("aria-busy", "true");
  try {
    await load(await find(signal), signal);
    form.reset();
    dialog.close();
  } catch (error) {
    if (!signal.aborted) fill(message, sentence(error.message));
  }
  form.removeAttribute("aria-busy");
}

export function openStored(kind, id) {
  return attempt(byId("open"), byId("open-error"), async (signal) => {
    const read = (path, name) => call(`${path}/${encodeURIComponent(name)}`, { signal });
    const chosen = kind === "encounters" ? await read(kind, id) : undefined;
    const encounters = await read("patients", chosen?.patient_id ?? id);
    const place = chosen && encounters.findIndex((encounter) => encounter.encounter_id === id);
    return { encounters, place, origin: `Stored patient ${encounters[0].patient_id}` };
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
  return { encounters: answer.history ?? [answer.query], origin: "Pasted FHIR Bundle", warnings };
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

async function fromText(text, signal) {
  const titles = new Map();
  const parsed = parse(text, titles);
  const given = parsed.bundle ?? parsed.history ?? (parsed.resourceType ? parsed : (parsed.encounter ?? parsed));
  if (given.resourceType) return { ...(await fromBundle(given, signal)), titles };
  const history = [given].flat();
  await call("predict", { body: { history, k: 1 }, signal }).catch((error) => {
    if (!VALID.includes(error.code)) throw error;
  });
  return { encounters: inOrder(history), origin: "Pasted record" };
}

onSubmit(byId("open"), ({ kind, stored }) => openStored(kind.value, stored.value));
onSubmit(pasteForm, ({ text }) => attempt(pasteForm, byId("paste-error"), (signal) => fromText(text.value, signal)));
pasteForm.elements.file.addEventListener("change", async ({ target }) => {
  if (target.files.length) pasteForm.elements.text.value = await target.files[0].text();
});
byId("paste-open").addEventListener("click", () => dialog.showModal());
byId("paste-cancel").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", cancelLoading);
