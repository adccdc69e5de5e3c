import { h } from "../lib/dom.js";
import { count, someNames } from "../lib/format.js";
import { isReadOnly, live, refresh } from "../live.js";
import { chart } from "../parts/chart.js";
import { toneOf, why } from "../parts/controls.js";
import { figures } from "../parts/figures.js";
import { maintenance } from "../parts/maintenance.js";
import { FEW_PROBLEMS, problemList } from "../parts/problems.js";
import { poolList, routing, serverList } from "../parts/servers.js";
import { syncSwitch } from "../parts/sync-switch.js";
import { outcomes, waiterList } from "../parts/waits.js";

/** @import {Overview, ReplicationSet} from "../answers.js" */

/** @returns {import("../live.js").Page} */
export function overviewPage() {
  const wanted = { problems: FEW_PROBLEMS };
  const lag = chart(
    "Lag",
    [{ label: "Slowest table", value: (it) => it.lag }],
    "No table has been Active in this time.",
  );
  const waits = chart(
    "Wait latency",
    [
      { label: "Median", value: (it) => it.median },
      { label: "99th percentile", value: (it) => it.p99 },
    ],
    "No wait has ended fresh in this time.",
  );

  const showProblems = (/** @type {number} */ problems) => {
    wanted.problems = problems;
    return refresh();
  };
  const sections = (/** @type {Overview} */ it) => [
    stoppedSets(it.sets),
    problemList(it.problems, showProblems),
    figures(it),
    h("div", { class: "halves" }, lag(live.samples), waits(live.samples)),
    h("div", { class: "thirds" }, outcomes(), waiterList(it.waiters)),
    it.reasons && routing(it.reasons),
    it.servers && serverList(it.servers),
    it.pools && poolList(it.pools),
    maintenance(),
  ];
  const view = () => [banner(live.overview), ...(live.overview ? sections(live.overview) : [])];
  return { title: "Overview", view, query: () => ({ ...wanted }) };
}

/**
 * The light is green only while every waiting read can be served.
 * @param {Overview | null} overview
 * @returns {[string, string]} The state in words, and its tone.
 */
function condition(overview) {
  if (!overview) return ["…", "plain"];
  if (live.outage) return ["unknown", "plain"];
  const { status, sets, table_states, object_states, servers } = overview;
  if (status.state === "Stopped") return ["stopped", "warn"];
  if (status.error) return ["interrupted", "bad"];
  const tones = sets.filter((it) => it.tables > 0).map((it) => toneOf(it.health));
  if (table_states.Error || object_states?.Error || tones.includes("bad")) {
    return ["started, with errors", "bad"];
  }
  const lacksServer = servers?.some((it) => it.state && it.state !== "Up");
  return tones.includes("warn") || lacksServer
    ? ["started, with warnings", "warn"]
    : ["started", "good"];
}

/** @param {Overview | null} overview */
function banner(overview) {
  const [state, tone] = condition(overview);
  const { source, target, node, version } = live.session ?? {};
  const disabled = overview?.sets.find((it) => it.health === "Partly disabled");
  return h(
    "section",
    { class: `banner card ${tone}` },
    h("span", { class: "light" }),
    h(
      "div",
      {},
      h("h1", { tabindex: -1 }, `Synchronization ${state}`),
      h("p", { class: "muted" }, `${source} → ${target} · ${node} · version ${version}`),
      why(disabled?.cause, "warn verbatim"),
      isReadOnly() && h("p", {}, "PostgreSQL runs this replication; manage it there."),
    ),
    overview && !isReadOnly() && syncSwitch(overview.status.state === "Started"),
  );
}

/** @param {ReplicationSet[]} sets */
function stoppedSets(sets) {
  const names = sets.filter((it) => it.started === "no" && it.tables > 0).map((it) => it.set);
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
