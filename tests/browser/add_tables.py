from harness import (
    SOURCE_PORT,
    audit,
    connect,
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

source.execute("""
    CREATE TABLE known (id int PRIMARY KEY);
    CREATE SCHEMA sales;
    CREATE TABLE sales.orders (id int PRIMARY KEY);
    CREATE TABLE sales.returns (id int PRIMARY KEY);
    CREATE TABLE sales.clicks (at timestamptz);
    CREATE SCHEMA "HR";
    CREATE TABLE "HR".staff (id int PRIMARY KEY);
    INSERT INTO sales.orders SELECT generate_series(1, 5000);
    INSERT INTO "HR".staff VALUES (1);
    ANALYZE sales.orders
""")
target.execute('CREATE SCHEMA "HR"; CREATE TABLE "HR".staff AS SELECT 7 AS id')
console.execute("ADD TABLE known")
waiting(30).execute("TABLE known")
ENABLE = "Enable synchronization and load tables"

with dashboard("tables") as page:

    def total(name):
        return page.locator("dl > div").filter(has_text=name).locator("dd")

    page.get_by_role("link", name="Add tables").click()
    expect(row(page, "sales.clicks")).to_contain_text("key")
    expect(page.get_by_label("Select sales.clicks")).to_be_disabled()
    expect(row(page, "public.known")).to_be_hidden()
    expect(page.get_by_role("button", name="Continue")).to_be_disabled()

    page.get_by_role("searchbox").fill("RET")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Select sales.returns").check()
    press(page, "Continue")
    expect(total("Total estimated table size")).to_have_text("N/A")
    page.get_by_role("switch", name=ENABLE).click()
    press(page, "Finish")
    expect(row(page, "sales.returns")).to_contain_text("Disabled")

    page.get_by_role("link", name="Add tables").click()
    page.get_by_label("Search by", exact=True).select_option("Schema")
    page.get_by_role("searchbox").fill("sal")
    expect(row(page, "staff")).to_be_hidden()
    page.get_by_label("Select schema sales").check()
    page.get_by_role("searchbox").fill("")
    page.get_by_label('Select schema "HR"').check()
    audit(page, "add-tables")
    press(page, "Continue")
    expect(total("Total schemas")).to_have_text("2")
    expect(total("Total tables")).to_have_text("2")
    expect(total("Total estimated table size")).to_have_text("184 kB")
    expect(page.get_by_role("switch", name=ENABLE)).to_be_checked()
    press(page, "Finish")
    expect(page.get_by_role("alert")).to_contain_text("Tick “Overwrite”")
    expect(page.get_by_text("sales.clicks. The list of tables says")).to_be_visible()
    audit(page, "add-tables-summary")
    assert value(target, 'TABLE "HR".staff') == 7

    # A load begins only when the open transactions that wrote its table have ended.
    straggler = connect(SOURCE_PORT)
    straggler.execute("BEGIN; INSERT INTO sales.orders VALUES (0)")
    page.get_by_label("Overwrite the rows").check()
    press(page, "Finish")
    bar = page.get_by_role("progressbar", name="Load of sales.orders")
    expect(bar).to_have_attribute("max", "5000")
    expect(bar).to_have_attribute("value", "0")
    audit(page, "tables-loading")

straggler.close()
eventually(lambda: states()["sales.orders"] == "Active")
assert value(waiting(30), "SELECT count(*) FROM sales.orders") == 5000
assert value(waiting(30), 'TABLE "HR".staff') == 1
