// The row of headline figures.

import { h } from "../lib/dom.js";
import { count, duration, number, size } from "../lib/format.js";
import { isReadOnly, lagOf, metric } from "../live.js";

/** @import {Overview} from "../answers.js" */
/** @import {Content} from "../lib/dom.js" */

/** @type {Record<NonNullable<Overview["failover"]>, [string, string, string]>} */
const FAILOVERS = {
  survived: ["Ready", "It would be survived without an operator", "words good"],
  at_risk: ["At risk", "It would cost a reload or an operator; see the problems", "words warn"],
  no_standby: ["No standby", "The source has none to fail over to", "words"],
  unknown: ["Unknown", "The source has yet to be examined", "words"],
};

/** @param {Overview} overview */
export function figures(overview) {
  const { status, table_states, object_states, waiters, failover } = overview;
  const invitation = !isReadOnly() && h("a", { href: "#/tables/add" }, "Add tables");
  const limit = metric("retained_wal_limit_bytes");
  const wal = [limit > 0 && `Limit ${size(limit)} · `, `${size(status.spool_bytes)} spooled here`];
  const lag = lagOf(overview);
  const lagNote = status.error ? "No changes flow" : "Of the slowest Active table";
  return h(
    "dl",
    { class: "tiles" },
    census("Tables", table_states, invitation),
    object_states && census("Objects", object_states, null),
    tile("Lag", duration(lag), lag === null ? "No table is Active" : lagNote),
    tile(
      "Reads waiting",
      number(waiters.total),
      `${count(metric("clients"), "client")} on this node`,
    ),
    !isReadOnly() && tile("WAL held on the source", size(status.retained_wal_bytes), wal),
    failover && tile("Source failover", ...FAILOVERS[failover]),
  );
}

/**
 * @param {string} page
 * @param {Record<string, number>} states
 * @param {Content} none
 */
function census(page, states, none) {
  const links = Object.entries(states).map(([state, members]) =>
    h("a", { href: `#/${page.toLowerCase()}?state=${state}` }, `${number(members)} ${state}`),
  );
  const total = Object.values(states).reduce((sum, members) => sum + members, 0);
  return tile(page, number(total), total > 0 ? links : none);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {Content} note
 */
function tile(label, value, note, kind = "") {
  return h(
    "div",
    { class: "card", key: label },
    h("dt", {}, label),
    h("dd", { class: `figure ${kind}` }, value),
    h("dd", { class: "note" }, note),
  );
}
