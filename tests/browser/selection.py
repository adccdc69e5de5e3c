from harness import (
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
)

source.execute("""
    CREATE TABLE a (id int PRIMARY KEY);
    CREATE TABLE b (id int PRIMARY KEY);
    CREATE TABLE c (id int PRIMARY KEY);
    CREATE TABLE d (id int PRIMARY KEY);
    CREATE TABLE sales (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE sales_1 PARTITION OF sales FOR VALUES FROM (1) TO (5001);
    CREATE TABLE sales_2 PARTITION OF sales DEFAULT;
    INSERT INTO sales SELECT generate_series(1, 10000);
    ANALYZE sales
""")
console.execute("ADD TABLE a, b, c, d WITH (enable = false)")

with dashboard("tables?state=Disabled") as page:
    dialog, held = page.get_by_role("dialog"), []

    # One ticked table leaves the filter, and another is removed by somebody else.
    page.get_by_label("Select this page").check()
    expect(page.get_by_text("4 selected")).to_be_visible()
    console.execute("ENABLE TABLE a")
    console.execute("REMOVE TABLE b")
    expect(page.get_by_text("2 selected of 2")).to_be_visible()

    # The same just before a command, while the page still shows it.
    page.route("**/overview?*", lambda route: route.abort())
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    press(page, "Disable")
    expect(dialog).to_contain_text("public.c, public.d")
    confirm(page, "Cancel")
    console.execute("ENABLE TABLE c")
    press(page, "Remove")
    expect(dialog.get_by_role("heading")).to_have_text("Remove public.d?")
    dialog.get_by_label("Also drop from the target").check()
    confirm(page, "Remove")
    eventually(lambda: list(states()) == ["public.a", "public.c"])
    assert value(target, "SELECT count(*) FROM a, c") == 0
    page.unroute("**/overview?*")

    page.get_by_label("State", exact=True).select_option("Any")
    page.get_by_label("Select public.a").check()
    page.route("**/tables/verify", lambda route: held.append(route))
    page.get_by_role("button", name="Verify").dblclick()
    expect(page.get_by_text("Verifying public.a…")).to_be_visible()
    held.pop().continue_()
    confirm(page, "Close")
    assert not held, "the source is scanned twice"

    # Finish comes to stand where Continue was.
    page.set_viewport_size({"width": 1280, "height": 400})
    page.route("**/tables/add", lambda route: held.append(route))
    page.get_by_role("link", name="Add tables").click()
    page.get_by_label("Select all schemas").check()
    page.get_by_label("Select public.sales_2").uncheck()
    page.evaluate("scrollTo(0, 0)")
    page.get_by_role("button", name="Continue").dblclick()
    finish = page.get_by_role("button", name="Finish")
    expect(finish).to_be_enabled()
    assert finish.evaluate("it => it.matches(':hover')") and not held

    expect(page.get_by_text("come along: public.sales_2.")).to_be_visible()
    expect(page.locator("dd")).to_have_text(["1", "5", "368 kB"])
    finish.click()
    expect(page.get_by_text("0 of 5 tables added")).to_be_visible()
    console.execute("ADD TABLE b")
    expect(page.get_by_text("1 of 5 tables added")).to_be_visible()
    held.pop().continue_()
    expect(page.get_by_text("Added 4 tables")).to_be_visible()
    expect(row(page, "public.sales_2")).to_be_visible()
