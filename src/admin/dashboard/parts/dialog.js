// The one modal dialog. The browser traps the focus in it, and gives it back afterwards.

import { draw, h } from "../lib/dom.js";
import { button } from "./controls.js";

/** @import {Content} from "../lib/dom.js" */
/** @typedef {{title: string, body: () => Content, action?: () => Content, isWide?: boolean}} Dialog */

/** @type {Dialog | null} */
let current = null;

/** @param {Dialog} dialog */
export function openDialog(dialog) {
  closeDialog();
  current = dialog;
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

export function dialogView() {
  const onclose = () => {
    // The event comes late, and another dialog may have opened since.
    if (!document.querySelector("dialog")?.open) current = null;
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
          { class: "row end" },
          button(current.action ? "Cancel" : "Close", closeDialog),
          current.action?.(),
        ),
      ),
  );
}
