// Where reads run: routing, replicas and pools. All of it is this node's own.

import { h } from "../lib/dom.js";
import { count, duration, number, percent } from "../lib/format.js";
import { bars } from "./chart.js";
import { badge, card, empty, grid, why } from "./controls.js";

/** @import {Pool, Reason, Rows, Server} from "../answers.js" */

const MAIN_REASONS = 5;

/** @param {{reads: number}[]} all */
const sum = (all) => all.reduce((total, it) => total + it.reads, 0);
const since = () => h("span", { class: "muted" }, "Since this node started");

/** @param {Reason[]} reasons The most frequent first. */
export function routing(reasons) {
  const [total, stayed] = [sum(reasons), reasons.filter((it) => it.reason !== "eligible")];
  if (total === 0) return card("Routed reads", null, empty("The routed port has had no read yet."));
  const rest = { cause: "other reasons", reads: sum(stayed.slice(MAIN_REASONS)) };
  const shown = [...stayed.slice(0, MAIN_REASONS), rest].filter((it) => it.reads > 0);
  const items = shown.map(({ cause, reads }) => ({ label: cause, value: reads, tone: "warn" }));
  return card(
    "Routed reads",
    since(),
    h(
      "p",
      {},
      h("span", { class: "figure" }, percent(1 - sum(stayed) / total)),
      ` of ${count(total, "read")} left the source.`,
      items.length > 0 && " Each of the others stayed there because:",
    ),
    items.length > 0 && bars(items, "long"),
  );
}

/** @param {Server[]} servers */
export function serverList(servers) {
  const total = sum(servers);
  const row = (/** @type {Server} */ it) => ({
    key: `${it.role} ${it.server}`,
    cells: [
      [h("span", { class: "name" }, it.server), why(it.error, "warn")],
      it.role,
      it.state && badge(it.state),
      duration(it.lag_seconds),
      [number(it.reads), total > 0 && h("small", {}, percent(it.reads / total))],
    ],
  });
  const columns = ["Server", "Role", "State", "#Lag", "#Reads"];
  return card("Servers", since(), grid("Servers that reads run on", columns, servers.map(row)));
}

/** @param {Rows<Pool>} pools */
export function poolList({ rows, total }) {
  const row = (/** @type {Pool} */ it) => ({
    key: `${it.role} ${it.server}`,
    cells: [
      [h("span", { class: "name" }, it.role), h("small", {}, it.server)],
      number(it.clients),
      `${number(it.in_use)} of ${number(it.size)}`,
      number(it.pinned),
      number(it.idle),
      [
        number(it.waiting),
        it.waiting > 0 && why(`for ${duration(it.longest_wait_seconds)}`, "warn"),
      ],
    ],
  });
  const columns = ["Role", "#Clients", "#In use", "#Pinned", "#Idle", "#In line"];
  return card(
    "Pools",
    total > rows.length && h("span", { class: "muted" }, `${rows.length} of ${number(total)}`),
    total > 0 ? grid("Connection pools", columns, rows.map(row)) : empty("No role has a pool yet."),
  );
}
