// The tables that a wizard is to add, among those of the source that are in no set. No views.

import { diagnose, list } from "../api.js";
import { redraw } from "../lib/dom.js";

/** @import {Diagnostic, SourcePart, SourceTable} from "../answers.js" */
/** @typedef {Record<string, string | boolean>} TableOptions Those of ADD TABLE, as the API takes them. */

export class Choice {
  /** @type {SourceTable[] | null} */
  tables = null;
  /** @type {Diagnostic | null} Why they could not be listed. */
  problem = null;
  /** @type {Map<string, SourcePart[]>} By their parents. */
  #parts = new Map();

  /**
   * @param {string[]} ticked
   * @param {Record<string, TableOptions>} options Of the tables that have any of their own.
   */
  constructor(ticked, options) {
    this.ticked = new Set(ticked);
    this.options = options;
  }

  async load() {
    try {
      const [tables, parts] = await Promise.all([list("source-tables"), list("source-parts")]);
      this.tables = tables.rows.filter((it) => it.set === null);
      this.#parts = Map.groupBy(parts.rows, (it) => it.parent);
      this.ticked = new Set(this.fit(this.tables).filter((name) => this.ticked.has(name)));
      this.problem = null;
    } catch (error) {
      this.problem = diagnose(error);
    }
    redraw();
  }

  /**
   * The names of those that can be ticked, as they are or with the options that they were given.
   * @param {SourceTable[]} tables
   */
  fit(tables) {
    const isMended = (/** @type {SourceTable} */ { table, fit_with }) =>
      fit_with?.split(", ").some((option) => this.options[table]?.[option]);
    return tables.filter((it) => !it.unfit || isMended(it)).map((it) => it.table);
  }

  /** The tables that would be added, and the names of those among them that come with a parent. */
  outcome() {
    /** @type {[Set<string>, Set<string>]} */
    const [reached, parts] = [new Set(this.ticked), new Set()];
    // The loop also visits what it adds.
    for (const parent of reached) {
      for (const { table } of this.#parts.get(parent) ?? []) {
        reached.add(table);
        parts.add(table);
      }
    }
    return { tables: this.tables?.filter((it) => reached.has(it.table)) ?? [], parts };
  }

  /** The tables that cannot be ticked, in schemas that seem to be ticked whole. */
  leftOut() {
    const [all, { parts }] = [this.tables ?? [], this.outcome()];
    const isWhole = (/** @type {SourceTable[]} */ tables) => {
      const names = this.fit(tables);
      return names.length > 0 && names.every((name) => this.ticked.has(name));
    };
    const schemas = [...Map.groupBy(all, (it) => it.schema).values()];
    const names = (isWhole(all) ? all : schemas.filter(isWhole).flat()).map((it) => it.table);
    return names.filter((name) => !this.ticked.has(name) && !parts.has(name));
  }

  /**
   * The API's `groups`. A part is left to its parent. One that has options of its own is listed too,
   * ticked or not, so that it is refused rather than added without its filter.
   * @param {TableOptions} common What the last step adds.
   */
  groups(common) {
    const { tables, parts } = this.outcome();
    const roots = tables.map((it) => it.table).filter((it) => !parts.has(it) || this.options[it]);
    const alike = Map.groupBy(roots, (name) =>
      JSON.stringify({ ...common, ...this.options[name] }),
    );
    return [...alike].map(([options, tables]) => ({ tables, ...JSON.parse(options) }));
  }
}
