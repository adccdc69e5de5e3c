// What needs an operator, each with its remedy.

import { h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { inPageWords } from "../lib/wording.js";
import { button, explain } from "./controls.js";
import { fixButton, repair } from "./fixes.js";

/** @import {Problem, Rows} from "../answers.js" */

export const FEW_PROBLEMS = 3;
const MAX_PROBLEMS = 200;
const WAIT_OR_END = "Wait for its transaction, or end that process.";
/** These fail reads. */
const GRAVE = new Set(["interruption", "object_error"]);
/** Their causes name their subjects. */
const SELF_NAMED = new Set(["skipped_table", "object_error"]);

/**
 * @param {Rows<Problem>} problems
 * @param {(most: number) => unknown} show
 */
export function problemList({ rows, total }, show) {
  const more = total - rows.length;
  const rest =
    rows.length < MAX_PROBLEMS
      ? button(`Show ${count(more, "more problem")}`, () => show(MAX_PROBLEMS), { kind: "link" })
      : `${number(more)} more appear here as these are mended.`;
  return [...rows.map(callout), more > 0 && h("p", {}, rest)];
}

/** @param {Problem} problem */
function callout(problem) {
  const { table, cause, remedy, kind } = problem;
  // By its subject, so that a button stays with its problem when another one goes.
  const key = `${kind} ${table}`;
  if (kind === "table_error") {
    return h(
      "div",
      { class: "callout bad", key },
      h("p", {}, h("a", { href: "#/tables?state=Error" }, `${table} is in Error`)),
      h("p", {}, inPageWords(cause)),
      repair(problem) || h("p", {}, remedy),
    );
  }
  const lead = table && !SELF_NAMED.has(kind) ? table : undefined;
  return h(
    "div",
    { class: `callout ${GRAVE.has(kind) ? "bad" : "warn"}`, key },
    explain(
      { message: cause, hint: problem.action === "END BLOCKER" ? WAIT_OR_END : remedy },
      lead,
    ),
    problem.action && h("div", { class: "row fix" }, fixButton(problem)),
  );
}
