// One table's settings and the history of its structure.

import { diagnose, list } from "../api.js";
import { h } from "../lib/dom.js";
import { isReadOnly } from "../live.js";
import { alert, badge, choiceField, empty, grid } from "./controls.js";
import { openDialog } from "./dialog.js";

/** @import {ColumnVersion, Diagnostic, Table} from "../api.js" */
/** @import {Content} from "../lib/dom.js" */

/** @param {Table} table */
export async function showDetails(table) {
  /** @type {{columns: ColumnVersion[] | null, version: string, problem: Diagnostic | null}} */
  const history = { columns: null, version: "", problem: null };
  /** @type {[string, Content][]} */
  const facts = [
    ["State", badge(table.state)],
    ["On the target", table.target],
    ["Set", table.set],
    ["Key", table.key],
    ["Applied up to", table.applied_lsn],
    ["Refresh", table.refresh],
    ["History table", table.history],
    ["Only the columns", table.columns],
    ["Without the columns", table.exclude_columns],
    ["Only rows where", table.where],
    ["Distributed by", table.distribute_by],
    ["Reference table", table.reference === "yes" ? "yes" : null],
  ];
  const known = facts.filter(([, value]) => value);
  const body = () => [
    h(
      "dl",
      { class: "facts" },
      known.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))),
    ),
    !isReadOnly() && [
      h("h3", {}, "Schema history"),
      history.columns
        ? versions(history.columns, history)
        : (alert(history.problem) ?? empty("Loading…")),
    ],
  ];
  openDialog({ title: table.table, body, isWide: true });
  if (isReadOnly()) return;
  try {
    history.columns = (await list("schema-history", { table: table.table })).rows;
  } catch (error) {
    history.problem = diagnose(error);
  }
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
