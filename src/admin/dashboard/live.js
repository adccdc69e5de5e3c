// What every page knows about the instance, and the loop that keeps it current.

import { diagnose, list, POLL_PATIENCE_MS } from "./api.js";
import { redraw } from "./lib/dom.js";
import { parseMetrics, waitQuantile } from "./lib/metrics.js";

/** @import {Diagnostic, Overview, Session} from "./answers.js" */
/** @import {Content} from "./lib/dom.js" */
/** @import {Metrics} from "./lib/metrics.js" */
/** @typedef {{at: number, lag: number | null, median: number | null, p99: number | null}} Sample */
/**
 * @typedef {object} Watcher A page or a dialog that takes part in each refresh.
 * @property {() => Record<string, string | number>} [query] What it adds to the request.
 * @property {(overview: Overview) => unknown} [receive] Not called if its query has changed since.
 */
/** @typedef {Watcher & {title: string, view: () => Content, turnTo?: (query: URLSearchParams) => void}} Page With `turnTo`, it outlasts a change of its address's query. */
/** @typedef {Watcher & {title: string, body: () => Content, action?: () => Content, isWide?: boolean}} Dialog */

const POLL_MS = 1000;
/** After a slow answer we pause this many times as long, so that a busy server is left in peace. */
const REST_FACTOR = 4;
export const HISTORY_MS = 5 * 60_000;

export const live = {
  /** @type {Session | null} */
  session: null,
  /** @type {Page | null} */
  page: null,
  /** @type {Dialog | null} */
  dialog: null,
  /** @type {Overview | null} */
  overview: null,
  /** @type {Metrics} */
  metrics: new Map(),
  /** @type {Sample[]} */
  samples: [],
  /** @type {Diagnostic | null} Why the figures are not current. */
  outage: null,
};

/** With --follow there is no engine to command. */
export function isReadOnly() {
  return live.session?.node === "replica";
}

/** @param {string} series A counter, or a gauge that is not worked out for a scrape. */
export function metric(series) {
  return live.metrics.get(`freshgate_${series}`) ?? 0;
}

export function sets() {
  return live.overview?.sets ?? [];
}

/** @param {Overview} overview */
export function lagOf({ status, table_states }) {
  return table_states.Active ? status.lag_seconds : null;
}

let [sent, heard] = [0, 0];

/** Fetches the state again, as after a command. */
export async function refresh() {
  if (!live.session) return;
  const turn = ++sent;
  const watchers = [live.page, live.dialog].flatMap((it) => it ?? []);
  const queries = watchers.map((it) => it.query?.());
  try {
    const overview = await list("overview", Object.assign({ limit: 0 }, ...queries));
    if (turn < heard || !live.session) return;
    heard = turn;
    take(overview, live.session);
    const isAsked = (/** @type {Watcher} */ it, /** @type {number} */ place) =>
      JSON.stringify(it.query?.()) === JSON.stringify(queries[place]);
    await Promise.all(watchers.filter(isAsked).map((it) => it.receive?.(overview)));
    live.outage = null;
  } catch (error) {
    if (turn >= heard) live.outage = diagnose(error);
  }
  redraw();
}

/**
 * @param {Overview} overview
 * @param {Session} session
 */
function take(overview, session) {
  const [before, metrics, at] = [live.metrics, parseMetrics(overview.metrics), Date.now()];
  const quantile = (/** @type {number} */ share) =>
    before.size > 0 ? waitQuantile(share, before, metrics) : null;
  const samples = live.samples.filter((old) => at - old.at < HISTORY_MS);
  samples.push({ at, lag: lagOf(overview), median: quantile(0.5), p99: quantile(0.99) });
  Object.assign(live, { overview, metrics, samples });
  // This node may have taken over, or lost the lead.
  session.node = overview.node;
}

let timer = 0;

export async function keepCurrent() {
  clearTimeout(timer);
  const started = performance.now();
  if (!document.hidden) await refresh();
  const rest = Math.min(REST_FACTOR * (performance.now() - started), POLL_PATIENCE_MS);
  clearTimeout(timer);
  timer = setTimeout(keepCurrent, Math.max(POLL_MS, rest));
}
