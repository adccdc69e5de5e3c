import { list } from "../api.js";
import { h } from "../lib/dom.js";
import { count, duration, number, size, someNames } from "../lib/format.js";
import { isReadOnly, live, refresh as refreshAll } from "../live.js";
import { chart } from "../parts/chart.js";
import { button, card, empty, explain, grid } from "../parts/controls.js";
import { syncSwitch } from "../parts/sync-switch.js";

/** @import {Problem, Reply, Status, Waiter} from "../api.js" */
/** @import {Content} from "../lib/dom.js" */

const MAX_WAITERS_SHOWN = 20;
const FEW_PROBLEMS = 3;
const MAX_PROBLEMS_SHOWN = 200;
const OUTCOMES = [
  ["fresh", "Fresh", "good"],
  ["timeout", "Timeout", "bad"],
  ["not_running", "Not running", "bad"],
  ["invalid_state", "Invalid table state", "bad"],
  ["deadlock", "Deadlock", "bad"],
  ["cancelled", "Cancelled", "plain"],
  ["slept", "Slept (no table)", "plain"],
];

/** @param {string} series */
const metric = (series) => live.metrics.get(`freshgate_${series}`) ?? 0;

/** @returns {import("../live.js").Page} */
export function overviewPage() {
  /** @type {Reply<Waiter> | null} */
  let waiters = null;
  /** @type {Reply<Problem> | null} */
  let problems = null;
  let limit = FEW_PROBLEMS;
  const lag = chart("Lag", [{ label: "Slowest table", value: (it) => it.lag }], "Measuring…");
  const waits = chart(
    "Wait latency",
    [
      { label: "Median", value: (it) => it.median },
      { label: "99th percentile", value: (it) => it.p99 },
    ],
    "No wait has ended fresh in this time.",
  );

  const refresh = async () => {
    [waiters, problems] = await Promise.all([
      list("waiters", { limit: MAX_WAITERS_SHOWN }),
      list("problems", { limit }),
    ]);
  };
  const showMore = () => {
    limit = MAX_PROBLEMS_SHOWN;
    return refreshAll();
  };
  const view = () => [
    banner(live.status),
    stoppedSets(),
    problems && problemList(problems, showMore),
    live.status && [
      figures(live.status, waiters?.total ?? 0),
      h("div", { class: "halves" }, lag(live.samples), waits(live.samples)),
      h("div", { class: "thirds" }, outcomes(), waiterList(waiters)),
    ],
  ];
  return { title: "Overview", view, refresh };
}

/** @param {Status | null} status */
function banner(status) {
  const isOn = status?.state === "Started";
  const running = status?.error ? ["interrupted", "bad"] : ["started", "good"];
  const [state, tone] = status ? (isOn ? running : ["stopped", "warn"]) : ["…", "plain"];
  const { source, target, node, version } = live.session ?? {};
  return h(
    "section",
    { class: `banner card ${tone}` },
    h("span", { class: "light" }),
    h(
      "div",
      {},
      h("h1", { tabindex: -1 }, `Synchronization ${state}`),
      h("p", { class: "muted" }, `${source} → ${target} · ${node} · version ${version}`),
      isReadOnly() &&
        h("p", {}, status?.error ?? "PostgreSQL runs this replication; manage it there."),
    ),
    status && !isReadOnly() && syncSwitch(isOn),
  );
}

function stoppedSets() {
  const names = live.sets.filter((it) => it.started === "no" && it.tables > 0).map((it) => it.set);
  return (
    names.length > 0 &&
    h(
      "div",
      { class: "callout warn", key: "stopped" },
      h("p", {}, h("a", { href: "#/sets" }, `${count(names.length, "set")} stopped`)),
      h("p", {}, `Reads that wait for a table of ${someNames(names)} fail.`),
    )
  );
}

/**
 * @param {Reply<Problem>} problems
 * @param {() => unknown} showMore
 */
function problemList({ rows, total }, showMore) {
  const more = count(total - rows.length, "more problem");
  const rest =
    rows.length < MAX_PROBLEMS_SHOWN
      ? button(`Show ${more}`, showMore, { kind: "link" })
      : `SHOW PROBLEMS on the console lists ${more}.`;
  return [rows.map(callout), total > rows.length && h("p", {}, rest)];
}

/** @param {Problem} problem */
function callout({ table, cause, remedy, kind }) {
  if (kind === "table_error") {
    const link = h("a", { href: "#/tables?state=Error" }, `${table} is in Error`);
    return h("div", { class: "callout bad" }, h("p", {}, link), h("p", {}, cause));
  }
  // These causes name their subjects.
  const lead = table && kind !== "skipped_table" && kind !== "object_error" ? table : undefined;
  return h("div", { class: "callout warn" }, explain({ message: cause, hint: remedy }, lead));
}

/**
 * @param {Status} status
 * @param {number} waiting
 */
function figures(status, waiting) {
  const tile = (
    /** @type {string} */ label,
    /** @type {string} */ value,
    /** @type {Content} */ note,
  ) =>
    h(
      "div",
      { class: "card", key: label },
      h("dt", {}, label),
      h("dd", { class: "figure" }, value),
      h("dd", { class: "note" }, note),
    );
  const states = ["Active", "Loading", "Error", "Disabled"]
    .map((state) => ({ state, tables: metric(`tables{state="${state.toLowerCase()}"}`) }))
    .filter((it) => it.tables > 0);
  const links = states.map(({ state, tables }) =>
    h("a", { href: `#/tables?state=${state}` }, `${number(tables)} ${state}`),
  );
  const invitation = !isReadOnly() && h("a", { href: "#/tables/add" }, "Add tables");
  const total = states.reduce((sum, it) => sum + it.tables, 0);
  const limit = metric("retained_wal_limit_bytes");
  const wal = [limit > 0 && `Limit ${size(limit)} · `, `${size(status.spool_bytes)} spooled here`];
  return h(
    "dl",
    { class: "tiles" },
    tile("Tables", number(total), total > 0 ? links : invitation),
    tile("Lag", duration(status.lag_seconds), "Of the slowest Active table"),
    tile("Reads waiting", number(waiting), `${count(metric("clients"), "client")} on this node`),
    !isReadOnly() && tile("WAL held on the source", size(status.retained_wal_bytes), wal),
  );
}

function outcomes() {
  const counts = OUTCOMES.map(([name]) => metric(`wait_seconds_count{outcome="${name}"}`));
  const max = Math.max(
    1,
    counts.reduce((sum, it) => sum + it),
  );
  const items = OUTCOMES.map(([, label, tone], place) =>
    h(
      "li",
      { class: tone },
      h("span", {}, label),
      h("progress", { max, value: counts[place], "aria-label": `${label}, share of all` }),
      h("b", {}, number(counts[place])),
    ),
  );
  const since = h("span", { class: "muted" }, "Since this node started");
  return card("Outcomes", since, h("ul", { class: "outcomes" }, items));
}

/** @param {Reply<Waiter> | null} waiters */
function waiterList(waiters) {
  const rows = (waiters?.rows ?? []).map((it) => ({
    key: `${it.pid} ${it.client}`,
    cells: [
      [h("span", { class: "name" }, it.role), h("small", {}, `${it.client} · pid ${it.pid}`)],
      h("span", { class: "clamp" }, it.tables || "The source's position"),
      [duration(it.waited_seconds), h("small", {}, `of ${duration(it.waitfordata)}`)],
    ],
  }));
  const total = waiters?.total ?? 0;
  return card(
    "Who is waiting",
    total > rows.length &&
      h("span", { class: "muted" }, `The ${rows.length} longest of ${number(total)}`),
    rows.length > 0
      ? grid("Waiting reads", ["Reader", "Waits for", "#Waited"], rows)
      : empty("No read is waiting right now."),
  );
}
