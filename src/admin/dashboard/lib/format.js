// Numbers and lists as people read them.

const NONE = "–";
const MAX_NAMES = 10;
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number | null | undefined} value */
export function number(value) {
  return value == null ? NONE : whole.format(value);
}

/**
 * @param {number} value
 * @param {string} noun In the singular.
 */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} share From 0 to 1. Only none and all are shown as 0% and 100%. */
export function percent(share) {
  if (share > 0 && share < 0.01) return "under 1%";
  return `${share < 1 ? Math.min(99, Math.round(100 * share)) : 100}%`;
}

/** @param {string[]} all */
export function someNames(all) {
  const more = all.length - MAX_NAMES;
  return all.slice(0, MAX_NAMES).join(", ") + (more > 0 ? ` and ${number(more)} more` : "");
}

/** @param {number | null | undefined} seconds */
export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 1) return `${brief.format(seconds * 1000)} ms`;
  if (seconds < 120) return `${brief.format(seconds)} s`;
  return seconds < 7200 ? `${brief.format(seconds / 60)} min` : `${brief.format(seconds / 3600)} h`;
}

/**
 * In PostgreSQL's units, where a kB is 1,024 bytes.
 * @param {number | null | undefined} bytes
 */
export function size(bytes) {
  if (bytes == null) return "N/A";
  const units = ["bytes", "kB", "MB", "GB", "TB"];
  const power = units.findLastIndex(
    (_, index) => index === 0 || bytes >= 1000 * 1024 ** (index - 1),
  );
  return `${brief.format(bytes / 1024 ** power)} ${units[power]}`;
}
