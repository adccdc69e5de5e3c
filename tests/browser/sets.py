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
    page.get_by_label("Overwrite the rows").check()
    press(page, "Finish")
    expect(page.get_by_role("alert")).to_contain_text("already existsChoose another name.")
    audit(page, "create-set")

    # A refusal of the tables leaves no set behind.
    page.get_by_label("Name").fill("Sales EU")
    target.execute("ALTER TABLE copied ALTER id TYPE text")
    press(page, "Finish")
    expect(page.get_by_role("alert")).to_contain_text("Alter or drop the target table")
    assert [it[0] for it in console.execute("SHOW SETS")] == ["default"]
    target.execute("ALTER TABLE copied ALTER id TYPE int USING id::int")
    press(page, "Finish")
    expect(page.get_by_text("Created the set Sales EU with 1 table")).to_be_visible()
    expect(row(page, "Sales EU")).to_contain_text("Active")
    assert value(waiting(30), IDS + "copied") == [1]

    begin("future", "later")
    page.get_by_label("Start replication immediately").uncheck()
    page.get_by_label("Only replicate future updates").check()
    page.get_by_label("Apply changes", exact=True).select_option("event")
    page.get_by_label("Event", exact=True).fill("close ")
    press(page, "Finish")
    expect(row(page, "later")).to_contain_text("Inactive")
    audit(page, "sets")
    row(page, "later").get_by_role("link", name="1 table").click()
    expect(row(page, "public.future")).to_contain_text("set is stopped")
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="1 set stopped").click()
    source.execute("INSERT INTO future VALUES (2)")
    press(page, "Post event close")
    expect(page.locator(".notice.warn")).to_contain_text("the set later is stopped")
    page.get_by_role("switch", name="Replicate later").click()
    expect(page.get_by_role("switch", name="Replicate later")).to_be_checked()
    press(page, "Post event close")
    expect(page.locator(".notice.good").first).to_contain_text("Posted close")
    assert value(waiting(30), IDS + "future") == [2, 7]

    press(page, "Edit later")
    page.get_by_label("Apply changes", exact=True).select_option("interval")
    page.get_by_label("Interval", exact=True).fill("soon")
    confirm(page, "Save")
    expect(page.get_by_role("dialog")).to_contain_text("Write it with a unit")
    page.get_by_label("Interval", exact=True).fill("2h")
    page.get_by_label("Keep the source's order").check()
    confirm(page, "Save")
    expect(row(page, "later")).to_contain_text("Every 2hIn commit order")

    press(page, "Drop later")
    confirm(page, "Drop")
    expect(row(page, "later")).to_be_hidden()
    row(page, "Sales EU").get_by_role("link", name="1 table").click()
    expect(row(page, "public.copied")).to_be_visible()
