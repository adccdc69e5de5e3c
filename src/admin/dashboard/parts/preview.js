// What the servers say of a wizard's tables before any is added, and the consent to overwrite.

import { ApiError, diagnose, run } from "../api.js";
import { h, redraw } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { inPageWords, LABELS } from "../lib/wording.js";
import { alert, button, checkbox, explain, option } from "./controls.js";

/** @import {Diagnostic, Newcomer, Reply} from "../answers.js" */
/** @import {TableOptions} from "./choice.js" */
/** @typedef {{name: string, isSure: boolean, keepsRows: boolean}} Occupied A table of the target that has rows, or may have. */

export class Preview {
  /** @type {Reply<Newcomer> | null} */
  #reply = null;
  /** @type {Diagnostic | null} */
  #problem = null;
  /** The request that these answer, or are to. */
  #asked = "";
  #isAsking = false;
  #given;

  /** @param {{copy: boolean, doomed: string[], options: Record<string, TableOptions>}} given `doomed` has the tables that may be overwritten. */
  constructor(given) {
    this.#given = given;
  }

  /** Whether there is nothing to look at, or it has passed. */
  get isClear() {
    return this.#asked === "" || this.#reply !== null;
  }

  forget() {
    [this.#asked, this.#reply, this.#problem] = ["", null, null];
  }

  /**
   * Call it for each drawing. It asks only if the request has changed, and one at a time.
   * @param {{set?: string, groups: unknown[]}} request
   */
  async follow(request) {
    const asked = request.groups.length > 0 ? JSON.stringify(request) : "";
    if (asked !== this.#asked) [this.#asked, this.#reply, this.#problem] = [asked, null, null];
    if (this.isClear || this.#problem || this.#isAsking) return;
    this.#isAsking = true;
    try {
      /** @type {Reply<Newcomer>} */
      const reply = await run("tables/preview", { ...request, if_not_exists: true });
      if (asked === this.#asked) this.#reply = reply;
    } catch (error) {
      if (asked === this.#asked) this.#problem = diagnose(error);
    }
    this.#isAsking = false;
    redraw();
  }

  /** @returns {Occupied[]} */
  #occupied() {
    const { copy, options } = this.#given;
    const rows = copy ? (this.#reply?.rows ?? []) : [];
    return rows.flatMap(({ root, target, target_has, history, history_has }) =>
      [
        { name: target ?? "", has: target_has, keepsRows: false },
        { name: history ?? "", has: history_has, keepsRows: !options[root]?.condensed },
      ]
        .filter(({ has }) => has === "rows" || has === "unknown")
        .map((it) => ({ ...it, isSure: it.has === "rows" })),
    );
  }

  /** Consent holds only for the tables that were listed when it was given. */
  #hasConsent() {
    const doomed = new Set(this.#given.doomed);
    return this.#occupied().every((it) => doomed.has(it.name));
  }

  /** The target's tables that may be overwritten. Throws if one has rows, and there is no consent. */
  overwritten() {
    const occupied = this.#occupied();
    if (this.#hasConsent()) return occupied.map((it) => it.name);
    if (!occupied.some((it) => it.isSure)) return [];
    throw new ApiError({
      message: "Nothing was added, since the target has rows in the tables listed above",
      hint: `Tick “${LABELS.overwrite}” there, or go back and untick them or give them other names.`,
    });
  }

  view() {
    const warnings = this.#reply?.warnings ?? [];
    return [
      this.#problem
        ? [
            alert(this.#problem),
            h(
              "p",
              {},
              button("Look again", () => this.forget()),
            ),
          ]
        : !this.isClear && h("p", { class: "muted", role: "status" }, "Looking at both servers…"),
      warnings.length > 0 &&
        h(
          "div",
          { class: "callout warn", key: "warnings" },
          explain({ message: count(warnings.length, "warning") }),
          names("Warnings", warnings),
        ),
      this.#occupied().length > 0 && this.#consent(this.#occupied()),
    ];
  }

  /** @param {Occupied[]} occupied */
  #consent(occupied) {
    const line = (/** @type {Occupied} */ { name, isSure, keepsRows }) =>
      `${name}${isSure ? "" : " (it cannot be read now)"}${keepsRows ? " (a history: its rows stay)" : ""}`;
    const consent = (/** @type {boolean} */ isOn) => {
      this.#given.doomed = isOn ? occupied.map((it) => it.name) : [];
    };
    return h(
      "div",
      { class: "callout warn stack", key: "occupied" },
      explain({ message: `The target has rows in ${count(occupied.length, "table")} already` }),
      names("Tables that have rows", occupied.map(line)),
      option(
        checkbox(this.#hasConsent(), consent),
        `${LABELS.overwrite} the rows of these tables`,
        "The source's rows replace them, also those that only the target has. No other table is overwritten.",
      ),
    );
  }
}

/**
 * All of them, however many.
 * @param {string} label
 * @param {string[]} lines
 */
function names(label, lines) {
  const props = { class: "names", role: "group", "aria-label": label, tabindex: 0 };
  return h("div", props, lines.map(inPageWords).join("\n"));
}
