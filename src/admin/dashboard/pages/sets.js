import { h } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { live } from "../live.js";
import { badge, button, explain, grid, heading } from "../parts/controls.js";
import { confirm } from "../parts/dialog.js";
import { perform } from "../parts/notices.js";
import { syncSwitch } from "../parts/sync-switch.js";

/** @import {ReplicationSet} from "../api.js" */

const COLUMNS = ["Set", "Status", "Tables", "Applies changes", "#Lag", "Replication", "Actions"];
const STOPPED = {
  message: "Synchronization is stopped, so no set advances",
  hint: "Start it on the Overview page.",
};

/** @returns {import("../live.js").Page} */
export function setsPage() {
  const title = "Replication sets";
  const create = h(
    "a",
    { class: "button primary", href: "#/sets/create" },
    "Create replication set",
  );
  const view = () => [
    heading(title, create),
    live.status?.state === "Stopped" && h("div", { class: "callout warn" }, explain(STOPPED)),
    h("section", { class: "card" }, grid(title, COLUMNS, live.sets.map(row))),
  ];
  return { title, view };
}

/** @param {ReplicationSet} it */
function row(it) {
  const { set, event, interval } = it;
  const timing = interval ? `Every ${interval}` : event ? `On the event ${event}` : "Continuously";
  const post = () =>
    perform("events/post", { event }, { doing: `Posting ${event}`, done: `Posted ${event}` });
  const cells = [
    h("span", { class: "name" }, set),
    badge(it.state),
    h("a", { href: `#/tables?${new URLSearchParams({ set })}` }, count(it.tables, "table")),
    [timing, h("small", {}, `In ${it.apply_order} order`)],
    duration(it.lag_seconds),
    syncSwitch(it.started === "yes", set),
    h(
      "div",
      { class: "row" },
      event && button("Post event", post, { name: `Post event ${event}` }),
      set !== "default" && button("Drop", () => drop(it), { name: `Drop ${set}` }),
    ),
  ];
  return { key: set, cells };
}

/** @param {ReplicationSet} set */
function drop({ set, tables }) {
  const text = `Synchronization of its ${count(tables, "table")} ends, and reads no longer wait. The rows stay on the target.`;
  const proceed = () =>
    perform("sets/drop", { set }, { doing: `Dropping ${set}`, done: `Dropped ${set}` });
  confirm(`Drop the set ${set}?`, () => h("p", {}, text), "Drop", proceed);
}
