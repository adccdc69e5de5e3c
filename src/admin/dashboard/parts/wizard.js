// Two steps: choose tables, then confirm with options.

import { diagnose } from "../api.js";
import { draw, h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { live } from "../live.js";
import { alert, button, card, focusHeading, form, heading, submit } from "./controls.js";
import { Picker } from "./picker.js";

/**
 * @typedef {object} Wizard
 * @property {string} title
 * @property {string} home The address that Cancel and Finish lead to.
 * @property {boolean} needsTables
 * @property {() => import("../lib/dom.js").Content} options
 * @property {(tables: string[]) => Promise<void>} finish Throws if it fails.
 */

/**
 * @param {Wizard} wizard
 * @returns {import("../live.js").Page}
 */
export function wizardPage({ title, home, needsTables, options, finish }) {
  const picker = new Picker();
  let [isChoosing, isBusy] = [true, false];
  /** @type {import("../api.js").Diagnostic | null} */
  let problem = null;

  const inSets = () => live.sets.reduce((sum, it) => sum + it.tables, 0);
  let inSetsBefore = 0;

  /** Thousands of tables take minutes. */
  const progress = () => {
    const total = picker.outcome().tables.length;
    const added = Math.min(Math.max(inSets() - inSetsBefore, 0), total);
    return `${number(added)} of ${count(total, "table")} added.`;
  };

  const turn = () => {
    [isChoosing, problem] = [!isChoosing, null];
    focusHeading();
  };

  const send = async () => {
    if (isBusy) return;
    [isBusy, problem, inSetsBefore] = [true, null, inSets()];
    try {
      await finish([...picker.chosen]);
      if (live.page === page) location.hash = home;
    } catch (error) {
      problem = diagnose(error);
      draw();
      document.querySelector("form [role=alert]")?.scrollIntoView({ block: "nearest" });
    }
    isBusy = false;
  };

  const cancel = h("a", { class: "button", href: home }, "Cancel");
  const choosing = () => {
    const isOff = needsTables && picker.chosen.size === 0;
    const onward = button("Continue", turn, { kind: "primary", isOff });
    return [picker.view(), h("div", { class: "row end actions" }, cancel, onward)];
  };
  const confirming = () =>
    form(
      send,
      picker.summary(),
      card("Options", null, options()),
      alert(problem),
      h(
        "div",
        { class: "row end actions" },
        h(
          "span",
          { class: "muted" },
          isBusy && `${progress()} `,
          "Loads run on the server. You may close this page while they do.",
        ),
        button("Back", turn, { isOff: isBusy }),
        submit(isBusy ? "Working…" : "Finish", isBusy),
      ),
    );

  const step = () => h("span", { class: "muted" }, `Step ${isChoosing ? 1 : 2} of 2`);
  const page = {
    title,
    view: () => [heading(title, step()), isChoosing ? choosing() : confirming()],
  };
  return page;
}
