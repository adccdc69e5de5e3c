import { list } from "../api.js";
import { h } from "../lib/dom.js";
import { refresh } from "../live.js";
import { badge, choiceField, empty, grid, heading, pager, STATES, why } from "../parts/controls.js";

/** @import {FollowedObject, Rows} from "../answers.js" */

const PAGE_ROWS = 50;

/**
 * What `--schema full` follows.
 * @param {URLSearchParams} query
 * @returns {import("../live.js").Page}
 */
export function objectsPage(query) {
  const wanted = { state: query.get("state") ?? "", offset: 0, limit: PAGE_ROWS };
  /** @type {Rows<FollowedObject> | null} */
  let listed = null;

  const receive = async () => {
    const asked = JSON.stringify(wanted);
    const reply = await list("objects", wanted);
    if (asked !== JSON.stringify(wanted)) return;
    if (reply.rows.length === 0 && wanted.offset > 0) wanted.offset = 0;
    else listed = reply;
  };
  const turn = (/** @type {Partial<typeof wanted>} */ change) => {
    Object.assign(wanted, { offset: 0 }, change);
    history.replaceState(null, "", `#/objects?${new URLSearchParams({ state: wanted.state })}`);
    return refresh();
  };
  const row = (/** @type {FollowedObject} */ it) => ({
    key: `${it.kind} ${it.name}`,
    cells: [h("span", { class: "name" }, it.name), it.kind, badge(it.state), why(it.error, "bad")],
  });
  const view = () => [
    heading("Objects"),
    h(
      "section",
      { class: "card stack" },
      h(
        "p",
        { class: "muted" },
        "The source's views, functions, roles and access rules. Overview has the remedy for each that is in Error.",
      ),
      choiceField("State", wanted.state, (state) => turn({ state }), STATES.slice(0, -1)),
      listed?.total
        ? grid("Followed objects", ["Object", "Kind", "State", "Cause"], listed.rows.map(row))
        : empty(listed ? "No object matches." : "Loading…"),
      pager({ ...wanted, total: listed?.total ?? 0 }, (offset) => turn({ offset })),
    ),
  ];
  return { title: "Objects", view, receive };
}
