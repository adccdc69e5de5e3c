import { run } from "../api.js";
import { h } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { live, refresh, sets } from "../live.js";
import {
  badge,
  button,
  explain,
  grid,
  heading,
  linkButton,
  toneOf,
  why,
} from "../parts/controls.js";
import { confirm, openForm } from "../parts/dialog.js";
import { post } from "../parts/fixes.js";
import { announce, perform } from "../parts/notices.js";
import { SET_DEFAULTS, setFields, setRequest } from "../parts/set-options.js";
import { syncSwitch } from "../parts/sync-switch.js";

/** @import {ReplicationSet} from "../answers.js" */

const COLUMNS = ["Set", "Status", "Tables", "Applies changes", "#Lag", "Replication", "Actions"];
const STOPPED = {
  message: "Synchronization is stopped, so no set advances",
  hint: "Start it on the Overview page.",
};

/** @returns {import("../live.js").Page} */
export function setsPage() {
  const title = "Replication sets";
  const view = () => [
    heading(title, linkButton("#/sets/create", "Create replication set", "primary")),
    live.overview?.status.state === "Stopped" &&
      h("div", { class: "callout warn" }, explain(STOPPED)),
    h("section", { class: "card" }, grid(title, COLUMNS, sets().map(row))),
  ];
  return { title, view };
}

/**
 * Its health, in the words that a set's own states have.
 * @param {ReplicationSet} set
 */
function status({ health, started }) {
  if (health === "Loading") return "Configuring";
  return health === "Stopped" && started === "no" ? "Inactive" : health;
}

/** @param {ReplicationSet} it */
function row(it) {
  const { set, event, interval } = it;
  const timing = interval ? `Every ${interval}` : event ? `On the event ${event}` : "Continuously";
  const cells = [
    h("span", { class: "name" }, set),
    [badge(status(it)), why(it.cause, `${toneOf(it.health)} verbatim`)],
    h("a", { href: `#/tables?${new URLSearchParams({ set })}` }, count(it.tables, "table")),
    [h("span", { class: "clamp" }, timing), h("small", {}, `In ${it.apply_order} order`)],
    duration(it.tables > 0 && it.health !== "Error" ? it.lag_seconds : null),
    syncSwitch(it.started === "yes", set),
    h(
      "div",
      { class: "row" },
      event && button("Post event", () => post(event), { name: `Post event ${event}` }),
      button("Edit", () => edit(it), { name: `Edit ${set}` }),
      set !== "default" && button("Drop", () => drop(it), { name: `Drop ${set}` }),
    ),
  ];
  return { key: set, cells };
}

/** @param {ReplicationSet} it */
function edit(it) {
  const { set } = it;
  const given = { ...it, interval: it.interval ?? SET_DEFAULTS.interval, event: it.event ?? "" };
  const title = `Edit the set ${set}`;
  const save = async () => {
    await run("sets/alter", { set, ...setRequest(given) });
    announce({ message: `Changed the set ${set}`, isGood: true }, []);
    await refresh();
  };
  openForm({ title, body: () => setFields(given), verb: "Save", save });
}

/** @param {ReplicationSet} set */
function drop({ set, tables }) {
  const text = `Synchronization of its ${count(tables, "table")} ends, and reads no longer wait. The rows stay on the target.`;
  const proceed = () =>
    perform("sets/drop", { set }, { doing: `Dropping ${set}`, done: `Dropped ${set}` });
  confirm(`Drop the set ${set}?`, () => h("p", {}, text), "Drop", proceed);
}
