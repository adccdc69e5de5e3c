// What can be done to synchronized tables.

import { h } from "../lib/dom.js";
import { count, number, someNames } from "../lib/format.js";
import { badge, checkbox, grid, option, toneOf, why } from "./controls.js";
import { confirm, openDialog } from "./dialog.js";
import { perform, tally } from "./notices.js";

/** @import {Reply, Verification} from "../answers.js" */
/** @typedef {(tables: string[], then?: () => void) => void | Promise<unknown>} Action `then` runs after a success. */

const MAX_RESULTS_SHOWN = 200;

/** @param {string[]} tables */
const named = (tables) => (tables.length === 1 ? tables[0] : count(tables.length, "table"));

/**
 * @param {string} command
 * @param {string} doing
 * @param {ReturnType<typeof tally>} done
 * @param {Record<string, unknown>} options
 */
function runner(command, doing, done, options = {}) {
  return async (/** @type {string[]} */ tables, then = () => {}) => {
    const words = { doing: `${doing} ${named(tables)}`, done };
    if (await perform(`tables/${command}`, { tables, ...options }, words)) then();
  };
}

/**
 * Names the tables, since the ticked ones may be on other pages.
 * @param {string} verb
 * @param {string[]} tables
 * @param {() => import("../lib/dom.js").Content} body
 * @param {() => unknown} proceed
 */
function ask(verb, tables, body, proceed) {
  const whole = () => [
    tables.length > 1 && h("p", { class: "name" }, someNames(tables)),
    body(),
    h("p", { class: "muted" }, "A table's partitions and inheritance children go with it."),
  ];
  confirm(`${verb} ${named(tables)}?`, whole, verb, proceed);
}

/** @type {Action} */
export function enable(tables, then) {
  const text =
    "A Disabled table is loaded from the source, which replaces its rows on the target. Only one that was added for future updates, and never enabled, keeps them.";
  const done = tally("Enabled", "Nothing was enabled: none of them is Disabled");
  const proceed = () => runner("enable", "Enabling", done)(tables, then);
  ask("Enable", tables, () => h("p", {}, text), proceed);
}

/** @type {Action} */
export function reload(tables, then) {
  const text =
    "The source's rows replace the target's, also those that only the target has. Waiting reads wait until that is done; others see the old rows.";
  const done = tally("Began to reload", "Nothing is reloaded");
  const proceed = () => runner("reload", "Reloading", done)(tables, then);
  ask("Reload", tables, () => h("p", {}, text), proceed);
}

/** @type {Action} */
function disable(tables, then) {
  const text =
    "Changes are no longer applied, and reads no longer wait, so they can be stale. Enabling a table again reloads it.";
  const done = tally("Disabled", "Nothing was disabled: all of them are Disabled already");
  const proceed = () => runner("disable", "Disabling", done)(tables, then);
  ask("Disable", tables, () => h("p", {}, text), proceed);
}

/** @type {Action} */
export function remove(tables, then) {
  const options = { drop_target: false };
  const set = (/** @type {boolean} */ drop_target) => Object.assign(options, { drop_target });
  const body = () => [
    h("p", {}, "Synchronization ends, and reads no longer wait. The source keeps its rows."),
    option(
      checkbox(options.drop_target, set),
      "Also drop from the target",
      "History tables go too. This cannot be undone.",
    ),
  ];
  const done = tally("Removed", "Nothing was removed");
  const proceed = () => runner("remove", "Removing", done, options)(tables, then);
  ask("Remove", tables, body, proceed);
}

/** @param {string[]} tables */
async function verify(tables) {
  const words = { doing: `Verifying ${named(tables)}`, done: verdict };
  const reply = await perform("tables/verify", { tables, keep_going: true }, words);
  if (reply) openDialog({ title: "Verification", body: () => results(reply), isWide: true });
}

/** @param {Reply<Verification>} reply */
function verdict({ rows }) {
  if (rows.length === 0) return { message: "None of them has rows to compare", isGood: false };
  const counts = [...Map.groupBy(rows, (it) => it.result.toLowerCase())];
  const parts = counts.map(([result, all]) => `${number(all.length)} ${result}`);
  const message = `Of ${count(rows.length, "table")}: ${parts.join(", ")}`;
  return { message, isGood: rows.every((it) => it.result === "Equal") };
}

/** @param {Reply<Verification>} reply */
function results(reply) {
  const all = reply.rows.toSorted((a, b) => +(a.result === "Equal") - +(b.result === "Equal"));
  const rows = all.slice(0, MAX_RESULTS_SHOWN).map((it) => ({
    key: it.table,
    cells: [
      h("span", { class: "name" }, it.table),
      badge(it.result),
      number(it.rows),
      number(it.differences),
      why(it.cause, toneOf(it.result)) ?? it.keys,
    ],
  }));
  const advice = all.some((it) => it.result === "Different") && " Reload those that differ.";
  const cut = all.length > rows.length && ` The first ${rows.length} are listed.`;
  return [
    h("p", {}, `${verdict(reply).message}.`, advice, cut),
    grid("Results", ["Table", "Result", "#Rows", "#Differences", "Keys or cause"], rows),
  ];
}

/** @type {[string, Action][]} */
export const ACTIONS = [
  ["Reload", reload],
  ["Enable", enable],
  ["Disable", disable],
  ["Verify", verify],
  ["Remove", remove],
];
