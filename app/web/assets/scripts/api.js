// Calls to the public API, with the key of this tab. Paths are relative, so a proxy may serve the page under a prefix.

const STORED = "nearcase";
let session = JSON.parse(sessionStorage.getItem(STORED));

export class Problem extends Error {
  constructor({ code, detail, field, status }) {
    super(field ? `${field}: ${detail}` : detail);
    Object.assign(this, { code, detail, status });
  }
}

export const signedIn = () => session !== null;

export function setSession(given) {
  session = given;
  if (given) sessionStorage.setItem(STORED, JSON.stringify(given));
  else sessionStorage.removeItem(STORED);
}

// A header is bytes, and the server reads them as UTF-8.
const asHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/** A GET, or a POST of `body`. Throws a Problem, and raises the `refused` event for a key that is no good. */
export async function call(path, { query, body, signal } = {}) {
  const headers = { Authorization: `Bearer ${asHeader(session?.key ?? "")}` };
  if (session?.person) headers["X-Acting-User"] = asHeader(session.person);
  const post = body && {
    method: "POST",
    body: JSON.stringify(body),
    headers: { ...headers, "Content-Type": "application/json" },
  };
  let reply, answer;
  try {
    reply = await fetch(query ? `${path}?${new URLSearchParams(query)}` : path, { headers, signal, ...post });
    answer = await reply.json();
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
