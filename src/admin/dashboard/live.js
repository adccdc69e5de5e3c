// What every page knows about the instance, and the loop that keeps it current.

import { currentSession, diagnose, list, POLL_PATIENCE_MS } from "./api.js";
import { redraw } from "./lib/dom.js";
import { parseMetrics, waitQuantile } from "./lib/metrics.js";

/** @import {Diagnostic, ReplicationSet, Session, Status} from "./api.js" */
/** @import {Content} from "./lib/dom.js" */
/** @import {Metrics} from "./lib/metrics.js" */
/** @typedef {{at: number, lag: number, median: number | null, p99: number | null}} Sample */
/** @typedef {{title: string, view: () => Content, refresh?: () => Promise<void>}} Page */

const POLL_MS = 1000;
/** After a slow answer we pause this many times as long, so that a busy server is left in peace. */
const REST_FACTOR = 4;
export const HISTORY_MS = 5 * 60_000;

export const live = {
  /** @type {Session | null} */
  session: null,
  /** @type {Page | null} */
  page: null,
  /** @type {Status | null} */
  status: null,
  /** @type {ReplicationSet[]} */
  sets: [],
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

/** Fetches the state again, as after a command. */
export async function refresh() {
  if (!live.session) return;
  try {
    const [status, sets] = await Promise.all([
      list("status"),
      isReadOnly() ? null : list("sets"),
      live.page?.refresh?.(),
    ]);
    Object.assign(live, { status: status.rows[0], sets: sets?.rows ?? [], outage: null });
  } catch (error) {
    live.outage = diagnose(error);
  }
  redraw();
}

async function sample() {
  const response = await fetch("metrics", { signal: AbortSignal.timeout(POLL_PATIENCE_MS) });
  const [before, now, at] = [live.metrics, parseMetrics(await response.text()), Date.now()];
  const quantile = (/** @type {number} */ share) =>
    before.size > 0 ? waitQuantile(share, before, now) : null;
  const lag = now.get("freshgate_lag_seconds") ?? 0;
  live.metrics = now;
  live.samples = live.samples.filter((old) => at - old.at < HISTORY_MS);
  live.samples.push({ at, lag, median: quantile(0.5), p99: quantile(0.99) });

  // This node may have taken over, or lost the lead.
  if ((now.get("freshgate_leader") === 1) !== (live.session?.node === "leader") && !isReadOnly()) {
    const session = await currentSession();
    live.session &&= session;
  }
}

let timer = 0;

export async function keepCurrent() {
  clearTimeout(timer);
  const started = performance.now();
  if (live.session && !document.hidden) {
    // `refresh` reports an outage.
    await Promise.all([refresh(), sample().catch(() => null)]);
    redraw();
  }
  const rest = Math.min(REST_FACTOR * (performance.now() - started), POLL_PATIENCE_MS);
  clearTimeout(timer);
  timer = setTimeout(keepCurrent, Math.max(POLL_MS, rest));
}
