// Calls to the gateway. The password is kept in this module's memory, and nowhere else.

let login = {};

class Refused extends Error {
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

export function logIn(user, password) {
  const utf8 = new TextEncoder().encode(`${user}:${password}`);
  login = { Authorization: `Basic ${btoa(String.fromCharCode(...utf8))}` };
}

export const isLoggedIn = () => "Authorization" in login;

async function call(path, { headers, ...options }) {
  const response = await fetch(`console/${path}`, { ...options, headers: { ...login, ...headers } });
  if (!response.ok) throw new Refused(response.status, (await response.text()) || `HTTP ${response.status}`);
  return response;
}

/** A gateway whose discovery is frozen takes 3 seconds to say so. */
export const getState = async () => (await call("state", { signal: AbortSignal.timeout(8000) })).json();

/** Aborting stops the query. */
export const post = (asked, signal) =>
  call("query", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(asked), signal });

export const runQuery = async (asked, signal) => (await post(asked, signal)).json();
