// The JSON API. Addresses are relative, so that a reverse proxy can serve us under a path.

/** @typedef {{role: string, node: "leader" | "follower" | "replica", source: string, target: string, version: string}} Session */
/** @typedef {{state: string, lag_seconds: number, retained_wal_bytes: number, spool_bytes: number, error: string | null}} Status */
/** @typedef {{set: string, state: string, started: string, tables: number, lag_seconds: number, apply_order: string, timing: string, interval: string | null, event: string | null}} ReplicationSet */
/** @typedef {{table: string, target: string, set: string, state: string, applied_lsn: string | null, lag_seconds: number | null, error: string | null, key: string, loaded_rows: number | null, estimated_rows: number | null, waiting_for: string | null, refresh: string, history: string | null, columns: string | null, exclude_columns: string | null, where: string | null, distribute_by: string | null, reference: string}} Table */
/** @typedef {{table: string, schema: string, estimated_rows: number | null, estimated_bytes: number | null, set: string | null, unfit: string | null}} SourceTable */
/** @typedef {{table: string, parent: string}} SourcePart */
/** @typedef {{pid: number | null, role: string, client: string, waited_seconds: number, waitfordata: number, tables: string}} Waiter */
/** @typedef {{table: string | null, cause: string, remedy: string, kind: string}} Problem */
/** @typedef {{version: number, changed_at: string, column: string, type: string, nullable: string, key: string, change: string | null}} ColumnVersion */
/** @typedef {{table: string, result: string, rows: number | null, differences: number | null, keys: string}} Verification */
/** @typedef {{status: Status, sets: ReplicationSet, tables: Table, "source-tables": SourceTable, "source-parts": SourcePart, waiters: Waiter, problems: Problem, "schema-history": ColumnVersion}} Listings */
/** @typedef {{message: string, detail?: string | null, hint?: string | null}} Diagnostic */
/**
 * @template Row
 * @typedef {{rows: Row[], total: number, warnings: string[]}} Reply
 */

const TOKEN = "freshgate.token";
/** For what the page asks for again and again. A command takes as long as it needs. */
export const POLL_PATIENCE_MS = 15_000;

/** Tells of "ended" when the server no longer knows our login. */
export const sessionEvents = new EventTarget();

class ApiError extends Error {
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
  return {
    message: "Freshgate does not answer",
    detail: String(error),
    hint: "Check that it runs. A command may have taken effect, wholly or in part.",
  };
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${token}` };
  const response = await fetch(`api/v1/${path}`, { ...options, headers });
  if (response.status === 204) return null;
  const body = await response.json();
  if (response.ok) return body;
  if (response.status === 401 && token && token === sessionStorage.getItem(TOKEN)) {
    sessionStorage.removeItem(TOKEN);
    sessionEvents.dispatchEvent(new Event("ended"));
  }
  throw new ApiError(body.error);
}

/**
 * @template {keyof Listings} Name
 * @param {Name} name
 * @param {Record<string, string | number>} options Empty ones are left out.
 * @returns {Promise<Reply<Listings[Name]>>}
 */
export function list(name, options = {}) {
  const given = Object.entries(options).filter(([, value]) => value !== "");
  const query = new URLSearchParams(given.map(([key, value]) => [key, String(value)]));
  const signal = name.startsWith("source-") ? null : AbortSignal.timeout(POLL_PATIENCE_MS);
  return request(`${name}?${query}`, { signal });
}

/**
 * @param {string} path
 * @param {Record<string, unknown>} options
 * @returns {Promise<Reply<Verification>>} Only `tables/verify` has rows.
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

export async function logOut() {
  await request("session", { method: "DELETE" }).catch(() => null);
  sessionStorage.removeItem(TOKEN);
}

/** @returns {Promise<Session | null>} */
export async function currentSession() {
  return sessionStorage.getItem(TOKEN) ? request("session") : null;
}
