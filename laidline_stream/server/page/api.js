// Requests to the server, with the token, and each way that they fail in plain words.

import { sentence } from "./format.js";

const PATIENCE_MS = 12_000; // the server waits up to 9 s for a slow database

export class Failure extends Error {
  constructor(message, status = 0, answer = null) {
    super(message);
    this.status = status;
    this.answer = answer;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  clear: () => sessionStorage.removeItem("token"),
};

/** As a Basic password, since a header cannot hold letters outside Latin-1. */
function authorization() {
  const bytes = new TextEncoder().encode(`:${token.get()}`);
  return token.get() ? { Authorization: `Basic ${btoa(String.fromCharCode(...bytes))}` } : {};
}

function explain(status, cause) {
  if (status === 401) return token.get() ? "The server did not accept that token." : "Sign in first.";
  const said = cause ? sentence(cause) : `The server, or a proxy before it, answered with error ${status}.`;
  if (status !== 403 || !token.get()) return said;
  return `Your token does not allow this. ${said} Sign out to use another, or ask whoever runs this server.`;
}

/** Gives the `response`, and its `body` as read by the method that `as` names. Throws `Failure`. */
export async function request(path, { as = "json", signal = AbortSignal.timeout(PATIENCE_MS), ...options } = {}) {
  try {
    const response = await fetch(path, { ...options, signal, headers: { ...options.headers, ...authorization() } });
    if (response.ok) return { response, body: await response[as]() };
    const answer = await response.json().catch(() => null);
    throw new Failure(explain(response.status, answer?.error), response.status, answer);
  } catch (error) {
    if (error instanceof Failure) throw error;
    if (error.name === "SyntaxError") throw new Failure("Something other than the server answered, such as a proxy.");
    throw new Failure(error.name === "TimeoutError" ? "The server is not answering." : "The server cannot be reached.");
  }
}

/** Empty values are left out. */
export function withQuery(path, fields) {
  const query = new URLSearchParams(Object.entries(fields).filter(([, value]) => value || value === 0));
  return query.size ? `${path}?${query}` : path;
}

export const get = async (path, fields = {}) => (await request(withQuery(path, fields))).body;
