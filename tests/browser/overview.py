import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
from harness import (
    audit,
    browser,
    confirm,
    console,
    expect,
    log_in,
    press,
    row,
    source,
    target,
    value,
    waiting,
)

source.execute("CREATE TABLE orders (id int PRIMARY KEY)")
console.execute("ADD TABLE orders")
COUNT = "SELECT count(*) FROM orders"
assert value(waiting(30), COUNT) == 0


def fails_with(code, seconds):
    try:
        waiting(seconds).execute(COUNT)
    except psycopg.Error as error:
        return error.sqlstate == code
    return False


with browser() as page, ThreadPoolExecutor() as pool:
    log_in(page, password="wrong")
    expect(page.get_by_role("alert")).to_contain_text("password authentication failed")
    log_in(page, "reader", "READER")
    expect(page.get_by_role("alert")).to_contain_text("GRANT freshgate_admin TO reader")
    audit(page, "login")
    log_in(page)
    expect(page.get_by_role("heading", name="Synchronization started")).to_be_visible()
    expect(page.get_by_text("WAL held on the source")).to_be_visible()

    with target.transaction():
        target.execute("LOCK TABLE orders IN EXCLUSIVE MODE")
        source.execute("INSERT INTO orders VALUES (1)")
        assert fails_with("57W01", 0.05)
        read = pool.submit(value, waiting(50), COUNT)
        expect(row(page, "public.orders")).to_contain_text(re.compile("postgres.*of 50 s"))
        expect(page.get_by_role("listitem").filter(has_text="Timeout")).to_have_text("Timeout1")
        expect(page.get_by_role("img", name=re.compile(r"Lag, at most [\d.]+ s"))).to_be_visible()
        audit(page, "overview")
    assert read.result() == 1
    expect(page.get_by_text("No read is waiting")).to_be_visible()
    expect(
        page.get_by_role("img", name=re.compile(r"Wait latency, at most [\d.]+ s"))
    ).to_be_visible()

    expect(page.locator("path.dots[d^=M]").last).to_have_css("stroke-width", "8px")
    expect(page.get_by_text("No standby")).to_be_visible()
    expect(page.get_by_role("heading", name=re.compile("Routed|Servers|Pools"))).to_have_count(0)

    # A refresh is one request.
    asked = []
    page.on("request", lambda request: asked.append(request.url.split("?")[0].split("/")[-1]))
    for _ in range(2):
        page.wait_for_event("requestfinished")
    assert set(asked) == {"overview"} and len(asked) <= 3, asked

    switch = page.get_by_role("switch", name="Synchronization")
    switch.click()
    confirm(page, "Stop")
    expect(page.get_by_role("heading", name="Synchronization stopped")).to_be_visible()
    expect(switch).to_have_text("Off")
    assert fails_with("55W01", 30)
    switch.click()
    expect(switch).to_have_text("On")
    assert value(waiting(30), COUNT) == 1

    press(page, "Sync sequences")
    confirm(page, "Sync")
    expect(page.get_by_text("The sequences are where")).to_be_visible()
    press(page, "Reload settings")
    confirm(page, "Reload")
    expect(page.get_by_text("No setting has changed")).to_be_visible()

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("out of date: Freshgate does not answer")
    expect(page.get_by_role("alert")).not_to_contain_text("TypeError")
    expect(page.get_by_role("heading", name="Synchronization unknown")).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_be_hidden()

    press(page, "Dark theme")
    page.reload()
    expect(switch).to_have_text("On")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.evaluate("sessionStorage.setItem('freshgate.token', 'expired')")
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
