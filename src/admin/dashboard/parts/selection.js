// Ticking tables.

import { checkbox } from "./controls.js";

/**
 * A box that ticks or clears all of `names`, and shows whether all, some or none are chosen.
 * @param {string} label
 * @param {Set<string>} chosen
 * @param {string[]} names
 */
export function tickBox(label, chosen, names) {
  const ticked = names.filter((name) => chosen.has(name)).length;
  const set = (/** @type {boolean} */ isOn) => {
    for (const name of names) {
      if (isOn) chosen.add(name);
      else chosen.delete(name);
    }
  };
  return checkbox(ticked > 0 && ticked === names.length, set, {
    "aria-label": label,
    indeterminate: ticked > 0 && ticked < names.length,
    disabled: names.length === 0,
  });
}
