import { run } from "../api.js";
import { count } from "../lib/format.js";
import { checkbox, option, textField } from "../parts/controls.js";
import { announce } from "../parts/notices.js";
import { SET_DEFAULTS, setFields, setRequest } from "../parts/set-options.js";
import { wizardPage } from "../parts/wizard.js";

const DEFAULTS = { name: "", start: true, ...SET_DEFAULTS };

/**
 * @param {URLSearchParams} query
 * @returns {import("../live.js").Page}
 */
export function createSetPage(query) {
  const [title, home, placement] = ["Create replication set", "#/sets", () => ({})];
  return wizardPage(
    { title, home, needsTables: false, defaults: DEFAULTS, fields, placement, finish },
    query,
  );
}

/** @param {typeof DEFAULTS} given */
function fields(given) {
  return [
    textField("Name", given.name, (name) => Object.assign(given, { name }), { required: true }),
    option(
      checkbox(given.start, (start) => Object.assign(given, { start })),
      "Start replication immediately",
      "Otherwise the set is Inactive until you start it.",
    ),
    setFields(given),
  ];
}

/**
 * One command makes the set and adds its tables, or does neither.
 * @param {typeof DEFAULTS} given
 * @param {object} tables
 */
async function finish(given, tables) {
  const set = given.name.trim();
  const request = { set, start: given.start, ...setRequest(given), ...tables };
  const { changed, warnings } = await run("sets/create", request);
  const message = `Created the set ${set} with ${count(changed ?? 0, "table")}`;
  announce({ message, isGood: true }, warnings);
}
