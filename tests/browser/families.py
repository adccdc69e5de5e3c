"""What a wizard says of parts and history tables is what then happens to them."""

from harness import confirm, console, dashboard, expect, press, source, target, value, waiting

TABLES = """
    CREATE TABLE ma (id int PRIMARY KEY, region text);
    CREATE TABLE mb (id int PRIMARY KEY);
    CREATE TABLE mc (PRIMARY KEY (id)) INHERITS (ma, mb);
    CREATE TABLE logged (id int PRIMARY KEY);
    INSERT INTO ma VALUES (1);
    INSERT INTO logged VALUES (1)
"""
source.execute(TABLES)
target.execute("CREATE TABLE ma (id int PRIMARY KEY, region text); INSERT INTO ma VALUES (7)")
console.execute("ADD TABLE logged WITH (history = 'log', condensed, mirror = false)")
waiting(30).execute("TABLE log")
console.execute("REMOVE TABLE logged")

with dashboard("tables/add") as page:

    def fill(table, label, text):
        press(page, f"Options of public.{table}")
        page.get_by_role("dialog").get_by_label(label).fill(text)

    fill("logged", "History table", "log")
    page.get_by_label("Condensed").check()
    confirm(page, "Save")
    fill("mc", "Only rows where", "region = 'eu'")
    confirm(page, "Save")
    page.get_by_label("Select all schemas").check()
    page.get_by_label("Select public.mc").uncheck()
    press(page, "Continue")
    expect(page.get_by_role("alert")).to_contain_text("takes the options of its parent")
    expect(page.get_by_role("button", name="Finish")).to_be_disabled()
    press(page, "Back")
    fill("mc", "Only rows where", "")
    confirm(page, "Save")

    page.route("**/tables/preview", lambda route: route.abort(), times=1)
    press(page, "Continue")
    press(page, "Look again")
    occupied = page.get_by_role("group", name="Tables that have rows")
    expect(occupied).to_have_text("public.log public.ma")
    page.get_by_label("Overwrite the rows").check()
    press(page, "Finish")
    expect(page.get_by_text("Added 4 tables")).to_be_visible()
    assert value(waiting(30), "SELECT id FROM ma") == 1
