// Who is signed in, what they may see, and when that ends.

import { call, setKey } from "./api.js";

let session;

export const may = (scope) => session?.scopes.includes(scope) ?? false;

/** A person who may not see records gets only summaries. */
export const maySeeRecords = () => may("query");

/** Reloads the page, which is the only sure way to clear all patient data from it. */
function leave(reason) {
  setKey(null);
  location.hash = reason ? `failed=${reason}` : "";
  location.reload();
}

/** Polling does not extend a sign-in, so an idle one still expires, and the 401 then clears the screen. */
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
