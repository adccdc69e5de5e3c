"""With --route, --pool transaction and --schema full, the overview has more to show."""

import os

from harness import (
    audit,
    connect,
    console,
    dashboard,
    eventually,
    expect,
    press,
    row,
    source,
    value,
    waiting,
)

assert value(waiting(30), "SELECT count(*) FROM totals") == 1
routed = connect(int(os.environ["ROUTED_PORT"]))
routed.execute("SET CURRENT QUERY WAITFORDATA = 30")
routed.execute("SET CURRENT QUERY ACCELERATION ELIGIBLE")
for query in ["TABLE orders"] * 3 + ["SELECT xmin FROM orders"]:
    routed.execute(query, prepare=False)
source.execute("CREATE TABLE apart (id int PRIMARY KEY); CREATE VIEW of_apart AS TABLE apart")
eventually(lambda: "Error" in [it[2] for it in console.execute("SHOW OBJECTS", prepare=False)])

with dashboard() as page:

    def card(title):
        return page.locator("section").filter(has=page.get_by_role("heading", name=title))

    expect(card("Routed reads")).to_contain_text("75% of 4 reads left the source")
    expect(card("Routed reads").get_by_role("listitem")).to_contain_text(["a system column"])
    expect(row(card("Servers"), "target")).to_contain_text("Up")
    expect(row(card("Pools"), "postgres").first).to_contain_text("of 20")
    expect(page.get_by_role("heading", name="started, with errors")).to_be_visible()
    audit(page, "reach")

    page.get_by_role("link", name="1 Error").click()
    expect(row(page, "of_apart")).to_contain_text("is not synchronized")
    audit(page, "objects")
    page.go_back()
    page.get_by_role("link", name="Add the table").click()
    expect(page.get_by_role("searchbox")).to_have_value("public.apart")
    page.get_by_label("Select public.apart").check()
    press(page, "Continue")
    press(page, "Finish")
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("heading", name="Synchronization started", exact=True)).to_be_visible()
