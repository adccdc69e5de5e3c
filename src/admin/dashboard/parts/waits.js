// How waits have ended, and who is waiting now.

import { h } from "../lib/dom.js";
import { duration, number } from "../lib/format.js";
import { metric } from "../live.js";
import { bars } from "./chart.js";
import { card, empty, grid, why } from "./controls.js";
import { fixButton } from "./fixes.js";

/** @import {Rows, Waiter} from "../answers.js" */

/** A shorter wait is ordinary, and over before anybody could act. */
const LASTING_SECONDS = 0.5;
const OUTCOMES = [
  ["fresh", "Fresh", "good"],
  ["timeout", "Timeout", "bad"],
  ["not_running", "Not running", "bad"],
  ["invalid_state", "Invalid table state", "bad"],
  ["deadlock", "Deadlock", "bad"],
  ["cancelled", "Cancelled", "plain"],
  ["slept", "Slept (no table)", "plain"],
];

export function outcomes() {
  const items = OUTCOMES.map(([name, label, tone]) => {
    return { label, tone, value: metric(`wait_seconds_count{outcome="${name}"}`) };
  });
  return card("Outcomes", h("span", { class: "muted" }, "Since this node started"), bars(items));
}

/** @param {Rows<Waiter>} waiters */
export function waiterList({ rows, total }) {
  const row = (/** @type {Waiter} */ it) => ({
    key: `${it.pid} ${it.client}`,
    cells: [
      [
        h("span", { class: "name" }, it.role),
        h("small", {}, it.client, it.pid && ` · pid ${it.pid}`),
      ],
      [
        h("span", { class: "clamp" }, it.tables || "The source's position"),
        why(it.cause, it.waited_seconds < LASTING_SECONDS ? "plain" : "warn"),
        it.waited_seconds >= LASTING_SECONDS &&
          h("div", { class: "row fix" }, why(it.remedy), fixButton(it)),
      ],
      [duration(it.waited_seconds), h("small", {}, `of ${duration(it.waitfordata)}`)],
    ],
  });
  return card(
    "Who is waiting",
    total > rows.length &&
      h("span", { class: "muted" }, `The ${rows.length} longest of ${number(total)}`),
    rows.length > 0
      ? grid("Waiting reads", ["Reader", "Waits for", "#Waited"], rows.map(row))
      : empty("No read is waiting right now."),
  );
}
