// A button for the one command that mends something.

import { h } from "../lib/dom.js";
import { isReadOnly } from "../live.js";
import { button, linkButton, why } from "./controls.js";
import { confirm } from "./dialog.js";
import { perform } from "./notices.js";
import { enable, reload, remove } from "./table-actions.js";

/** @import {Fix} from "../answers.js" */
/** @import {Content} from "../lib/dom.js" */

/** @type {Record<string, (subject: string) => Content>} */
const BUTTONS = {
  "ADD TABLE": (search) =>
    linkButton(`#/tables/add?${new URLSearchParams({ search })}`, "Add the table"),
  "ENABLE TABLE": (table) => button("Enable the table", () => enable([table])),
  "RELOAD TABLE": (table) => button("Reload the table", () => reload([table])),
  "REMOVE TABLE": (table) => button("Remove the table", () => remove([table])),
  "POST EVENT": (event) => button("Post event", () => post(event), { name: `Post event ${event}` }),
  "END BLOCKER": (pid) => button(`End process ${pid}`, () => endBlocker(pid)),
};

/** @param {Fix} fix */
export function fixButton({ action, subject }) {
  return !isReadOnly() && action && subject && BUTTONS[action]?.(subject);
}

/**
 * What to do about a table in Error, with its button.
 * @param {Fix} fix
 */
export function repair(fix) {
  const advice =
    fix.action === "REMOVE TABLE"
      ? "Remove it here, or create it again on the source and reload it."
      : "Remove the cause, then reload it.";
  return fix.action && h("div", { class: "row fix" }, why(advice), fixButton(fix));
}

/** @param {string} event */
export function post(event) {
  const done = (/** @type {{warnings: string[]}} */ { warnings }) =>
    warnings.length === 0
      ? { message: `Posted ${event}, and applied the changes up to it`, isGood: true }
      : { message: `The event ${event} is noted, but changes are still unapplied`, isGood: false };
  return perform("events/post", { event }, { doing: `Posting ${event}`, done });
}

/** @param {string} pid */
function endBlocker(pid) {
  const text =
    "Its connection to the target is closed, and its transaction is rolled back. The source is not touched.";
  const words = { doing: `Ending process ${pid}`, done: `Ended process ${pid}` };
  const proceed = () => perform("blockers/end", { pid }, words);
  confirm(`End process ${pid}?`, () => h("p", {}, text), "End process", proceed);
}
