// A wizard's first step: finding and ticking the source's tables.

import { h } from "../lib/dom.js";
import { count, number, size, someNames } from "../lib/format.js";
import {
  alert,
  button,
  card,
  choiceField,
  empty,
  explain,
  grid,
  pager,
  textField,
  why,
} from "./controls.js";
import { tickBox } from "./selection.js";
import { describeOptions, editOptions } from "./table-options.js";

/** @import {SourceTable} from "../answers.js" */
/** @import {Choice} from "./choice.js" */
/** @typedef {{by: string, search: string, schema: string, schemaOffset: number, tableOffset: number}} Filter `schema` is the one whose tables are listed; all are if it is empty. */

const PAGE_ROWS = 50;
/** @type {Filter} */
export const NO_FILTER = { by: "Table", search: "", schema: "", schemaOffset: 0, tableOffset: 0 };

/** @param {SourceTable} table */
const bareName = ({ table, schema }) => table.slice(schema.length + 1);

/**
 * @param {number} offset
 * @param {number} total It may have shrunk since the page was turned.
 */
const pageOf = (offset, total) => ({
  offset: offset < total ? offset : 0,
  limit: PAGE_ROWS,
  total,
});

/**
 * @param {Choice} choice
 * @param {Filter} filter
 */
export function picker(choice, filter) {
  const { by, search } = filter;
  const narrow = (/** @type {Partial<Filter>} */ change) =>
    Object.assign(filter, NO_FILTER, { by, search }, change);
  const wanted = search.trim().toLowerCase();
  const text = (/** @type {SourceTable} */ it) =>
    by === "Schema" ? it.schema : wanted.includes(".") ? it.table : bareName(it);
  const found = choice.tables?.filter((it) => text(it).toLowerCase().includes(wanted)) ?? [];
  const nothing = wanted ? "Nothing matches." : "The source has no table that is not in a set.";
  const lists = () => [schemaList(choice, filter, found), tableList(choice, filter, found)];
  return card(
    "Search and select tables",
    h("span", { class: "muted", role: "status" }, `${count(choice.ticked.size, "table")} ticked`),
    h(
      "div",
      { class: "row filters" },
      choiceField("Search by", by, (by) => narrow({ by }), [["Table"], ["Schema"]]),
      textField("Search", search, (search) => narrow({ search }), { type: "search" }),
      button("Look again", () => choice.load()),
    ),
    alert(choice.problem, "Cannot list the source's tables"),
    found.length > 0
      ? h("div", { class: "picker" }, lists())
      : !choice.problem && empty(choice.tables ? nothing : "Reading the source's catalog…"),
    leftOut(choice),
  );
}

/** @param {Choice} choice */
export function leftOut(choice) {
  const names = choice.leftOut();
  const problem = {
    message: `Left out: ${count(names.length, "table")} that cannot be added without a change`,
    detail: `${someNames(names)}. The list of tables says what each needs.`,
  };
  return names.length > 0 && h("div", { class: "callout warn", key: "left" }, explain(problem));
}

/**
 * @param {Choice} choice
 * @param {Filter} filter
 * @param {SourceTable[]} found
 */
function schemaList(choice, filter, found) {
  const schemas = [...Map.groupBy(found, (it) => it.schema)];
  const page = pageOf(filter.schemaOffset, schemas.length);
  const row = (/** @type {[string, SourceTable[]]} */ [schema, tables]) => {
    const show = () => Object.assign(filter, { schema, tableOffset: 0 });
    const props = { type: "button", "aria-pressed": schema === filter.schema, onclick: show };
    const name = schema ? `Select schema ${schema}` : "Select all schemas";
    const label = h("span", {}, schema || "All schemas");
    return h(
      "li",
      { key: schema },
      tickBox(name, choice.ticked, choice.fit(tables)),
      h("button", props, label, h("small", {}, number(tables.length))),
    );
  };
  const rows = schemas.slice(page.offset, page.offset + PAGE_ROWS).map(row);
  return h(
    "div",
    { class: "stack" },
    h("ul", { class: "schemas", "aria-label": "Schemas" }, row(["", found]), rows),
    pager(page, (schemaOffset) => Object.assign(filter, { schemaOffset })),
  );
}

/**
 * @param {Choice} choice
 * @param {Filter} filter
 * @param {SourceTable[]} found
 */
function tableList(choice, filter, found) {
  const tables = found.filter((it) => !filter.schema || it.schema === filter.schema);
  const page = pageOf(filter.tableOffset, tables.length);
  const rows = tables.slice(page.offset, page.offset + PAGE_ROWS).map((it) => tableRow(choice, it));
  const all = tickBox("Select all listed tables", choice.ticked, choice.fit(tables));
  return h(
    "div",
    { class: "stack" },
    grid("Source tables", [all, "Table", "#Estimated rows", "#Estimated size", "Options"], rows),
    pager(page, (tableOffset) => Object.assign(filter, { tableOffset })),
  );
}

/**
 * @param {Choice} choice
 * @param {SourceTable} it
 */
function tableRow(choice, it) {
  const { table, estimated_rows, unanalyzed, fit_with } = it;
  const [fit, edit] = [choice.fit([it]), () => editOptions(choice, it)];
  const offer = fit_with?.includes("key") ? "Choose a key or a full refresh" : "Use a full refresh";
  const guess = `A guess: ${count(unanalyzed, "part")} never analyzed`;
  const cells = [
    tickBox(`Select ${table}`, choice.ticked, fit),
    [
      h("span", { class: "name" }, table),
      h("small", {}, describeOptions(choice.options[table])),
      fit.length === 0 && [
        why(it.unfit, "warn"),
        fit_with && button(offer, edit, { kind: "link" }),
      ],
    ],
    estimated_rows === null
      ? "N/A"
      : [number(estimated_rows), unanalyzed > 0 && why(guess, "warn")],
    size(it.estimated_bytes),
    (!it.unfit || fit_with) && button("Options", edit, { name: `Options of ${table}` }),
  ];
  return { key: table, cells };
}
