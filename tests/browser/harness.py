"""What every flow starts from. The test passes the four ports as arguments."""

import faulthandler
import os
import shutil
import sys
import time
from contextlib import contextmanager

import psycopg
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

# A flow that hangs fails with the place where it does.
faulthandler.dump_traceback_later(55, exit=True)
expect.set_options(timeout=20_000)

SOURCE_PORT, TARGET_PORT, PORT, HTTP_PORT = map(int, sys.argv[1:])
URL = f"http://127.0.0.1:{HTTP_PORT}/"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP rebound.invalid 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def connect(port, database="app", options=""):
    address = f"postgresql://postgres@127.0.0.1:{port}/{database}"
    return psycopg.connect(address, autocommit=True, options=options)


def waiting(seconds):
    return connect(PORT, options=f"-c freshgate.waitfordata={seconds}")


source, target, console = connect(SOURCE_PORT), connect(TARGET_PORT), connect(PORT, "freshgate")


def value(connection, sql):
    return connection.execute(sql).fetchone()[0]


def states():
    return {row[0]: row[3] for row in console.execute("SHOW TABLES", prepare=False)}


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


@contextmanager
def browser():
    """A tab at the login page. An exception in its scripts, or a breach of its policy, fails."""
    names = [os.environ.get("FRESHGATE_CHROMIUM", "chromium"), "chromium-browser"]
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "Chromium is missing; run tests/drivers/install.sh"
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        page = chromium.new_context(viewport={"width": 1280, "height": 800}).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda it: "Security Policy" in it.text and errors.append(it.text))
        page.goto(URL)
        yield page
        assert not errors, errors


def log_in(page, role="operator", password="OPERATOR"):
    page.get_by_label("Role").fill(role)
    page.get_by_label("Password").fill(password)
    press(page, "Log in")


@contextmanager
def dashboard(address="", role="operator"):
    with browser() as page:
        page.goto(f"{URL}#/{address}")
        log_in(page, role)
        expect(page.get_by_role("navigation")).to_be_visible()
        yield page


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def confirm(page, verb):
    press(page.get_by_role("dialog"), verb)


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def audit(page, name):
    """Checks accessibility in both themes, and keeps pictures in FRESHGATE_SCREENSHOTS."""
    for theme in ["dark", "light"]:
        page.emulate_media(color_scheme=theme)
        if directory := os.environ.get("FRESHGATE_SCREENSHOTS"):
            page.screenshot(path=f"{directory}/{name}-{theme}.png", full_page=True, caret="initial")
        results = Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
        assert results.violations_count == 0, f"{name}, {theme}: {results.generate_report()}"
