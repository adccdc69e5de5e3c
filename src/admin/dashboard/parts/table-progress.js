// What a table is doing, or what keeps it from doing so.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { toneOf, why } from "./controls.js";
import { fixButton, repair } from "./fixes.js";

/** @param {import("../answers.js").Table} it */
export function progress(it) {
  const { table, state, error, loaded_rows, estimated_rows, applied_lsn } = it;
  if (error) return [why(error, "bad"), repair(it)];
  const delay = it.waiting_for !== it.cause && why(it.waiting_for, "warn");
  const causes = [why(it.cause, toneOf(it.health)), delay, fixButton(it)].flat();
  if (loaded_rows === null) {
    const usual =
      state === "Disabled"
        ? "Reads do not wait for it"
        : applied_lsn && `Applied up to ${applied_lsn}`;
    return causes.some(Boolean) ? causes : usual && h("span", { class: "muted" }, usual);
  }
  const known = estimated_rows ? { max: estimated_rows, value: loaded_rows } : {};
  const goal = estimated_rows ? ` of about ${number(estimated_rows)}` : "";
  return [
    h("progress", { class: "busy", key: goal, "aria-label": `Load of ${table}`, ...known }),
    h("small", {}, `${number(loaded_rows)}${goal} rows`),
    ...causes,
  ];
}
