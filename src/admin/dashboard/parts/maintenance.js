// Commands that concern no table and no set.

import { h } from "../lib/dom.js";
import { isReadOnly } from "../live.js";
import { button } from "./controls.js";
import { confirm } from "./dialog.js";
import { perform } from "./notices.js";

export function maintenance() {
  return h(
    "div",
    { class: "row end" },
    !isReadOnly() && button("Sync sequences", syncSequences),
    button("Reload settings", reloadSettings),
  );
}

function syncSequences() {
  const text =
    "The target's sequences move to where the source's are. Do this before applications write to the target.";
  const words = { doing: "Moving the sequences", done: "The sequences are where the source's are" };
  const proceed = () => perform("sequences/sync", {}, words);
  confirm("Sync sequences?", () => h("p", {}, text), "Sync", proceed);
}

function reloadSettings() {
  const done = (/** @type {{rows: {setting: string, effect: string}[]}} */ { rows }) => ({
    message: rows.map((it) => `${it.setting}: ${it.effect}`).join("\n") || "No setting has changed",
    isGood: rows.every((it) => it.effect === "applied"),
  });
  const text = "This node reads its config file, password file and certificates again.";
  const proceed = () => perform("config/reload", {}, { doing: "Reloading the settings", done });
  confirm("Reload settings?", () => h("p", {}, text), "Reload", proceed);
}
