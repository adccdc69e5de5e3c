// The one modal dialog. The browser traps the focus in it, and gives it back afterwards.

import { diagnose } from "../api.js";
import { draw, h } from "../lib/dom.js";
import { live } from "../live.js";
import { alert, button } from "./controls.js";

/** @import {Content} from "../lib/dom.js" */
/** @import {Dialog} from "../live.js" */

/** @param {Dialog} dialog */
export function openDialog(dialog) {
  closeDialog();
  live.dialog = dialog;
  draw();
  document.querySelector("dialog")?.showModal();
}

export function closeDialog() {
  document.querySelector("dialog")?.close();
}

/**
 * Asks before a change that is costly or cannot be taken back.
 * @param {string} title
 * @param {() => Content} body
 * @param {string} verb
 * @param {() => unknown} proceed
 */
export function confirm(title, body, verb, proceed) {
  const press = () => {
    closeDialog();
    return proceed();
  };
  openDialog({ title, body, action: () => button(verb, press, { kind: "danger" }) });
}

/**
 * A dialog with fields. It stays open, and shows why, if `save` throws.
 * @param {{title: string, body: () => Content, verb: string, save: () => unknown, isWide?: boolean}} form
 */
export function openForm({ title, body, verb, save, isWide }) {
  /** @type {import("../answers.js").Diagnostic | null} */
  let problem = null;
  let isOff = false;
  const press = async () => {
    [isOff, problem] = [true, null];
    try {
      await save();
      if (live.dialog === dialog) closeDialog();
    } catch (error) {
      problem = diagnose(error);
    }
    isOff = false;
  };
  const dialog = {
    title,
    isWide,
    body: () => h("div", { class: "stack" }, body(), alert(problem)),
    action: () => button(verb, press, { kind: "primary", isOff }),
  };
  openDialog(dialog);
}

export function dialogView() {
  const current = live.dialog;
  const onclose = () => {
    // The event comes late, and another dialog may have opened since.
    if (!document.querySelector("dialog")?.open) live.dialog = null;
  };
  return h(
    "dialog",
    {
      class: `dialog ${current?.isWide ? "wide" : ""}`,
      "aria-labelledby": "dialog-title",
      onclose,
    },
    current &&
      h(
        "div",
        { class: "stack" },
        h("h2", { id: "dialog-title" }, current.title),
        current.body(),
        h(
          "div",
          { class: "row end actions" },
          button(current.action ? "Cancel" : "Close", closeDialog),
          current.action?.(),
        ),
      ),
  );
}
