// Choosing among the source's tables that are in no set yet.

import { diagnose, list } from "../api.js";
import { h, redraw } from "../lib/dom.js";
import { count, number, size, someNames } from "../lib/format.js";
import { alert, button, card, choiceField, empty, grid, pager, textField } from "./controls.js";
import { tickBox } from "./selection.js";

/** @import {Diagnostic, SourcePart, SourceTable} from "../api.js" */

const PAGE_ROWS = 50;

/** @param {SourceTable[]} tables */
const fit = (tables) => tables.filter((it) => !it.unfit).map((it) => it.table);

/** @param {SourceTable} table */
const bareName = ({ table, schema }) => table.slice(schema.length + 1);

export class Picker {
  /** @type {Set<string>} */
  chosen = new Set();
  /** @type {SourceTable[] | null} */
  #tables = null;
  /** @type {Map<string, SourcePart[]>} By their parents. */
  #parts = new Map();
  /** @type {Diagnostic | null} */
  #problem = null;
  /** `schema` is the one whose tables are listed; all are if it is empty. */
  #filter = { by: "Table", search: "", schema: "", schemaOffset: 0, tableOffset: 0 };

  constructor() {
    this.#load();
  }

  async #load() {
    try {
      const [tables, parts] = await Promise.all([list("source-tables"), list("source-parts")]);
      this.#tables = tables.rows.filter((it) => it.set === null);
      this.#parts = Map.groupBy(parts.rows, (it) => it.parent);
      this.chosen = new Set(fit(this.#tables).filter((name) => this.chosen.has(name)));
      this.#problem = null;
      this.#change({});
    } catch (error) {
      this.#problem = diagnose(error);
    }
    redraw();
  }

  /** @param {{by?: string, search?: string}} change */
  #change(change) {
    Object.assign(this.#filter, change, { schema: "", schemaOffset: 0, tableOffset: 0 });
  }

  view() {
    const { by, search } = this.#filter;
    const wanted = search.trim().toLowerCase();
    const text = (/** @type {SourceTable} */ it) =>
      by === "Schema" ? it.schema : wanted.includes(".") ? it.table : bareName(it);
    const found = this.#tables?.filter((it) => text(it).toLowerCase().includes(wanted)) ?? [];
    const nothing = wanted ? "Nothing matches." : "The source has no table that is not in a set.";
    return card(
      "Search and select tables",
      h("span", { class: "muted", role: "status" }, `${count(this.chosen.size, "table")} selected`),
      h(
        "div",
        { class: "row filters" },
        choiceField("Search by", by, (by) => this.#change({ by }), [["Table"], ["Schema"]]),
        textField("Search", search, (search) => this.#change({ search }), { type: "search" }),
        button("Look again", () => this.#load()),
      ),
      alert(this.#problem, "Cannot list the source's tables"),
      found.length > 0
        ? h("div", { class: "picker" }, this.#schemaList(found), this.#tableList(found))
        : !this.#problem && empty(this.#tables ? nothing : "Reading the source's catalog…"),
    );
  }

  /** @param {SourceTable[]} found */
  #schemaList(found) {
    const filter = this.#filter;
    const schemas = [...Map.groupBy(found, (it) => it.schema)];
    const page = { offset: filter.schemaOffset, limit: PAGE_ROWS, total: schemas.length };
    const row = (/** @type {[string, SourceTable[]]} */ [schema, tables]) => {
      const label = schema || "All schemas";
      const show = () => Object.assign(filter, { schema, tableOffset: 0 });
      const props = { type: "button", "aria-pressed": schema === filter.schema, onclick: show };
      return h(
        "li",
        { key: schema },
        tickBox(
          schema ? `Select schema ${schema}` : "Select all schemas",
          this.chosen,
          fit(tables),
        ),
        h("button", props, h("span", {}, label), h("small", {}, number(tables.length))),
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

  /** @param {SourceTable[]} found */
  #tableList(found) {
    const filter = this.#filter;
    const tables = found.filter((it) => !filter.schema || it.schema === filter.schema);
    const page = { offset: filter.tableOffset, limit: PAGE_ROWS, total: tables.length };
    const rows = tables.slice(page.offset, page.offset + PAGE_ROWS).map((it) => ({
      key: it.table,
      cells: [
        tickBox(`Select ${it.table}`, this.chosen, fit([it])),
        [
          h("span", { class: "name" }, it.table),
          it.unfit && h("p", { class: "why warn" }, it.unfit),
        ],
        it.estimated_rows === null ? "N/A" : number(it.estimated_rows),
        size(it.estimated_bytes),
      ],
    }));
    const all = tickBox("Select all listed tables", this.chosen, fit(tables));
    return h(
      "div",
      { class: "stack" },
      grid("Source tables", [all, "Table", "#Estimated rows", "#Estimated size"], rows),
      pager(page, (tableOffset) => Object.assign(filter, { tableOffset })),
    );
  }

  /** The tables that would be added, and the names of those that come with a parent. */
  outcome() {
    const [reached, parts] = [new Set(this.chosen), new Set()];
    // The loop also visits what it adds.
    for (const parent of reached) {
      for (const { table } of this.#parts.get(parent) ?? []) {
        reached.add(table);
        parts.add(table);
      }
    }
    return { tables: this.#tables?.filter((it) => reached.has(it.table)) ?? [], parts };
  }

  summary() {
    const { tables, parts } = this.outcome();
    const unticked = tables.map((it) => it.table).filter((name) => !this.chosen.has(name));
    // A parent's size includes its parts.
    const sizes = tables.flatMap((it) => (parts.has(it.table) ? [] : (it.estimated_bytes ?? [])));
    const unknown = tables.filter((it) => it.estimated_bytes === null).length;
    const total = sizes.length > 0 ? sizes.reduce((sum, bytes) => sum + bytes) : null;
    const figure = (/** @type {string} */ label, /** @type {string} */ value) =>
      h("div", {}, h("dt", {}, label), h("dd", { class: "figure" }, value));
    return card(
      "Summary",
      null,
      h(
        "dl",
        { class: "facts" },
        figure("Total schemas", number(new Set(tables.map((it) => it.schema)).size)),
        figure("Total tables", number(tables.length)),
        figure("Total estimated table size", size(total)),
      ),
      this.chosen.size > 0 && h("p", {}, `Ticked: ${someNames([...this.chosen])}.`),
      unticked.length > 0 &&
        h("p", {}, `Partitions and inheritance children come along: ${someNames(unticked)}.`),
      unknown > 0 &&
        h(
          "p",
          { class: "muted" },
          `The size leaves out ${count(unknown, "table")} that the source has never analyzed.`,
        ),
    );
  }
}
