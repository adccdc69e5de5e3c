import { run } from "../api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { checkbox, choiceField, option, textField } from "../parts/controls.js";
import { announce } from "../parts/notices.js";
import { wizardPage } from "../parts/wizard.js";
import { overwriteOption } from "./add-tables.js";

const TIMINGS = [
  ["continuous", "Continuously"],
  ["interval", "At an interval"],
  ["event", "When an event is posted"],
];

/** @returns {import("../live.js").Page} */
export function createSetPage() {
  const given = {
    name: "",
    start: true,
    copy: true,
    overwrite: false,
    timing: "continuous",
    interval: "1h",
    event: "",
  };
  const change = (/** @type {Partial<typeof given>} */ values) => Object.assign(given, values);
  /** @type {Set<string>} Sets that are ours already, because adding their tables failed. */
  const created = new Set();

  const radio = (/** @type {boolean} */ copy) =>
    checkbox(given.copy === copy, () => change({ copy }), { type: "radio", name: "rows" });
  const required = { required: true };
  const options = () => [
    textField("Name", given.name, (name) => change({ name }), required),
    option(
      checkbox(given.start, (start) => change({ start })),
      "Start replication immediately",
      "Otherwise the set is Inactive until you start it.",
    ),
    h(
      "fieldset",
      { class: "stack" },
      h("legend", {}, "Existing rows"),
      option(
        radio(true),
        "Copy existing table data and replicate future updates",
        "The target's tables are loaded from the source.",
      ),
      option(
        radio(false),
        "Only replicate future updates",
        "For a target that has the rows already, as in reverse replication.",
      ),
    ),
    given.copy && overwriteOption(given),
    h(
      "div",
      { class: "row filters" },
      choiceField("Apply changes", given.timing, (timing) => change({ timing }), TIMINGS),
      given.timing === "interval" &&
        textField("Interval", given.interval, (interval) => change({ interval }), required),
      given.timing === "event" &&
        textField("Event", given.event, (event) => change({ event }), required),
    ),
  ];

  const finish = async (/** @type {string[]} */ tables) => {
    const { start, timing, interval, event, copy, overwrite } = given;
    const set = given.name.trim();
    const when = { interval: { interval }, event: { event } }[timing];
    // A failed attempt may have added some of the tables.
    const isRetry = created.has(set);
    await run(isRetry ? "sets/alter" : "sets/create", { set, start, timing, ...when });
    created.add(set);
    const rows = { copy_data: copy, overwrite: copy && overwrite, if_not_exists: isRetry };
    const added = tables.length > 0 ? await run("tables/add", { set, tables, ...rows }) : null;
    announce(`Created the set ${set} with ${count(tables.length, "table")}`, added?.warnings ?? []);
  };
  const title = "Create replication set";
  return wizardPage({ title, home: "#/sets", needsTables: false, options, finish });
}
