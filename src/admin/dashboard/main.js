// The frame around the pages, and which page an address stands for.

import { currentSession, logOut, sessionEvents } from "./api.js";
import { draw, h, mount } from "./lib/dom.js";
import { isReadOnly, keepCurrent, live, refresh } from "./live.js";
import { addTablesPage } from "./pages/add-tables.js";
import { createSetPage } from "./pages/create-set.js";
import { loginPage } from "./pages/login.js";
import { objectsPage } from "./pages/objects.js";
import { overviewPage } from "./pages/overview.js";
import { setsPage } from "./pages/sets.js";
import { tablesPage } from "./pages/tables.js";
import { alert, button, focusHeading } from "./parts/controls.js";
import { closeDialog, dialogView } from "./parts/dialog.js";
import { noticesView } from "./parts/notices.js";

/** @type {Map<string, (query: URLSearchParams) => import("./live.js").Page>} */
const PAGES = new Map([
  ["tables", tablesPage],
  ["tables/add", addTablesPage],
  ["objects", objectsPage],
  ["sets", setsPage],
  ["sets/create", createSetPage],
]);
const THEME = "freshgate.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function address() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, query: new URLSearchParams(query) };
}

const ENDED = {
  message: "Your session has ended",
  hint: "Log in again. It ends after a time, at a restart, and when your role loses its rights.",
};
const NOT_TOLD = {
  message: "This tab has logged out, but Freshgate does not answer and still knows the session",
  hint: "Leave the tab open, and it ends the session once Freshgate can be reached.",
};

let shownPath = "";

/** @param {import("./answers.js").Diagnostic} [farewell] Why the login page is shown. */
function route(farewell) {
  const { path, query } = address();
  closeDialog();
  if (!live.session) live.page = loginPage(enter, farewell);
  else if (path === shownPath && live.page?.turnTo) live.page.turnTo(query);
  else live.page = (PAGES.get(path) ?? overviewPage)(query);
  shownPath = path;
  document.title = `${live.page.title} · Freshgate`;
  draw();
  if (live.session) focusHeading();
  else document.querySelector("input")?.focus();
}

async function enter() {
  live.session = await currentSession().catch(() => null);
  route();
  await keepCurrent();
}

/** @param {import("./answers.js").Diagnostic} [farewell] */
function leave(farewell) {
  Object.assign(live, { session: null, overview: null, outage: null, metrics: new Map() });
  route(farewell);
}

function isDark() {
  const chosen = document.documentElement.dataset.theme;
  return chosen ? chosen === "dark" : systemIsDark.matches;
}

/** @param {string | null} theme */
function chooseTheme(theme) {
  if (!theme) return;
  document.documentElement.dataset.theme = theme;
  localStorage.setItem(THEME, theme);
}

function header() {
  const section = address().path.split("/")[0];
  const tab = (/** @type {string} */ path, /** @type {string} */ label) => {
    const isCurrent = path === (PAGES.has(section) ? section : "");
    return h("a", { href: `#/${path}`, "aria-current": isCurrent ? "page" : null }, label);
  };
  const other = isDark() ? "light" : "dark";
  return h(
    "header",
    { class: "top" },
    h("span", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "Freshgate"),
    live.session &&
      h(
        "nav",
        { "aria-label": "Pages" },
        tab("", "Overview"),
        tab("tables", "Tables"),
        !isReadOnly() && tab("sets", "Replication sets"),
        live.overview?.object_states && tab("objects", "Objects"),
      ),
    h(
      "div",
      { class: "row end" },
      button(isDark() ? "Light theme" : "Dark theme", () => chooseTheme(other), { kind: "quiet" }),
      live.session && [
        h("span", { class: "muted role", title: live.session.role }, live.session.role),
        button("Log out", () => logOut().then((isTold) => leave(isTold ? undefined : NOT_TOLD))),
      ],
    ),
  );
}

/** @type {Element | null} */
let lastClicked = null;

/**
 * The second half of a double click must not press what the first half has put under the pointer,
 * as Continue does with Finish.
 * @param {MouseEvent} event
 */
function dropStrayClick(event) {
  const clicked = /** @type {Element} */ (event.target).closest("button");
  if (event.detail > 1 && clicked && clicked !== lastClicked) {
    event.preventDefault();
    event.stopPropagation();
  } else {
    lastClicked = clicked;
  }
}

chooseTheme(localStorage.getItem(THEME));
mount(() => [
  header(),
  h(
    "main",
    { key: live.page?.title, class: live.outage ? "page outdated" : "page" },
    live.session && alert(live.outage, "These figures are out of date"),
    live.page?.view(),
  ),
  dialogView(),
  noticesView(),
]);
addEventListener("hashchange", () => {
  route();
  refresh();
});
addEventListener("click", dropStrayClick, { capture: true });
systemIsDark.addEventListener("change", draw);
document.addEventListener("visibilitychange", keepCurrent);
sessionEvents.addEventListener("ended", () => leave(ENDED));
enter();
