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
import { complain } from "../parts/notices.js";
import { tickBox } from "../parts/selection.js";
import { ACTIONS, reload, remove } from "../parts/table-actions.js";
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
  /** @type {Set<string | null>} The tables in Error that no reload can repair. */
  let dropped = new Set();
  let [offset, typing] = [0, 0];

  const wanted = () => ({ ...filter, search: filter.search.trim() });
  const refresh = async () => {
    const asked = JSON.stringify([filter, offset]);
    const reply = await list("tables", { ...wanted(), offset, limit: PAGE_ROWS });
    if (!isReadOnly() && reply.rows.some((it) => it.error)) {
      const { rows } = await list("problems", { search: wanted().search, kind: "table_error" });
      dropped = new Set(rows.filter((it) => it.remedy.startsWith("REMOVE")).map((it) => it.table));
    }
    if (asked !== JSON.stringify([filter, offset])) return;
    if (reply.rows.length > 0 || offset === 0) {
      const hasChanged = reply.total !== listed?.total;
      listed = reply;
      const shown = new Set(reply.rows.map((it) => it.table));
      if (hasChanged && [...chosen].some((name) => !shown.has(name))) await untickGone();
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

  /** @returns {Promise<Set<string>>} The tables on all pages; none if the filter has changed since. */
  const matching = async () => {
    const asked = JSON.stringify(filter);
    const { rows } = await list("tables", wanted());
    return new Set(asked === JSON.stringify(filter) ? rows.map((it) => it.table) : []);
  };

  const chooseAll = async () => {
    for (const name of await matching()) chosen.add(name);
  };

  /** A ticked table may have been removed, or left the state that the filter asks for. */
  const untickGone = async () => {
    const [ticked, names] = [[...chosen], await matching()];
    for (const name of ticked) if (!names.has(name)) chosen.delete(name);
    return ticked.filter((name) => chosen.has(name));
  };

  /** @param {import("../parts/table-actions.js").Action} act */
  const actOnChosen = async (act) => {
    const tables = await untickGone();
    if (tables.length > 0 && live.page === page) await act(tables, () => chosen.clear());
  };

  /** @param {unknown} error */
  const notListed = (error) => complain("Listing the tables", error);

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
      button(label, () => actOnChosen(act).catch(notListed), { isOff }),
    );
    return h(
      "div",
      { class: "row" },
      h("span", { class: "muted", role: "status" }, tally),
      !isOff &&
        chosen.size < total &&
        button(`Select all ${number(total)}`, () => chooseAll().catch(notListed), { kind: "link" }),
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
      h("span", { class: "name" }, it.set),
      badge(it.state),
      duration(it.lag_seconds),
      progress(it, dropped.has(it.table)),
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
  const page = { title: "Tables", view, refresh };
  return page;
}

/**
 * An Active table does not advance while it is stopped, and may show no lag.
 * @param {Table} table
 */
function stoppage({ set, state }) {
  if (state !== "Active") return null;
  if (live.status?.state === "Stopped") return "Synchronization is stopped, so waiting reads fail";
  const isStopped = live.sets.some((it) => it.set === set && it.started === "no");
  return isStopped ? "Its set is stopped, so waiting reads fail" : null;
}

/**
 * @param {string} table
 * @param {boolean} isDropped
 */
function remedy(table, isDropped) {
  const [before, label, action] = isDropped
    ? ["Create it again on the source, or ", "remove the table", remove]
    : ["Remove the cause, then ", "reload the table", reload];
  const repair = button(label, () => action([table]), { kind: "link" });
  return h("p", { class: "why" }, before, repair, ".");
}

/**
 * What the table is doing, or what keeps it from doing so.
 * @param {Table} it
 * @param {boolean} isDropped
 */
function progress(it, isDropped) {
  const { table, state, error, waiting_for, loaded_rows, estimated_rows, applied_lsn } = it;
  if (error) {
    return [h("p", { class: "why bad" }, error), !isReadOnly() && remedy(table, isDropped)];
  }
  const cause = waiting_for ?? stoppage(it);
  const held = cause && h("p", { class: "why warn" }, cause);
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
