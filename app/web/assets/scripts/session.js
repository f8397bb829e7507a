// Who is signed in, what they may see, and when that ends.

import { call, setKey } from "./api.js";

let session;

export const may = (scope) => session?.scopes.includes(scope) ?? false;

/** Without this, a person gets summaries alone. */
export const maySeeRecords = () => may("query");

/** A new page is the one sure way to leave nothing of a patient behind. */
function leave(reason) {
  setKey(null);
  location.hash = reason ? `failed=${reason}` : "";
  location.reload();
}

/** Asking is not activity, so an idle sign-in still ends, and its 401 then clears the screen. */
function checkWhenDue({ ends_in: seconds }) {
  if (seconds === null) return;
  const again = () =>
    call("session").then(checkWhenDue, (error) =>
      error.status !== 429 ? leave("ended") : checkWhenDue({ ends_in: 30 }),
    );
  setTimeout(again, 1000 * (seconds + 1));
}

/** Throws a Problem unless this tab has a key or a sign-in that the server accepts. */
export async function start() {
  session = await call("session");
  checkWhenDue(session);
  return session;
}

export async function signOut() {
  if (session.via === "key" || session.via === "token") return leave();
  await call("sign-out", { body: {} }).then(
    () => leave(),
    () => leave("sign_out"),
  );
}

addEventListener("refused", () => session && leave(session.via === "key" ? "revoked" : "ended"));
