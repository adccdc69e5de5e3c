// The frame around the pages, and which page an address stands for.

import { currentSession, logOut, sessionEvents } from "./api.js";
import { draw, h, mount } from "./lib/dom.js";
import { isReadOnly, keepCurrent, live, refresh } from "./live.js";
import { addTablesPage } from "./pages/add-tables.js";
import { createSetPage } from "./pages/create-set.js";
import { loginPage } from "./pages/login.js";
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
  ["sets", setsPage],
  ["sets/create", createSetPage],
]);
const THEME = "freshgate.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function address() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, query: new URLSearchParams(query) };
}

/** @param {string} [farewell] Why the login page is shown. */
function route(farewell) {
  const { path, query } = address();
  closeDialog();
  live.page = live.session ? (PAGES.get(path) ?? overviewPage)(query) : loginPage(enter, farewell);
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

/** @param {string} [farewell] */
function leave(farewell) {
  Object.assign(live, { session: null, status: null, outage: null, metrics: new Map() });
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
      ),
    h(
      "div",
      { class: "row end" },
      button(isDark() ? "Light theme" : "Dark theme", () => chooseTheme(other), { kind: "quiet" }),
      live.session && [
        h("span", { class: "muted role", title: live.session.role }, live.session.role),
        button("Log out", () => logOut().then(() => leave())),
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
    { key: live.page?.title },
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
sessionEvents.addEventListener("ended", () => leave("Your session has ended. Log in again."));
enter();
