"""Nothing is green while it is broken, and a notice says only what has happened."""

from harness import (
    SOURCE_PORT,
    audit,
    confirm,
    connect,
    console,
    dashboard,
    expect,
    press,
    row,
    source,
    target,
    waiting,
)

source.execute("""
    CREATE TABLE lone (id int PRIMARY KEY);
    CREATE TABLE sales (id int PRIMARY KEY) PARTITION BY LIST (id);
    CREATE TABLE part_a PARTITION OF sales FOR VALUES IN (1);
    CREATE TABLE part_b PARTITION OF sales FOR VALUES IN (2)
""")
console.execute("CREATE REPLICATION SET solo; ADD TABLE lone TO solo; ADD TABLE sales")
waiting(30).execute("SELECT FROM lone, sales")

with dashboard("tables") as page:
    dialog = page.get_by_role("dialog")

    def badge(name):
        named = page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))
        return named.locator(".badge")

    def act(verb, table):
        page.get_by_label(f"Select {table}").check()
        press(page, verb)
        confirm(page, verb)

    def notice(text):
        return page.locator(".notice").filter(has_text=text)

    act("Disable", "public.part_a")
    expect(badge("public.sales")).to_have_text("Partly disabled")
    act("Disable", "public.part_a")
    expect(notice("Nothing was disabled")).to_contain_class("warn")

    page.get_by_label("Select this page").check()
    press(page, "Verify")
    expect(row(dialog, "public.part_a")).to_contain_text("it is Disabled")
    expect(notice("Of 3 tables: 2 equal, 1 skipped")).to_contain_class("warn")
    confirm(page, "Close")
    page.get_by_label("Select this page").uncheck()

    # The dialog follows the table, and lists its own versions only.
    press(page, "public.sales")
    expect(dialog.locator("tbody tr")).to_have_count(1)
    target.execute("ALTER TABLE part_b ADD CHECK (id < 0)")
    source.execute("INSERT INTO sales VALUES (2)")
    expect(dialog.locator(".badge")).to_have_text("Partly in Error")
    expect(dialog).to_contain_text("its part public.part_b is in Error")
    confirm(page, "Close")

    press(page, "public.lone")
    source.execute("ALTER TABLE lone ADD note text")
    expect(row(dialog, "note")).to_contain_text("added")
    target.execute("ALTER TABLE lone ADD CONSTRAINT never CHECK (id < 0)")
    source.execute("INSERT INTO lone VALUES (1)")
    expect(dialog).to_contain_text('violates check constraint "never"')
    expect(dialog.get_by_role("button", name="Reload the table")).to_be_visible()
    audit(page, "details-error")
    confirm(page, "Close")

    act("Enable", "public.lone")
    expect(notice("Nothing was enabled")).to_contain_text("stays in Error")

    # Notices that stay do not hide the last row for good.
    page.set_viewport_size({"width": 1000, "height": 500})
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    last, notices = (page.locator(it).last.bounding_box() for it in ["tbody tr", ".notices"])
    assert last["y"] + last["height"] <= notices["y"], (last, notices)
    page.set_viewport_size({"width": 1280, "height": 800})

    page.get_by_role("link", name="Replication sets").click()
    expect(badge("solo")).to_have_text("Error")
    expect(badge("default")).to_have_text("Partly in Error")
    audit(page, "sets-error")
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("heading", name="started, with errors")).to_be_visible()

    target.execute("ALTER TABLE lone DROP CONSTRAINT never")
    press(page.locator(".callout").filter(has_text="public.lone is in Error"), "Reload the table")
    confirm(page, "Reload")
    page.get_by_role("link", name="Replication sets").click()
    expect(badge("solo")).to_have_text("Active")

    keeper = connect(SOURCE_PORT, "postgres")
    keeper.execute("ALTER DATABASE app ALLOW_CONNECTIONS false")
    keeper.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'app'")
    expect(badge("solo")).to_have_text("Interrupted")
    expect(row(page, "solo")).to_contain_text("not currently accepting connections")
