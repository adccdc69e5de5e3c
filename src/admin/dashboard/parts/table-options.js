// The options that one table is to be added with.

import { ApiError, diagnose, list } from "../api.js";
import { h } from "../lib/dom.js";
import { LABELS } from "../lib/wording.js";
import { live } from "../live.js";
import { alert, checkbox, choiceField, empty, group, option, textField } from "./controls.js";
import { openForm } from "./dialog.js";
import { tickBox } from "./selection.js";

/** @import {Diagnostic, SourceTable} from "../answers.js" */
/** @import {Choice, TableOptions} from "./choice.js" */
/** @typedef {ReturnType<typeof fieldsOf>} Fields */

const KEPT = [
  ["", "All"],
  ["columns", "Only the ticked"],
  ["exclude_columns", LABELS.exclude_columns],
];
/** No column has this name as it is typed. */
const REFERENCE = "*";

/**
 * @param {Choice} choice
 * @param {SourceTable} source
 */
export async function editOptions(choice, source) {
  const { table } = source;
  const given = fieldsOf(choice.options[table] ?? {});
  /** @type {string[] | null} */
  let columns = null;
  /** @type {Diagnostic | null} */
  let problem = null;

  const save = () => {
    const options = optionsOf(given);
    if (Object.keys(options).length > 0) choice.options[table] = options;
    else delete choice.options[table];
    if (choice.fit([source]).length > 0) choice.ticked.add(table);
    else choice.ticked.delete(table);
  };
  const body = () =>
    columns ? fields(given, columns, source) : (alert(problem) ?? empty("Loading…"));
  openForm({ title: `Options of ${table}`, body, verb: "Save", save, isWide: true });
  try {
    columns = (await list("source-columns", { table })).rows.map((it) => it.column);
  } catch (error) {
    problem = diagnose(error);
  }
}

/** @param {TableOptions | undefined} options */
export function describeOptions(options = {}) {
  const { key, refresh, target, history, columns, exclude_columns, where, distribute_by } = options;
  const parts = [
    key && `key ${key}`,
    refresh && "full refresh",
    target && `as ${target}`,
    history && `history in ${history}`,
    columns && `only ${columns}`,
    exclude_columns && `without ${exclude_columns}`,
    where && `where ${where}`,
    distribute_by && `distributed by ${distribute_by}`,
    options.reference && "reference table",
  ];
  return parts.filter(Boolean).join(" · ");
}

/** @param {TableOptions} options */
function fieldsOf(options) {
  const text = (/** @type {string} */ name) => String(options[name] ?? "");
  const names = (/** @type {string} */ name) => new Set(text(name).match(/(?:"[^"]*"|[^", ])+/g));
  const kept = ["columns", "exclude_columns"].find((name) => name in options) ?? "";
  return {
    key: names("key"),
    isFull: "refresh" in options,
    target: text("target"),
    kept,
    listed: names(kept),
    where: text("where"),
    history: text("history"),
    mirror: options.mirror !== false,
    condensed: options.condensed === true,
    complete: options.complete !== false,
    before: options.image !== "after",
    distribution: options.reference ? REFERENCE : text("distribute_by"),
  };
}

/**
 * Of the fields that are shown, those that differ from the defaults.
 * @param {Fields} given
 * @returns {TableOptions}
 */
function optionsOf(given) {
  const { kept, listed, mirror, condensed, complete, distribution } = given;
  if (kept && listed.size === 0) {
    throw new ApiError({ message: "No column is ticked", hint: "Tick some, or keep all columns." });
  }
  const history = given.isFull ? "" : given.history.trim();
  const texts = {
    key: [...given.key].join(", "),
    refresh: given.isFull ? "full" : "",
    target: history && !mirror ? "" : given.target.trim(),
    [kept]: kept && [...listed].join(", "),
    where: given.where.trim(),
    distribute_by: distribution === REFERENCE ? "" : distribution,
  };
  return {
    ...Object.fromEntries(Object.entries(texts).filter(([, value]) => value)),
    ...(history && {
      history,
      mirror,
      condensed,
      complete,
      image: given.before ? "both" : "after",
    }),
    ...(distribution === REFERENCE && { reference: true }),
  };
}

/**
 * @param {Fields} given
 * @param {string[]} columns
 * @param {SourceTable} source
 */
function fields(given, columns, { table, unfit }) {
  const change = (/** @type {Partial<Fields>} */ values) => Object.assign(given, values);
  const boxes = (/** @type {string} */ purpose, /** @type {Set<string>} */ chosen) =>
    h(
      "div",
      { class: "row columns" },
      columns.map((it) => h("label", { key: it }, tickBox(`${purpose} ${it}`, chosen, [it]), it)),
    );
  const hasMirror = given.isFull || given.mirror || !given.history.trim();
  const distributions = [
    ["", "On the coordinator"],
    [REFERENCE, "Whole on every worker"],
    ...columns.map((it) => [it, `Divided by ${it}`]),
  ];
  return [
    group(
      LABELS.key,
      h(
        "small",
        {},
        "Together they must be unique, which is checked. ",
        !unfit && "With none ticked, the primary key or a unique index is used.",
      ),
      boxes("Key column", given.key),
    ),
    option(
      checkbox(given.isFull, (isFull) => change({ isFull })),
      LABELS.refresh,
      "Copies the whole table for a waiting read, or in each cycle of its set. It needs no key.",
    ),
    hasMirror &&
      textField(LABELS.target, given.target, (target) => change({ target }), {
        placeholder: table,
      }),
    choiceField("Columns to keep", given.kept, (kept) => change({ kept }), KEPT),
    given.kept && h("div", { key: "listed" }, boxes("Column", given.listed)),
    textField("Only rows where", given.where, (where) => change({ where }), {
      placeholder: "region = 'eu'",
    }),
    !given.isFull && historyFields(given, change),
    live.overview?.has_citus &&
      choiceField(
        LABELS.distribute_by,
        given.distribution,
        (distribution) => change({ distribution }),
        distributions,
      ),
  ];
}

/**
 * @param {Fields} given
 * @param {(values: Partial<Fields>) => unknown} change
 */
function historyFields(given, change) {
  /** @type {["mirror" | "condensed" | "complete" | "before", string, string][]} */
  const kinds = [
    ["mirror", LABELS.mirror, "Otherwise the target has only the history."],
    ["condensed", "Condensed", "One row for each key, with its last change."],
    ["complete", "Complete", "It begins with the rows that the table has now."],
    ["before", LABELS.image, "In columns of their own."],
  ];
  const box = (/** @type {typeof kinds[0]} */ [name, label, note]) =>
    option(
      checkbox(given[name], (isOn) => change({ [name]: isOn })),
      label,
      note,
    );
  const placeholder = "None, or a name like audit.changes";
  return [
    textField(LABELS.history, given.history, (history) => change({ history }), { placeholder }),
    ...(given.history.trim() ? kinds.map(box) : []),
  ];
}
