// One table's settings and the history of its structure.

import { diagnose, list } from "../api.js";
import { h } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { isReadOnly } from "../live.js";
import { alert, badge, choiceField, empty, grid } from "./controls.js";
import { openDialog } from "./dialog.js";
import { progress } from "./table-progress.js";

/** @import {ColumnVersion, Diagnostic, Overview, Table} from "../answers.js" */
/** @import {Content} from "../lib/dom.js" */

/** Reading the history takes a connection to the target. */
const HISTORY_REST_MS = 3000;

/** @param {Table} first */
export function showDetails(first) {
  const name = first.table;
  /** @type {Table | null} */
  let table = first;
  /** @type {{columns: ColumnVersion[] | null, version: string, problem: Diagnostic | null}} */
  const history = { columns: null, version: "", problem: null };
  let historyDue = 0;

  const readHistory = async () => {
    if (isReadOnly() || !table || performance.now() < historyDue) return;
    historyDue = Number.POSITIVE_INFINITY;
    try {
      const { rows } = await list("schema-history", { table: name, only: true });
      Object.assign(history, { columns: rows, problem: null });
    } catch (error) {
      history.problem = diagnose(error);
    }
    historyDue = performance.now() + HISTORY_REST_MS;
  };
  const receive = (/** @type {Overview} */ overview) => {
    table = overview.table;
    // Not awaited: a target that hangs must not hold up the refresh that says so.
    readHistory();
  };
  const versionsSection = () => [
    h("h3", {}, "Schema history"),
    alert(history.problem),
    history.columns ? versions(history.columns, history) : !history.problem && empty("Loading…"),
  ];
  const body = () =>
    table
      ? [facts(table), h("div", {}, progress(table)), !isReadOnly() && versionsSection().flat()]
      : empty("No table of this name is synchronized any more.");
  openDialog({ title: name, body, isWide: true, query: () => ({ table: name }), receive });
  return readHistory();
}

/** @param {Table} table */
function facts(table) {
  /** @type {[string, Content][]} */
  const all = [
    ["State", badge(table.health)],
    ["Lag", table.lag_seconds !== null && duration(table.lag_seconds)],
    ["On the target", table.target],
    ["Set", table.set],
    ["Key", table.key],
    ["Refresh", table.refresh],
    ["History table", table.history],
    ["Only the columns", table.columns],
    ["Without the columns", table.exclude_columns],
    ["Only rows where", table.where],
    ["Distributed by", table.distribute_by],
    ["Reference table", table.reference === "yes" ? "yes" : null],
  ];
  const known = all.filter(([, value]) => value);
  return h(
    "dl",
    { class: "facts" },
    known.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))),
  );
}

/**
 * @param {ColumnVersion[]} columns
 * @param {{version: string}} shown
 */
function versions(columns, shown) {
  const byVersion = Map.groupBy(columns, (column) => String(column.version));
  const choices = [...byVersion].toReversed().map(([version, members]) => {
    const changed = members.filter((it) => it.change).map((it) => it.column);
    const what = changed.length > 0 && changed.length <= 3 ? `: ${changed.join(", ")}` : "";
    return [version, `${version}, ${members[0].changed_at.replace(/\.\d+/, "")}${what}`];
  });
  const version = shown.version || choices[0]?.[0];
  const rows = (byVersion.get(version) ?? []).map((it, place) => ({
    key: String(place),
    cells: [h("span", { class: "name" }, it.column), it.type, it.nullable, it.key, it.change],
  }));
  return [
    choiceField("Version", version, (version) => Object.assign(shown, { version }), choices),
    grid("Columns", ["Column", "Type", "Nullable", "Key", "Change"], rows),
  ];
}
