from harness import (
    audit,
    confirm,
    console,
    dashboard,
    eventually,
    expect,
    press,
    row,
    source,
    states,
    target,
    value,
    waiting,
)

source.execute("CREATE TABLE orders (id int PRIMARY KEY, v int); INSERT INTO orders VALUES (1, 1)")
source.execute("CREATE SCHEMA z")
source.execute("".join(f"CREATE TABLE z.t{n:03} (id int PRIMARY KEY);" for n in range(120)))
console.execute("ADD TABLE orders")
console.execute("ADD TABLE z.* WITH (enable = false)")
waiting(30).execute("TABLE orders")
source.execute("ALTER TABLE orders ADD note text")
waiting(30).execute("SELECT note FROM orders")

with dashboard("tables") as page:
    orders, dialog = row(page, "public.orders"), page.get_by_role("dialog")
    expect(page.get_by_text("1–50 of 121")).to_be_visible()
    press(page, "Next")
    expect(row(page, "z.t049")).to_be_visible()
    page.get_by_role("searchbox").fill("ORD")
    expect(page.locator("tbody tr")).to_have_count(1)

    press(page, "public.orders")
    expect(row(dialog, "note")).to_contain_text("added")
    audit(page, "table-details")
    dialog.get_by_label("Version", exact=True).select_option("1")
    expect(row(dialog, "note")).to_be_hidden()
    confirm(page, "Close")

    target.execute("DELETE FROM orders")
    page.get_by_label("Select public.orders").check()
    press(page, "Verify")
    expect(row(dialog, "Different")).to_contain_text("(1) missing")
    confirm(page, "Close")

    source.execute("UPDATE orders SET v = 2")
    expect(orders).to_contain_text("Error")
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="public.orders is in Error").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    audit(page, "tables-error")
    press(orders, "Reload the table")
    confirm(page, "Reload")
    expect(page.get_by_text("No table matches")).to_be_visible()
    assert value(waiting(30), "SELECT v FROM orders") == 2

    page.get_by_label("State", exact=True).select_option("Any")
    page.get_by_label("Select public.orders").check()
    press(page, "Disable")
    confirm(page, "Cancel")
    assert states()["public.orders"] == "Active"
    press(page, "Disable")
    confirm(page, "Disable")
    expect(orders).to_contain_text("Disabled")
    page.get_by_label("Select public.orders").check()
    press(page, "Enable")
    expect(dialog).to_contain_text("replaces its rows")
    confirm(page, "Enable")
    expect(orders).to_contain_text("Active")

    # The filter hides orders, which must then be spared.
    page.get_by_label("Select public.orders").check()
    page.get_by_role("searchbox").fill("z.")
    expect(page.get_by_text("1–50 of 120")).to_be_visible()
    page.get_by_label("Select this page").check()
    press(page, "Select all 120")
    expect(page.get_by_text("120 selected")).to_be_visible()
    press(page, "Remove")
    dialog.get_by_label("Also drop from the target").check()
    audit(page, "tables-remove")
    confirm(page, "Remove")
    eventually(lambda: list(states()) == ["public.orders"])
    assert value(target, "SELECT count(*) FROM pg_tables WHERE schemaname = 'z'") == 0
