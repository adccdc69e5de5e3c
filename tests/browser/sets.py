from harness import (
    audit,
    confirm,
    console,
    dashboard,
    expect,
    press,
    row,
    source,
    target,
    value,
    waiting,
)

TABLES = "CREATE TABLE copied (id int PRIMARY KEY); CREATE TABLE future (id int PRIMARY KEY);"
source.execute(TABLES + "INSERT INTO copied VALUES (1); INSERT INTO future VALUES (1)")
target.execute(TABLES + "INSERT INTO copied VALUES (7); INSERT INTO future VALUES (7)")
IDS = "SELECT array_agg(id ORDER BY id) FROM "

with dashboard("sets") as page:

    def begin(table, name):
        page.get_by_role("link", name="Create replication set").click()
        page.get_by_label(f"Select public.{table}").check()
        press(page, "Continue")
        page.get_by_label("Name").fill(name)

    begin("copied", "default")
    expect(page.get_by_label("Start replication immediately")).to_be_checked()
    expect(page.get_by_label("Copy existing table data")).to_be_checked()
    press(page, "Finish")
    expect(page.get_by_role("alert")).to_contain_text("already exists")
    page.get_by_label("Name").fill("Sales EU")
    press(page, "Finish")
    expect(page.get_by_role("alert")).to_contain_text("overwrite")
    audit(page, "create-set")
    # As a long list leaves its first tables in the set when a later one is refused.
    console.execute('ADD TABLE copied TO "Sales EU" WITH (overwrite = true)')
    page.get_by_label("Overwrite rows").check()
    press(page, "Finish")
    expect(row(page, "Sales EU")).to_contain_text("Active")
    assert value(waiting(30), IDS + "copied") == [1]

    begin("future", "later")
    page.get_by_label("Start replication immediately").uncheck()
    page.get_by_label("Only replicate future updates").check()
    page.get_by_label("Apply changes", exact=True).select_option("event")
    page.get_by_label("Event", exact=True).fill("close")
    press(page, "Finish")
    expect(row(page, "later")).to_contain_text("Inactive")
    audit(page, "sets")
    row(page, "later").get_by_role("link", name="1 table").click()
    expect(row(page, "public.future")).to_contain_text("Its set is stopped")
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="1 set stopped").click()
    source.execute("INSERT INTO future VALUES (2)")
    page.get_by_role("switch", name="Replicate later").click()
    expect(page.get_by_role("switch", name="Replicate later")).to_be_checked()
    press(page, "Post event close")
    assert value(waiting(30), IDS + "future") == [2, 7]

    press(page, "Drop later")
    confirm(page, "Drop")
    expect(row(page, "later")).to_be_hidden()
    row(page, "Sales EU").get_by_role("link", name="1 table").click()
    expect(row(page, "public.copied")).to_be_visible()
