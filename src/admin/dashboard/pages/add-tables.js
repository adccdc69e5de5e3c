import { run } from "../api.js";
import { h } from "../lib/dom.js";
import { sets } from "../live.js";
import { choiceField, toggle } from "../parts/controls.js";
import { announce, tally } from "../parts/notices.js";
import { wizardPage } from "../parts/wizard.js";

const ENABLE = "Enable synchronization and load tables";
const DEFAULTS = { set: "default", enable: true };

/**
 * @param {URLSearchParams} query
 * @returns {import("../live.js").Page}
 */
export function addTablesPage(query) {
  const [title, home] = ["Add tables", "#/tables"];
  const placement = (/** @type {typeof DEFAULTS} */ { set, enable }) => ({ set, enable });
  return wizardPage(
    { title, home, needsTables: true, defaults: DEFAULTS, fields, placement, finish },
    query,
  );
}

/** @param {typeof DEFAULTS} given */
function fields(given) {
  const change = (/** @type {Partial<typeof given>} */ values) => Object.assign(given, values);
  // The chosen set may have been dropped since, and is then refused by name.
  const names = new Set([...sets().map((it) => it.set), given.set]);
  return [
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
    choiceField(
      "Replication set",
      given.set,
      (set) => change({ set }),
      [...names].map((name) => [name]),
    ),
  ];
}

/**
 * @param {typeof DEFAULTS} given
 * @param {object} tables
 */
async function finish({ set }, tables) {
  const reply = await run("tables/add", { set, ...tables, if_not_exists: true });
  announce(tally("Added", "No table was added")(reply), reply.warnings);
}
