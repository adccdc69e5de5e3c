import { run } from "../api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { live } from "../live.js";
import { checkbox, choiceField, option, toggle } from "../parts/controls.js";
import { announce } from "../parts/notices.js";
import { wizardPage } from "../parts/wizard.js";

const ENABLE = "Enable synchronization and load tables";

/** @returns {import("../live.js").Page} */
export function addTablesPage() {
  const given = { set: "default", enable: true, overwrite: false };
  const change = (/** @type {Partial<typeof given>} */ values) => Object.assign(given, values);

  const options = () => [
    h(
      "div",
      { class: "option" },
      toggle(ENABLE, given.enable, (enable) => change({ enable })),
      h(
        "span",
        {},
        ENABLE,
        h("small", {}, "With this off, they are Disabled: not loaded, and read without waiting."),
      ),
    ),
    overwriteOption(given),
    choiceField(
      "Replication set",
      given.set,
      (set) => change({ set }),
      live.sets.map((it) => [it.set]),
    ),
  ];

  const finish = async (/** @type {string[]} */ tables) => {
    const { warnings } = await run("tables/add", { tables, ...given, if_not_exists: true });
    announce(`Added ${count(tables.length, "table")}`, warnings);
  };
  return wizardPage({ title: "Add tables", home: "#/tables", needsTables: true, options, finish });
}

/** @param {{overwrite: boolean}} given */
export function overwriteOption(given) {
  return option(
    checkbox(given.overwrite, (overwrite) => Object.assign(given, { overwrite })),
    "Overwrite rows that are already on the target",
    "Without this, a target table that has rows is refused.",
  );
}
