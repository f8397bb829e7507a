// Calls to the public API, with this tab's key or else the sign-in's cookie.
// Paths are relative, so a proxy may serve the page under a prefix.

import { capital } from "./format.js";

const STORED = "nearcase";
const storage = tabStorage();
let credentials = JSON.parse(storage?.getItem(STORED) ?? "null");

/** A browser may deny session storage inside an EHR's frame. A key then lasts until the page is reloaded. */
function tabStorage() {
  try {
    return sessionStorage;
  } catch {
    return undefined;
  }
}

/** Where in the question a fault lies, such as "encounter 2, age" for `history[1].age`. */
function placeInWords(field = "") {
  return field
    .replace(/^(history|encounter|bundle|filter)(\.|$)/, "")
    .replace(/^history\[/, "encounter[")
    .replace(/\[(\d+)\]/g, (_, place) => ` ${Number(place) + 1}`)
    .replace(/\bdiagnoses(?= \d)/, "diagnosis")
    .replace(/\b(procedure|medication)s(?= \d)/, "$1")
    .replace(/\bobservations\./, "result ")
    .replace(/\.resource\b/, "")
    .replace(/\.(?=[a-z])/g, ", ");
}

export class Problem extends Error {
  constructor({ code, detail, field, status }) {
    const place = placeInWords(field);
    super(place ? `${capital(place)}: ${detail}` : detail);
    Object.assign(this, { code, status });
  }
}

/** Keeps `{key, person}` for this tab, or with null forgets them. */
export function setKey(given) {
  credentials = given;
  if (given) storage?.setItem(STORED, JSON.stringify(given));
  else storage?.removeItem(STORED);
}

function headers(body) {
  const { key, person } = credentials ?? {};
  return {
    "X-Requested-With": "nearcase", // another site cannot send this, so the server takes the cookie only with it
    ...(key && { Authorization: `Bearer ${encodeURIComponent(key)}` }),
    ...(person && { "X-Acting-User": encodeURIComponent(person) }),
    ...(body && { "Content-Type": "application/json" }),
  };
}

/** A GET, or a POST of `body`. Gives the JSON, or else a Blob. Throws a Problem, and on a 401 raises `refused`. */
export async function call(path, { query, body, signal } = {}) {
  const post = body && { method: "POST", body: JSON.stringify(body) };
  const address = query ? `${path}?${new URLSearchParams(query)}` : path;
  let reply, answer;
  try {
    reply = await fetch(address, { headers: headers(body), signal, ...post });
    const isFile = reply.status === 204 || reply.headers.has("Content-Disposition");
    answer = await (isFile ? reply.blob() : reply.json());
  } catch {
    signal?.throwIfAborted();
    const detail = reply
      ? `The server’s reply (status ${reply.status}) could not be read`
      : "The server did not answer";
    throw new Problem({ code: "unreachable", detail });
  }
  if (reply.ok) return answer;
  if (reply.status === 401) dispatchEvent(new Event("refused"));
  throw new Problem(answer);
}

/** A stored patient's encounters, oldest first. */
export const readPatient = (id, signal) => call(`patients/${encodeURIComponent(id)}`, { signal });
