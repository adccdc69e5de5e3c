import { list } from "../api.js";
import { h } from "../lib/dom.js";
import { count, duration, number } from "../lib/format.js";
import { isReadOnly, live, refresh, sets } from "../live.js";
import {
  badge,
  button,
  choiceField,
  empty,
  grid,
  heading,
  linkButton,
  pager,
  STATES,
  textField,
} from "../parts/controls.js";
import { complain } from "../parts/notices.js";
import { tickBox } from "../parts/selection.js";
import { ACTIONS } from "../parts/table-actions.js";
import { showDetails } from "../parts/table-details.js";
import { progress } from "../parts/table-progress.js";

/** @import {Overview, Rows, Table} from "../answers.js" */

const PAGE_ROWS = 50;
const TYPING_PAUSE_MS = 150;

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
  /** @type {Rows<Table> | null} */
  let listed = null;
  let [offset, typing] = [0, 0];

  const wanted = () => ({ ...filter, search: filter.search.trim() });
  const asked = () => ({ ...wanted(), offset, limit: PAGE_ROWS });
  const receive = async (/** @type {Overview} */ { tables: reply }) => {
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
    typing = setTimeout(refresh, TYPING_PAUSE_MS);
  };

  /** @returns {Promise<Set<string>>} The tables on all pages; none if the filter has changed since. */
  const matching = async () => {
    const before = JSON.stringify(filter);
    const { rows } = await list("tables", wanted());
    return new Set(before === JSON.stringify(filter) ? rows.map((it) => it.table) : []);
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
    const names = [["", "Any"], ...sets().map((it) => [it.set])];
    return h(
      "div",
      { class: "row filters" },
      textField("Search", filter.search, (search) => narrow({ search }), { type: "search" }),
      choiceField("State", filter.state, (state) => narrow({ state }), STATES),
      !isReadOnly() && choiceField("Set", filter.set, (set) => narrow({ set }), names),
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
      h("span", { class: "clamp" }, it.set),
      badge(it.health),
      duration(it.lag_seconds),
      progress(it),
    ];
    const body = tables.map((it) => ({ key: it.table, cells: cells(it).slice(first) }));
    return grid("Synchronized tables", columns.slice(first), body);
  };

  const turn = (/** @type {number} */ to) => {
    offset = to;
    return refresh();
  };
  const view = () => {
    const add = linkButton("#/tables/add", "Add tables", "primary");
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
  const page = { title: "Tables", view, query: asked, receive };
  return page;
}
