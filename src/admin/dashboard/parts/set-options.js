// The options of a replication set that can be changed later.

import { h } from "../lib/dom.js";
import { checkbox, choiceField, option, textField } from "./controls.js";

/** @typedef {{timing: string, interval: string, event: string, apply_order: string, origin: string}} SetOptions */

/** @type {SetOptions} */
export const SET_DEFAULTS = {
  timing: "continuous",
  interval: "1h",
  event: "",
  apply_order: "dependency",
  origin: "any",
};
const TIMINGS = [
  ["continuous", "Continuously"],
  ["interval", "At an interval"],
  ["event", "When an event is posted"],
];

/** @param {SetOptions} given */
export function setFields(given) {
  const change = (/** @type {Partial<SetOptions>} */ values) => Object.assign(given, values);
  const required = { required: true };
  return [
    h(
      "div",
      { class: "row filters" },
      choiceField("Apply changes", given.timing, (timing) => change({ timing }), TIMINGS),
      given.timing === "interval" &&
        textField("Interval", given.interval, (interval) => change({ interval }), required),
      given.timing === "event" &&
        textField("Event", given.event, (event) => change({ event }), required),
    ),
    option(
      checkbox(given.apply_order === "commit", (isOn) =>
        change({ apply_order: isOn ? "commit" : "dependency" }),
      ),
      "Keep the source's order of all commits",
      "One blocked table then holds up the whole set.",
    ),
    option(
      checkbox(given.origin === "none", (isOn) => change({ origin: isOn ? "none" : "any" })),
      "Leave out changes that were replicated into the source",
      "For the way back in two-way replication.",
    ),
  ];
}

/**
 * As the API takes them.
 * @param {SetOptions} given
 */
export function setRequest({ timing, interval, event, apply_order, origin }) {
  const when = { interval: { interval }, event: { event: event.trim() } }[timing];
  return { timing, ...when, apply_order, origin };
}
