// Reading the metrics, in the form that Prometheus gets.

/** @typedef {Map<string, number>} Metrics Each series by its name and labels, as Prometheus gets it. */

/**
 * @param {string} text
 * @returns {Metrics}
 */
export function parseMetrics(text) {
  const samples = text.split("\n").filter((line) => line.startsWith("freshgate_"));
  return new Map(
    samples.map((line) => {
      const gap = line.lastIndexOf(" ");
      return [line.slice(0, gap), Number(line.slice(gap + 1))];
    }),
  );
}

/**
 * Estimates a quantile of the waits that ended fresh between two scrapes, as Prometheus would.
 * @param {number} share From 0 to 1.
 * @param {Metrics} before
 * @param {Metrics} after
 * @returns {number | null} Seconds, or null if there was no such wait.
 */
export function waitQuantile(share, before, after) {
  const buckets = [...after].flatMap(([series, total]) => {
    const bound = /^freshgate_wait_seconds_bucket\{outcome="fresh",le="(.+)"\}$/.exec(series)?.[1];
    return bound ? [{ bound: Number(bound), count: total - (before.get(series) ?? 0) }] : [];
  });
  const rank = share * (buckets.at(-1)?.count ?? 0);
  if (rank <= 0) return null;
  const place = buckets.findIndex((bucket) => bucket.count >= rank);
  const [low, high] = [buckets[place - 1] ?? { bound: 0, count: 0 }, buckets[place]];
  if (!Number.isFinite(high.bound)) return low.bound;
  return low.bound + ((high.bound - low.bound) * (rank - low.count)) / (high.count - low.count);
}
