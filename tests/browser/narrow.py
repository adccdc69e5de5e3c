import os

from harness import confirm, console, dashboard, expect, press, row, source, target, waiting

LONG = "w" * 63
TABLE = f"{LONG}.{LONG}"
source.execute(f"""
    CREATE SCHEMA {LONG};
    CREATE TABLE {TABLE} ({LONG} int PRIMARY KEY);
    CREATE TABLE {LONG}.{LONG[1:]} (keyless int)
""")
target.execute(f"CREATE ROLE {LONG} LOGIN SUPERUSER")

TOO_WIDE = """() => [document.documentElement, ...document.querySelectorAll(
    "dialog, .card, .callout, .grid")].filter((it) => it.scrollWidth > it.clientWidth + 1)
    .map((it) => `${it.tagName} ${it.className}`)"""
SQUEEZED = """() => [...document.querySelectorAll("td")].filter(
    (it) => it.textContent.startsWith("www") && it.clientWidth < 120).map(() => "TD")"""
BROKEN_WORD = """() => {
    const word = new Range(), text = document.querySelector("h1").firstChild;
    word.setStart(text, 0);
    word.setEnd(text, text.data.split(" ")[0].length);
    return word.getClientRects().length > 1 ? ["H1"] : [];
}"""

CHECKS = [TOO_WIDE, SQUEEZED, BROKEN_WORD]

with dashboard("sets/create", role=LONG) as page:
    page.set_viewport_size({"width": 340, "height": 800})
    faults = {}

    def look(name):
        if directory := os.environ.get("FRESHGATE_SCREENSHOTS"):
            page.screenshot(path=f"{directory}/narrow-{name}.png", caret="initial", full_page=True)
        if found := [it for check in CHECKS for it in page.evaluate(check)]:
            faults[name] = found

    page.get_by_label("Select all schemas").check()
    look("picker")
    press(page, f"Options of {TABLE}")
    expect(page.get_by_label(f"Key column {LONG}")).to_be_visible()
    look("options")
    confirm(page, "Cancel")
    press(page, "Continue")
    page.get_by_label("Apply changes", exact=True).select_option("event")
    page.get_by_label("Event", exact=True).fill(LONG * 3)
    page.get_by_label("Name").fill(LONG)
    look("summary")
    press(page, "Finish")
    expect(row(page, LONG)).to_be_visible()
    look("sets")
    page.set_viewport_size({"width": 1000, "height": 800})
    look("sets-wide")
    page.set_viewport_size({"width": 340, "height": 800})
    console.execute(f"ALTER REPLICATION SET {LONG} SET (timing = 'continuous')")

    waiting(30).execute(f"TABLE {TABLE}")
    target.execute(f"ALTER TABLE {TABLE} ADD CHECK ({LONG} < 0)")
    source.execute(f"INSERT INTO {TABLE} VALUES (1)")
    page.get_by_role("link", name="Tables", exact=True).click()
    expect(row(page, TABLE)).to_contain_text("Error")
    look("tables")
    press(page, TABLE)
    expect(row(page.get_by_role("dialog"), "integer")).to_be_visible()
    look("details")
    confirm(page, "Close")
    page.get_by_label("Select this page").check()
    press(page, "Remove")
    expect(page.get_by_role("dialog")).to_be_visible()
    look("remove")
    confirm(page, "Cancel")

    console.execute(f"STOP SYNC {LONG}")
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("link", name="is in Error")).to_be_visible()
    look("overview")
    assert not faults, faults
