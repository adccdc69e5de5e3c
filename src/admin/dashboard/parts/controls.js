// The small pieces that pages are made of.

import { draw, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { inPageWords } from "../lib/wording.js";

/** @import {Diagnostic} from "../answers.js" */
/** @import {Content, Props} from "../lib/dom.js" */

/** @type {Record<string, string>} */
const TONES = {
  Active: "good",
  Equal: "good",
  Up: "good",
  Loading: "busy",
  Configuring: "busy",
  Unsettled: "warn",
  Skipped: "warn",
  Inactive: "warn",
  Stopped: "warn",
  Blocked: "warn",
  "Partly disabled": "warn",
  Error: "bad",
  "Partly in Error": "bad",
  Interrupted: "bad",
  Down: "bad",
  Different: "bad",
  Failed: "bad",
};

/** The choices of a filter for the states of tables and objects. */
export const STATES = [["", "Any"], ["Active"], ["Loading"], ["Error"], ["Disabled"]];

/** @param {Event} event */
const field = (event) => /** @type {HTMLInputElement} */ (event.target);

/**
 * One that is off can still have the focus, which would otherwise be lost when it is pressed.
 * @param {string} label
 * @param {() => unknown} press
 * @param {{kind?: "primary" | "danger" | "quiet" | "link", isOff?: boolean, name?: string}} options
 */
export function button(label, press, { kind, isOff = false, name } = {}) {
  const props = { type: "button", class: `button ${kind ?? ""}`, "aria-label": name };
  return h("button", { ...props, "aria-disabled": isOff, onclick: () => isOff || press() }, label);
}

/**
 * @param {string} label
 * @param {boolean} isBusy
 */
export function submit(label, isBusy) {
  return h("button", { class: "button primary", "aria-disabled": isBusy }, label);
}

/**
 * @param {() => unknown} send
 * @param {...Content} content
 */
export function form(send, ...content) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    return send();
  };
  return h("form", { class: "stack", onsubmit }, ...content);
}

/**
 * @param {string} name
 * @param {boolean} isOn
 * @param {(isOn: boolean) => unknown} set
 */
export function toggle(name, isOn, set) {
  const props = { type: "button", class: "switch", role: "switch", "aria-label": name };
  return h(
    "button",
    { ...props, "aria-checked": isOn, onclick: () => set(!isOn) },
    h("span", { class: "track" }),
    isOn ? "On" : "Off",
  );
}

/**
 * @param {boolean} checked
 * @param {(checked: boolean) => unknown} set
 * @param {Props} props
 */
export function checkbox(checked, set, props = {}) {
  const onchange = (/** @type {Event} */ event) => set(field(event).checked);
  return h("input", { type: "checkbox", checked, onchange, ...props });
}

/**
 * A checkbox or a radio button, with what it means.
 * @param {Content} control
 * @param {string} label
 * @param {string} note
 */
export function option(control, label, note) {
  return h("label", { class: "option" }, control, h("span", {}, label, h("small", {}, note)));
}

/**
 * @param {string} legend
 * @param {...Content} content
 */
export function group(legend, ...content) {
  return h("fieldset", { class: "stack", key: legend }, h("legend", {}, legend), ...content);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {(value: string) => unknown} set
 * @param {Props} props
 */
export function textField(label, value, set, props = {}) {
  const oninput = (/** @type {Event} */ event) => set(field(event).value);
  const input = h("input", {
    value,
    oninput,
    spellcheck: "false",
    autocapitalize: "off",
    ...props,
  });
  return h("label", { class: "field", key: label }, label, input);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {(value: string) => unknown} set
 * @param {string[][]} choices Each one's value and, if it differs, its text.
 */
export function choiceField(label, value, set, choices) {
  const onchange = (/** @type {Event} */ event) => set(field(event).value);
  const items = choices.map(([key, text]) => h("option", { key, value: key }, text ?? key));
  const select = h("select", { value, onchange, "aria-label": label }, items);
  return h("label", { class: "field", key: label }, label, select);
}

/** @param {string} state */
export function toneOf(state) {
  return TONES[state] ?? "plain";
}

/** @param {string} state */
export function badge(state) {
  return h("span", { class: `badge ${toneOf(state)}` }, state);
}

/**
 * A cause or a remedy from the server, in small print.
 * @param {string | null | undefined} text
 */
export function why(text, tone = "plain") {
  return text ? h("p", { class: `why ${tone}` }, inPageWords(text)) : null;
}

/**
 * @param {string} href
 * @param {string} label
 */
export function linkButton(href, label, kind = "") {
  return h("a", { class: `button ${kind}`, href }, label);
}

/**
 * @param {Diagnostic | null} problem
 * @param {string} [lead]
 */
export function alert(problem, lead) {
  return problem && h("div", { class: "callout bad", role: "alert" }, explain(problem, lead));
}

/**
 * @param {Diagnostic} problem
 * @param {string} [lead]
 */
export function explain({ message, detail, hint }, lead) {
  // A lead may be a name, which must keep its case.
  const title = h(
    "p",
    { class: lead ? "sentence verbatim" : "sentence" },
    lead && `${lead}: `,
    inPageWords(message),
  );
  return [title, [detail, hint].map((it) => it && h("p", {}, inPageWords(it)))];
}

/**
 * @param {string} title
 * @param {Content} [aside]
 */
export function heading(title, aside) {
  return h("div", { class: "heading" }, h("h1", { tabindex: -1 }, title), aside);
}

/** Tells keyboards and screen readers that a new page or step has begun. */
export function focusHeading() {
  draw();
  document.querySelector("h1")?.focus();
}

/**
 * @param {string} title
 * @param {Content} aside
 * @param {...Content} content
 */
export function card(title, aside, ...content) {
  const head = h("div", { class: "heading" }, h("h2", {}, title), aside);
  return h("section", { class: "card stack", key: title }, head, ...content);
}

/** @param {string} text */
export function empty(text) {
  return h("p", { class: "empty" }, text);
}

/**
 * @param {string} name
 * @param {Content[]} columns A text that begins with # heads a column of numbers.
 * @param {{key: string, cells: Content[]}[]} rows
 */
export function grid(name, columns, rows) {
  const kinds = columns.map((it) =>
    typeof it === "string" && it[0] === "#" ? "number" : undefined,
  );
  const titles = columns.map((it, place) => (kinds[place] ? String(it).slice(1) : it));
  const head = titles.map((it, place) => h("th", { scope: "col", class: kinds[place] }, it));
  // A narrow screen has no row of titles, and shows each beside its value.
  const labels = titles.map((it) => (typeof it === "string" ? it : null));
  const cell = (/** @type {Content} */ content, /** @type {number} */ place) =>
    h("td", { class: kinds[place], "data-label": labels[place] }, content);
  const body = rows.map(({ key, cells }) => h("tr", { key }, cells.map(cell)));
  const table = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div", { class: "grid", role: "group", "aria-label": name, tabindex: 0 }, table);
}

/**
 * @param {{offset: number, limit: number, total: number}} page
 * @param {(offset: number) => unknown} go
 */
export function pager({ offset, limit, total }, go) {
  const end = Math.min(offset + limit, total);
  return (
    total > limit &&
    h(
      "div",
      { class: "row end" },
      h("span", { class: "muted" }, `${number(offset + 1)}–${number(end)} of ${number(total)}`),
      button("Previous", () => go(offset - limit), { isOff: offset === 0 }),
      button("Next", () => go(end), { isOff: end === total }),
    )
  );
}
