// What the servers say of a wizard's tables before any is added, and the consent to overwrite.

import { ApiError, diagnose, run } from "../api.js";
import { h, redraw } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { inPageWords, LABELS } from "../lib/wording.js";
import { alert, checkbox, explain, option } from "./controls.js";

/** @import {Diagnostic, Newcomer, Reply} from "../answers.js" */
/** @typedef {{root: string, name: string, isSure: boolean, isHistory: boolean}} Occupied A table of the target that has rows, or may have. */

export class Preview {
  /** @type {Reply<Newcomer> | null} */
  reply = null;
  /** @type {Diagnostic | null} */
  #problem = null;
  /** The request that these answer. */
  #asked = "";
  #given;

  /** @param {{copy: boolean, doomed: string[]}} given `doomed` has the tables that may be overwritten. */
  constructor(given) {
    this.#given = given;
  }

  get isPending() {
    return this.#asked !== "" && !this.reply && !this.#problem;
  }

  forget() {
    [this.#asked, this.reply, this.#problem] = ["", null, null];
  }

  /** @param {{set?: string, groups: unknown[]}} request Nothing is sent if the last one was the same. */
  async follow(request) {
    const asked = request.groups.length > 0 ? JSON.stringify(request) : "";
    if (asked === this.#asked) return;
    [this.#asked, this.reply, this.#problem] = [asked, null, null];
    try {
      const reply = asked ? await run("tables/preview", { ...request, if_not_exists: true }) : null;
      if (asked === this.#asked) this.reply = /** @type {Reply<Newcomer> | null} */ (reply);
    } catch (error) {
      if (asked === this.#asked) this.#problem = diagnose(error);
    }
    redraw();
  }

  /** @returns {Occupied[]} */
  #occupied() {
    const rows = this.#given.copy ? (this.reply?.rows ?? []) : [];
    return rows.flatMap(({ root, target, target_has, history, history_has }) =>
      [
        { root, name: target ?? "", has: target_has, isHistory: false },
        { root, name: history ?? "", has: history_has, isHistory: true },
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

  /** The ticked tables that are to be added with `overwrite`. Throws if one needs it, and lacks consent. */
  overwritten() {
    const occupied = this.#occupied();
    if (this.#hasConsent()) return new Set(occupied.map((it) => it.root));
    if (!occupied.some((it) => it.isSure)) return new Set();
    throw new ApiError({
      message: "Nothing was added, since the target has rows in the tables listed above",
      hint: `Tick “${LABELS.overwrite}” there, or go back and untick them or give them other names.`,
    });
  }

  view() {
    const warnings = this.reply?.warnings ?? [];
    return [
      this.isPending && h("p", { class: "muted", role: "status" }, "Looking at both servers…"),
      alert(this.#problem),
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
    const line = (/** @type {Occupied} */ { name, isSure, isHistory }) =>
      `${name}${isSure ? "" : " (it cannot be read now)"}${isHistory ? " (a history: its rows stay)" : ""}`;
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
