import { list } from "../api.js";
import { h } from "../lib/dom.js";
import { count, duration, number } from "../lib/format.js";
import { isReadOnly, live, refresh as refreshAll } from "../live.js";
import {
  badge,
  button,
  choiceField,
  empty,
  grid,
  heading,
  pager,
  textField,
} from "../parts/controls.js";
import { tickBox } from "../parts/selection.js";
import { ACTIONS, reload } from "../parts/table-actions.js";
import { showDetails } from "../parts/table-details.js";

/** @import {Reply, Table} from "../api.js" */

const PAGE_ROWS = 50;
const TYPING_PAUSE_MS = 150;
const STATES = [["", "Any"], ["Active"], ["Loading"], ["Error"], ["Disabled"]];

/**
 * The server searches and pages, so a refresh costs the browser the same with 10,000 tables.
 * @param {URLSearchParams} query
 * @returns {import("../live.js").Page}
 */
export function tablesPage(query) {
  const given = (/** @type {string} */ name) => query.get(name) ?? "";
  const filter = { search: given("search"), state: given("state"), set: given("set") };
  /** @type {Set<string>} */
  const chosen = new Set();
  /** @type {Reply<Table> | null} */
  let listed = null;
  let [offset, typing] = [0, 0];

  const wanted = () => ({ ...filter, search: filter.search.trim() });
  const refresh = async () => {
    const asked = JSON.stringify([filter, offset]);
    const reply = await list("tables", { ...wanted(), offset, limit: PAGE_ROWS });
    if (asked !== JSON.stringify([filter, offset])) return;
    if (reply.rows.length > 0 || offset === 0) {
      listed = reply;
      return;
    }
    offset = 0;
    await refresh();
  };

  /** @param {Partial<typeof filter>} change */
  const narrow = (change) => {
    Object.assign(filter, change);
    // A command must never reach tables that the filter hides.
    chosen.clear();
    offset = 0;
    const kept = new URLSearchParams(Object.entries(filter).filter(([, value]) => value));
    history.replaceState(null, "", `#/tables?${kept}`);
    clearTimeout(typing);
    typing = setTimeout(refreshAll, TYPING_PAUSE_MS);
  };

  const chooseAll = async () => {
    const asked = JSON.stringify(filter);
    const { rows } = await list("tables", wanted());
    if (asked === JSON.stringify(filter)) for (const { table } of rows) chosen.add(table);
  };

  const filters = () => {
    const sets = [["", "Any"], ...live.sets.map((it) => [it.set])];
    return h(
      "div",
      { class: "row filters" },
      textField("Search", filter.search, (search) => narrow({ search }), { type: "search" }),
      choiceField("State", filter.state, (state) => narrow({ state }), STATES),
      !isReadOnly() && choiceField("Set", filter.set, (set) => narrow({ set }), sets),
    );
  };

  /** @param {number} total */
  const toolbar = (total) => {
    const isOff = chosen.size === 0;
    const tally = `${isOff ? "" : `${number(chosen.size)} selected of `}${count(total, "table")}`;
    const buttons = ACTIONS.map(([label, act]) =>
      button(label, () => act([...chosen], () => chosen.clear()), { isOff }),
    );
    return h(
      "div",
      { class: "row" },
      h("span", { class: "muted", role: "status" }, tally),
      !isOff &&
        chosen.size < total &&
        button(`Select all ${number(total)}`, chooseAll, { kind: "link" }),
      !isReadOnly() && h("div", { class: "row end" }, buttons),
    );
  };

  /** @param {Table[]} tables */
  const rows = (tables) => {
    const first = isReadOnly() ? 1 : 0;
    const names = tables.map((it) => it.table);
    const columns = [
      tickBox("Select this page", chosen, names),
      "Table",
      "Set",
      "State",
      "#Lag",
      "Progress",
    ];
    const cells = (/** @type {Table} */ it) => [
      tickBox(`Select ${it.table}`, chosen, [it.table]),
      button(it.table, () => showDetails(it), { kind: "link" }),
      it.set,
      badge(it.state),
      duration(it.lag_seconds),
      progress(it),
    ];
    const body = tables.map((it) => ({ key: it.table, cells: cells(it).slice(first) }));
    return grid("Synchronized tables", columns.slice(first), body);
  };

  const turn = (/** @type {number} */ to) => {
    offset = to;
    return refreshAll();
  };
  const view = () => {
    const add = h("a", { class: "button primary", href: "#/tables/add" }, "Add tables");
    const isFiltered = Object.values(filter).some((value) => value);
    const nothing = isFiltered ? "No table matches." : "No table is synchronized yet.";
    return [
      heading("Tables", !isReadOnly() && add),
      h(
        "section",
        { class: "card stack tables" },
        filters(),
        toolbar(listed?.total ?? 0),
        listed?.total ? rows(listed.rows) : empty(listed ? nothing : "Loading…"),
        pager({ offset, limit: PAGE_ROWS, total: listed?.total ?? 0 }, turn),
      ),
    ];
  };
  return { title: "Tables", view, refresh };
}

/**
 * What the table is doing, or what keeps it from doing so.
 * @param {Table} table
 */
function progress({ table, state, error, waiting_for, loaded_rows, estimated_rows, applied_lsn }) {
  if (error) {
    const repair = button("reload the table", () => reload([table]), { kind: "link" });
    return [
      h("p", { class: "why bad" }, error),
      !isReadOnly() && h("p", { class: "why" }, "Remove the cause, then ", repair, "."),
    ];
  }
  const held = waiting_for && h("p", { class: "why warn" }, waiting_for);
  if (loaded_rows === null) {
    const usual =
      state === "Disabled"
        ? "Reads do not wait for it"
        : applied_lsn && `Applied up to ${applied_lsn}`;
    return held || h("span", { class: "muted" }, usual);
  }
  const known = estimated_rows ? { max: estimated_rows, value: loaded_rows } : {};
  const goal = estimated_rows ? ` of about ${number(estimated_rows)}` : "";
  return [
    h("progress", { class: "busy", key: goal, "aria-label": `Load of ${table}`, ...known }),
    h("small", {}, `${number(loaded_rows)}${goal} rows`),
    held,
  ];
}
