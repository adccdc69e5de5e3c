// The JSON API. Addresses are relative, so that a reverse proxy can serve us under a path.

/** @import {Diagnostic, Listings, Reply, Session} from "./answers.js" */

const TOKEN = "freshgate.token";
/** For what the page asks for again and again. A command takes as long as it needs. */
export const POLL_PATIENCE_MS = 15_000;
const LOGOUT_PATIENCE_MS = 3000;

/** Tells of "ended" when the server no longer knows our login. */
export const sessionEvents = new EventTarget();

export class ApiError extends Error {
  /** @param {Diagnostic} diagnostic */
  constructor(diagnostic) {
    super(diagnostic.message);
    this.diagnostic = diagnostic;
  }
}

/**
 * @param {unknown} error Whatever was thrown.
 * @returns {Diagnostic}
 */
export function diagnose(error) {
  if (error instanceof ApiError) return error.diagnostic;
  reportError(error);
  return { message: "this page has met a fault of its own", hint: "Reload it." };
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options = {}, token = sessionStorage.getItem(TOKEN)) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${token}` };
  const unanswered = () => {
    const isCommand = options.method === "POST" && !/^session$|preview$/.test(path);
    throw new ApiError({
      message: "Freshgate does not answer",
      detail: isCommand ? "The command may have taken effect, wholly or in part." : null,
      hint: "Check the network, and that Freshgate runs.",
    });
  };
  const response = await fetch(`api/v1/${path}`, { ...options, headers }).catch(unanswered);
  if (response.status === 204) return null;
  const body = await response.json().catch(unanswered);
  if (response.ok) return body;
  if (response.status === 401 && token && token === sessionStorage.getItem(TOKEN)) {
    sessionStorage.removeItem(TOKEN);
    sessionEvents.dispatchEvent(new Event("ended"));
  }
  // A reverse proxy may have answered in our place.
  throw body?.error?.message ? new ApiError(body.error) : unanswered();
}

/**
 * @template {keyof Listings} Name
 * @param {Name} name
 * @param {Record<string, string | number | boolean>} options Empty ones are left out.
 * @returns {Promise<Listings[Name]>}
 */
export function list(name, options = {}) {
  const given = Object.entries(options).filter(([, value]) => value !== "");
  const query = new URLSearchParams(given.map(([key, value]) => [key, String(value)]));
  const signal = name.startsWith("source-") ? null : AbortSignal.timeout(POLL_PATIENCE_MS);
  return request(`${name}?${query}`, { signal });
}

/**
 * @template Row
 * @param {string} path
 * @param {Record<string, unknown>} options
 * @returns {Promise<Reply<Row>>}
 */
export function run(path, options = {}) {
  return request(path, { method: "POST", body: JSON.stringify(options) });
}

/**
 * @param {string} role
 * @param {string} password
 */
export async function logIn(role, password) {
  const body = JSON.stringify({ role, password });
  sessionStorage.setItem(TOKEN, (await request("session", { method: "POST", body })).token);
}

/**
 * The tab forgets the login at once. The server is told as soon as it can be reached.
 * @returns {Promise<boolean>} Whether it has been told by now.
 */
export async function logOut(token = sessionStorage.getItem(TOKEN)) {
  if (token === sessionStorage.getItem(TOKEN)) sessionStorage.removeItem(TOKEN);
  const signal = AbortSignal.timeout(LOGOUT_PATIENCE_MS);
  try {
    await request("session", { method: "DELETE", signal }, token);
    return true;
  } catch {
    setTimeout(() => logOut(token), LOGOUT_PATIENCE_MS);
    return false;
  }
}

/** @returns {Promise<Session | null>} */
export async function currentSession() {
  return sessionStorage.getItem(TOKEN) ? request("session") : null;
}
