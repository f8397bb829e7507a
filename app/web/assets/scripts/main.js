// Signing in and out, and which view is shown.

import "./answers.js";
import { call, setSession, signedIn } from "./api.js";
import { showAudit } from "./audit.js";
import { byId, fill, onSubmit } from "./dom.js";
import { showModels } from "./models.js";
import { openStored } from "./sources.js";
import { sentence } from "./states.js";

const signIn = byId("sign-in");
const links = [...byId("views").children];
let used = false;

function show(view) {
  for (const name of ["sign-in", "patient", "admin"]) byId(`${name}-view`).hidden = name !== view;
  for (const link of links) link.setAttribute("aria-current", String(link.dataset.view === view));
  byId("views").hidden = byId("sign-out").hidden = view === "sign-in";
  used ||= view !== "sign-in";
  if (view === "sign-in") signIn.elements.key.focus();
  if (view === "admin") [showModels, showAudit].forEach((draw) => draw());
}

async function enter(session) {
  setSession(session);
  fill(byId("sign-in-error"));
  try {
    await call("codes/describe", { body: { codes: [] } });
  } catch (error) {
    setSession(null);
    fill(byId("sign-in-error"), sentence(error.message));
    show("sign-in");
    return false;
  }
  signIn.reset();
  show("patient");
  return true;
}

/** A new page is the one sure way to leave nothing of a patient behind. */
function leave(reason) {
  setSession(null);
  location.hash = reason;
  location.reload();
}

onSubmit(signIn, async ({ key, person }) => {
  if (await enter({ key: key.value.trim(), person: person.value.trim() })) byId("editor").elements.age.focus();
});
links.forEach((link) => link.addEventListener("click", () => show(link.dataset.view)));
byId("sign-out").addEventListener("click", () => leave(""));
addEventListener("refused", () => used && leave("refused"));
addEventListener("hashchange", () => location.reload());

// The demo's link has the key in its fragment, which is never sent, and is taken out of the address bar at once.
const fragment = new URLSearchParams(location.hash.slice(1));
history.replaceState(null, "", location.pathname);
if (fragment.has("refused")) fill(byId("sign-in-error"), "Your key is no longer accepted. It may have been revoked.");
if (fragment.has("key")) await enter({ key: fragment.get("key") });
else show(signedIn() ? "patient" : "sign-in");
if (signedIn() && fragment.has("encounter")) openStored("encounters", fragment.get("encounter"));
