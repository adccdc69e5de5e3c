// Starting and stopping the instance, or one set.

import { h } from "../lib/dom.js";
import { live } from "../live.js";
import { toggle } from "./controls.js";
import { confirm } from "./dialog.js";
import { perform } from "./notices.js";

/**
 * @param {boolean} isOn
 * @param {string} [set]
 */
export function syncSwitch(isOn, set) {
  const what = set === undefined ? "synchronization" : `the set ${set}`;
  const started = () =>
    set !== undefined && live.overview?.status.state === "Stopped"
      ? { message: `Switched ${what} on, but synchronization is stopped`, isGood: false }
      : { message: `Started ${what}`, isGood: true };
  const start = () => perform("sync/start", { set }, { doing: `Starting ${what}`, done: started });
  const stop = () =>
    perform("sync/stop", { set }, { doing: `Stopping ${what}`, done: `Stopped ${what}` });
  const warning =
    "Reads that wait for its tables fail with SUBSCRIPTION_NOT_RUNNING, and the source keeps its WAL, until you start it again.";
  const ask = () => confirm(`Stop ${what}?`, () => h("p", {}, warning), "Stop", stop);
  return toggle(
    set === undefined ? "Synchronization" : `Replicate ${set}`,
    isOn,
    isOn ? ask : start,
  );
}
