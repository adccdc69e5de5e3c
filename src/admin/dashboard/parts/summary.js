// The figures of a wizard's last step.

import { h } from "../lib/dom.js";
import { count, number, size, someNames } from "../lib/format.js";
import { card } from "./controls.js";
import { leftOut } from "./picker.js";
import { describeOptions } from "./table-options.js";

/** @param {import("./choice.js").Choice} choice */
export function summary(choice) {
  const { tables, parts } = choice.outcome();
  const unticked = tables.map((it) => it.table).filter((name) => !choice.ticked.has(name));
  // A parent's size includes its parts.
  const roots = tables.filter((it) => !parts.has(it.table));
  const sizes = roots.flatMap((it) => it.estimated_bytes ?? []);
  const total = sizes.length > 0 ? sizes.reduce((sum, bytes) => sum + bytes) : null;
  const unknown = count(roots.length - sizes.length, "table");
  const special = [...choice.ticked].filter((name) => choice.options[name]);
  const figure = (/** @type {string} */ label, /** @type {string} */ value) =>
    h("div", {}, h("dt", {}, label), h("dd", { class: "figure" }, value));
  return card(
    "Summary",
    null,
    h(
      "dl",
      { class: "facts" },
      figure("Total schemas", number(new Set(tables.map((it) => it.schema)).size)),
      figure("Total tables", number(tables.length)),
      figure("Total estimated table size", size(total)),
    ),
    choice.ticked.size > 0 && h("p", {}, `Ticked: ${someNames([...choice.ticked])}.`),
    unticked.length > 0 &&
      h("p", {}, `Partitions and inheritance children come along: ${someNames(unticked)}.`),
    special.map((name) => h("p", {}, `${name}: ${describeOptions(choice.options[name])}`)),
    sizes.length < roots.length &&
      h(
        "p",
        { class: "muted" },
        `The size leaves out ${unknown} that the source has never analyzed.`,
      ),
    leftOut(choice),
  );
}
