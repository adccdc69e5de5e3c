// Two steps: choose tables, then confirm with options. The step is in the address.

import { diagnose } from "../api.js";
import { draw, h } from "../lib/dom.js";
import { Draft } from "../lib/draft.js";
import { count, number } from "../lib/format.js";
import { LABELS } from "../lib/wording.js";
import { live, sets } from "../live.js";
import { Choice } from "./choice.js";
import { alert, button, card, checkbox, form, group, heading, option, submit } from "./controls.js";
import { NO_FILTER, picker } from "./picker.js";
import { Preview } from "./preview.js";
import { summary } from "./summary.js";

/** @import {Diagnostic} from "../answers.js" */
/** @import {Content} from "../lib/dom.js" */
/** @import {TableOptions} from "./choice.js" */

/**
 * @template Given
 * @typedef {object} Wizard
 * @property {string} title
 * @property {string} home The address that Cancel and Finish lead to.
 * @property {boolean} needsTables
 * @property {Given} defaults Of its own fields.
 * @property {(given: Given) => Content} fields
 * @property {(given: Given) => {set?: string, enable?: boolean}} placement Where the tables go, if the set exists, and in which state.
 * @property {(given: Given, tables: object) => Promise<void>} finish `tables` is their share of the request. Throws if it fails.
 */

/**
 * @template {object} Given
 * @param {Wizard<Given>} wizard
 * @param {URLSearchParams} query
 * @returns {import("../live.js").Page}
 */
export function wizardPage(
  { title, home, needsTables, defaults, fields, placement, finish },
  query,
) {
  const draft = new Draft([title, live.session?.role ?? ""], {
    ...defaults,
    filter: { ...NO_FILTER },
    ticked: /** @type {string[]} */ ([]),
    options: /** @type {Record<string, TableOptions>} */ ({}),
    copy: true,
    doomed: /** @type {string[]} */ ([]),
  });
  const given = draft.values;
  const [choice, preview] = [new Choice(given.ticked, given.options), new Preview(given)];
  const [path] = location.hash.split("?");
  let [isLastStep, isBusy, inSetsBefore] = [false, false, 0];
  /** @type {Diagnostic | null} */
  let problem = null;

  const turnTo = (/** @type {URLSearchParams} */ query) => {
    [isLastStep, problem] = [query.get("step") === "2", null];
    preview.forget();
    const search = query.get("search");
    if (search === null) return;
    given.filter = { ...NO_FILTER, search };
    history.replaceState(null, "", path);
  };
  const go = (/** @type {string} */ address) => {
    location.hash = address;
  };

  const inSets = () => sets().reduce((sum, it) => sum + it.tables, 0);
  /** Thousands of tables take minutes. */
  const progress = () => {
    const total = choice.outcome().tables.length;
    const added = Math.min(Math.max(inSets() - inSetsBefore, 0), total);
    return `${number(added)} of ${count(total, "table")} added.`;
  };

  const isReady = () => choice.tables !== null && (choice.ticked.size > 0 || !needsTables);
  const send = async () => {
    if (isBusy || !preview.isClear) return;
    [isBusy, problem, inSetsBefore] = [true, null, inSets()];
    try {
      const groups = choice.groups({
        copy_data: given.copy,
        enable: placement(given).enable ?? true,
      });
      // The API takes no empty list.
      const lists = Object.entries({ groups, overwrite_only: preview.overwritten() });
      await finish(given, Object.fromEntries(lists.filter(([, list]) => list.length > 0)));
      draft.discard();
      // Back must not lead into a wizard that is done.
      if (live.page === page) location.replace(home);
    } catch (error) {
      problem = diagnose(error);
      // The server has refused, so things may not be as they were seen.
      if (problem.code) await choice.load().then(() => preview.forget());
      draw();
      document.querySelector("form > [role=alert]")?.scrollIntoView({ block: "nearest" });
    }
    isBusy = false;
  };

  const cancel = () =>
    h("a", { class: "button", href: home, onclick: () => draft.discard() }, "Cancel");
  const choosing = () => {
    const onward = () => go(`${path}?step=2`);
    const next = button("Continue", onward, { kind: "primary", isOff: !isReady() });
    return [picker(choice, given.filter), h("div", { class: "row end actions" }, cancel(), next)];
  };
  const confirming = () => {
    const groups = choice.groups({ copy_data: given.copy });
    if (!isBusy) preview.follow({ set: placement(given).set, groups });
    return form(
      send,
      summary(choice),
      card("Options", null, fields(given), choice.ticked.size > 0 && existingRows(given)),
      h("div", { class: "stack preview" }, preview.view()),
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
        button("Back", () => go(path), { isOff: isBusy }),
        submit(isBusy ? "Working…" : "Finish", isBusy || !preview.isClear),
      ),
    );
  };

  const view = () => {
    given.ticked = [...choice.ticked];
    draft.keep();
    const isConfirming = isLastStep && isReady();
    const step = h("span", { class: "muted" }, `Step ${isConfirming ? 2 : 1} of 2`);
    return [heading(title, step), isConfirming ? confirming() : choosing()];
  };
  const page = { title, view, turnTo };
  turnTo(query);
  choice.load().then(() => {
    // Or the first tick would lead on to the last step.
    if (isLastStep && !isReady() && !choice.problem && live.page === page) location.replace(path);
  });
  return page;
}

/** @param {{copy: boolean}} given */
function existingRows(given) {
  const radio = (/** @type {boolean} */ copy) =>
    checkbox(given.copy === copy, () => Object.assign(given, { copy }), {
      type: "radio",
      name: "rows",
    });
  return group(
    "Existing rows",
    option(
      radio(true),
      "Copy existing table data and replicate future updates",
      "The target's tables are loaded from the source.",
    ),
    option(
      radio(false),
      LABELS.copy_data,
      "For a target that has the rows already, as in reverse replication.",
    ),
  );
}
