// Signing in and out, and which view is shown.

import { showAudit } from "./admin/audit.js";
import { watchJobs } from "./admin/jobs.js";
import { showModels } from "./admin/models.js";
import "./answers.js";
import { call, setKey } from "./api.js";
import { byId, fill, onSubmit } from "./dom.js";
import { openLaunched } from "./entry/launch.js";
import { openStored } from "./entry/sources.js";
import { may, maySeeRecords, signOut, start } from "./session.js";
import { sentence } from "./states.js";

const FAILURES = new Map([
  ["denied", "The sign-in was refused or cancelled."],
  ["ended", "Your sign-in has ended, and the patient has been cleared from the screen."],
  ["expired", "The sign-in took too long, or this browser blocks its cookies. Please start again."],
  ["no_access", "Your account has no access to Nearcase. Your administrator can give it."],
  ["no_patient", "The EHR named no patient. Open Nearcase from a patient’s chart."],
  ["provider_unavailable", "The sign-in service or the EHR does not answer. Try again shortly."],
  ["revoked", "Your key is no longer accepted. It may have been revoked."],
  ["sign_out", "The server could not be told to end your sign-in. Close the browser to be safe."],
  ["unknown_ehr", "This EHR is not set up to open Nearcase."],
]);
const UNVERIFIED = "Your sign-in could not be verified. The server’s log has the cause.";
const signIn = byId("sign-in");
const links = [...byId("views").children];

function show(view) {
  for (const name of ["sign-in", "patient", "admin"]) byId(`${name}-view`).hidden = name !== view;
  for (const link of links) link.setAttribute("aria-current", String(link.dataset.view === view));
  byId("views").hidden = !may("admin");
  byId("sign-out").hidden = view === "sign-in";
  if (view !== "admin") return;
  watchJobs(showModels);
  showModels();
  showAudit();
}

async function askToSignIn(message) {
  setKey(null);
  fill(byId("sign-in-error"), message);
  const { single_sign_on: offered } = await call("sign-in/options").catch(() => ({}));
  byId("single-sign-on").hidden = !offered;
  signIn.elements.use.classList.toggle("primary", !offered);
  show("sign-in");
  (offered ? signIn.querySelector("a") : signIn.elements.key).focus();
}

/** A refusal is shown as an error only if a `key` was given. Otherwise nobody has signed in yet. */
async function enter(key) {
  if (key) setKey(key);
  try {
    const { name } = await start();
    fill(byId("signed-in"), name);
  } catch (error) {
    await askToSignIn((key || error.status !== 401) && sentence(error.message));
    return false;
  }
  document.body.classList.toggle("summary-only", !maySeeRecords());
  signIn.reset();
  show("patient");
  return true;
}

async function arrive(fragment) {
  if (fragment.has("failed")) return askToSignIn(FAILURES.get(fragment.get("failed")) ?? UNVERIFIED);
  if (fragment.has("launch")) setKey(null);
  if (!(await enter(fragment.has("key") && { key: fragment.get("key") }))) return;
  if (fragment.has("launch")) openLaunched(fragment.get("launch"));
  else if (fragment.has("encounter")) openStored("encounters", fragment.get("encounter"));
}

onSubmit(signIn, async ({ key, person }) => {
  if (await enter({ key: key.value.trim(), person: person.value.trim() })) byId("editor").elements.age.focus();
});
links.forEach((link) => link.addEventListener("click", () => show(link.dataset.view)));
byId("sign-out").addEventListener("click", signOut);
addEventListener("hashchange", () => location.reload());

// The demo's link has a key in its fragment, which is never sent, and is taken out of the address bar at once.
// A launch's id stays there, so that a reload opens the same chart.
const fragment = new URLSearchParams(location.hash.slice(1));
if (!fragment.has("launch")) history.replaceState(null, "", location.pathname);
await arrive(fragment);
