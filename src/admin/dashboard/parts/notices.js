// Running a command, and saying how it went.

import { diagnose, run } from "../api.js";
import { h, redraw } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { refresh } from "../live.js";
import { button, explain } from "./controls.js";

/** @import {Diagnostic, Reply} from "../answers.js" */
/** @typedef {{key: string, tone: "good" | "busy" | "warn" | "bad", text: Diagnostic}} Notice */

/** @typedef {{message: string, isGood: boolean}} Outcome */

const MAX_NOTICES = 4;
const MAX_WARNINGS = 5;
/** Good news goes by itself. The rest stays until it is dismissed. */
const GOOD_NEWS_MS = 6000;
const SLOW_MS = 400;

/** @type {Notice[]} */
let notices = [];
let issued = 0;
/** @type {Set<string>} The commands that have not returned. */
const running = new Set();

/**
 * @param {Notice["tone"]} tone
 * @param {Diagnostic} text
 */
function notify(tone, text) {
  const key = String(issued++);
  notices = [...notices, { key, tone, text }].slice(-MAX_NOTICES);
  if (tone === "good") setTimeout(() => dismiss(key), GOOD_NEWS_MS);
  redraw();
  return key;
}

/** @param {string} key */
function dismiss(key) {
  notices = notices.filter((notice) => notice.key !== key);
  redraw();
}

/**
 * @param {Outcome} outcome
 * @param {string[]} warnings
 */
export function announce({ message, isGood }, warnings) {
  const more = warnings.length - MAX_WARNINGS;
  const detail = warnings.slice(0, MAX_WARNINGS).join("\n");
  const hint = more > 0 ? `And ${count(more, "more warning")}.` : null;
  notify(isGood && !detail ? "good" : "warn", { message, detail, hint });
}

/**
 * By the server's count of the tables that a command has changed.
 * @param {string} verb In the past tense.
 * @param {string} nothing What to say if there were none.
 * @returns {(reply: {changed?: number}) => Outcome}
 */
export function tally(verb, nothing) {
  return ({ changed }) =>
    changed
      ? { message: `${verb} ${count(changed, "table")}`, isGood: true }
      : { message: nothing, isGood: false };
}

/**
 * @param {string} doing
 * @param {unknown} error
 */
export function complain(doing, error) {
  const problem = diagnose(error);
  notify("bad", { ...problem, message: `${doing} failed: ${problem.message}` });
}

/**
 * @template Row
 * @param {string} path
 * @param {Record<string, unknown>} options
 * @param {{doing: string, done: string | ((reply: Reply<Row>) => Outcome)}} words
 * @returns {Promise<Reply<Row> | null>} Null if it failed, or is running already.
 */
export async function perform(path, options, { doing, done }) {
  const command = JSON.stringify([path, options]);
  if (running.has(command)) return null;
  running.add(command);
  let pending = "";
  const timer = setTimeout(() => {
    pending = notify("busy", { message: `${doing}…` });
  }, SLOW_MS);
  try {
    /** @type {Reply<Row>} */
    const reply = await run(path, options);
    const outcome = typeof done === "string" ? { message: done, isGood: true } : done(reply);
    announce(outcome, reply.warnings);
    return reply;
  } catch (error) {
    complain(doing, error);
    return null;
  } finally {
    running.delete(command);
    clearTimeout(timer);
    dismiss(pending);
    await refresh();
  }
}

export function noticesView() {
  const items = notices.toReversed().map(({ key, tone, text }) =>
    h(
      "div",
      { key, class: `notice callout ${tone}` },
      h("div", {}, explain(text)),
      button("×", () => dismiss(key), { kind: "quiet", name: "Dismiss" }),
    ),
  );
  return h("div", { class: "notices", role: "status", "aria-atomic": false }, items);
}
