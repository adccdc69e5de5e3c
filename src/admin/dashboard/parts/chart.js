// A line chart of the last minutes, and bars that share out a total.

import { h } from "../lib/dom.js";
import { duration, number } from "../lib/format.js";
import { card } from "./controls.js";

/** @import {Sample} from "../live.js" */
/** @typedef {{label: string, value: (sample: Sample) => number | null}} Series Values are seconds. */

const [WIDTH, HEIGHT] = [600, 100];
const MIN_SPAN_MS = 60_000;
/** A line is broken where nothing was measured for this long, as while the page was hidden. */
const MAX_GAP_MS = 10_000;
const MAX_DOTTED = 5;
const MIN_TOP_SECONDS = 0.002;

/**
 * Pointing at it puts that moment's values in the legend.
 * @param {string} title
 * @param {Series[]} series At most two. The first is in front.
 * @param {string} silence What to say while there are no values.
 * @returns {(samples: Sample[]) => import("../lib/dom.js").View}
 */
export function chart(title, series, silence) {
  /** @type {number | null} From 0 at the left edge to 1 at the right. */
  let pointer = null;
  const onpointermove = (/** @type {PointerEvent} */ event) => {
    const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    pointer = (event.clientX - box.left) / box.width;
  };
  const onpointerleave = () => {
    pointer = null;
  };

  return (samples) => {
    const end = samples.at(-1)?.at ?? 0;
    const span = Math.max(MIN_SPAN_MS, end - (samples[0]?.at ?? end));
    const values = series.flatMap(({ value }) => samples.flatMap((it) => value(it) ?? []));
    const top = roundUp(Math.max(MIN_TOP_SECONDS, ...values));
    const x = (/** @type {Sample} */ sample) => WIDTH * (1 - (end - sample.at) / span);
    const y = (/** @type {number} */ value) => HEIGHT * (1 - value / top);
    const shown = samples.findLast((sample) => x(sample) <= WIDTH * (pointer ?? 1));

    const lines = series.map(({ value }, place) => {
      const runs = unbroken(samples, value);
      const line = (/** @type {Sample[]} */ run) =>
        `M${run.map((it) => `${x(it).toFixed(1)} ${y(value(it) ?? 0).toFixed(1)}`).join("L")}h0`;
      const area = runs.map((run) => `${line(run)}V${HEIGHT}H${x(run[0])}Z`);
      // A line needs two points, and barely shows with few.
      const dots = runs.filter((run) => run.length <= MAX_DOTTED).flat();
      return h(
        "g",
        { class: `series-${place}` },
        h("path", { class: "area", d: area.join("") }),
        h("path", { class: "line", d: runs.map(line).join("") }),
        h("path", { class: "dots", d: dots.map((it) => line([it])).join("") }),
      );
    });
    const legend = series.map(({ label, value }, place) =>
      h("li", { class: `series-${place}` }, label, h("b", {}, duration(shown && value(shown)))),
    );
    const labels = (/** @type {string} */ axis, /** @type {string[]} */ texts) =>
      h(
        "div",
        { class: axis, "aria-hidden": true },
        texts.map((text) => h("span", {}, text)),
      );
    const ago = (/** @type {number} */ ms) => `${duration(Math.round(ms / 1000))} ago`;
    const summary = `${title}, at most ${duration(Math.max(0, ...values))}`;
    const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
    return card(
      title,
      h("ul", { class: "legend" }, legend),
      h(
        "div",
        { class: "chart" },
        labels("y-axis", [duration(top), duration(top / 2), "0"]),
        h(
          "svg",
          { ...frame, role: "img", "aria-label": summary, onpointermove, onpointerleave },
          h("path", {
            class: "rule",
            d: [0, 0.5, 1].map((n) => `M0 ${n * HEIGHT}H${WIDTH}`).join(""),
          }),
          lines.toReversed(),
          pointer !== null &&
            shown &&
            h("path", { class: "cursor", d: `M${x(shown)} 0V${HEIGHT}` }),
        ),
        values.length === 0 && h("p", { class: "empty" }, silence),
        labels("x-axis", [ago(span), ago(span / 2), "now"]),
      ),
    );
  };
}

/** @param {{label: string, value: number, tone: string}[]} items */
export function bars(items, kind = "") {
  const max = items.reduce((sum, it) => sum + it.value, 0) || 1;
  const bar = (/** @type {typeof items[0]} */ { label, value, tone }) =>
    h(
      "li",
      { class: tone, key: label },
      h("span", {}, label),
      h("progress", { max, value, "aria-label": `${label}, share of all` }),
      h("b", {}, number(value)),
    );
  return h("ul", { class: `bars ${kind}` }, items.map(bar));
}

/** @param {number} value */
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * ([1, 2, 3, 4, 6, 8].find((step) => step * magnitude >= value) ?? 10);
}

/**
 * @param {Sample[]} samples
 * @param {Series["value"]} value
 */
function unbroken(samples, value) {
  /** @type {Sample[][]} */
  const runs = [];
  let last = Number.NEGATIVE_INFINITY;
  for (const sample of samples.filter((it) => value(it) !== null)) {
    if (sample.at - last > MAX_GAP_MS) runs.push([]);
    runs.at(-1)?.push(sample);
    last = sample.at;
  }
  return runs;
}
