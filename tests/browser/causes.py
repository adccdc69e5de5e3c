"""Each waiter says why it waits, and has a button where one command lets it go on."""

from concurrent.futures import ThreadPoolExecutor

from harness import (
    TARGET_PORT,
    audit,
    confirm,
    connect,
    console,
    dashboard,
    expect,
    press,
    row,
    source,
    value,
    waiting,
)

source.execute("CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE days (id int PRIMARY KEY)")
console.execute("CREATE REPLICATION SET daily WITH (event = 'End of day ')")
console.execute("ADD TABLE orders; ADD TABLE days TO daily")
waiting(30).execute("TABLE orders")

with dashboard() as page, ThreadPoolExecutor() as pool:
    holder = connect(TARGET_PORT)
    pid = holder.info.backend_pid
    holder.execute("BEGIN; LOCK TABLE orders IN EXCLUSIVE MODE")
    source.execute("INSERT INTO orders VALUES (1)")
    read = pool.submit(value, waiting(50), "SELECT count(*) FROM orders")
    waiter = row(page, "public.orders")
    expect(waiter).to_contain_text(f"a lock on the target that process {pid} holds")
    expect(waiter).to_contain_text("Wait for its transaction")
    problem = page.locator(".callout").filter(has_text=f"process {pid}")
    expect(problem.get_by_role("button", name=f"End process {pid}")).to_be_visible()
    expect(page.get_by_role("heading", name="started, with warnings")).to_be_visible()
    audit(page, "causes")
    press(waiter, f"End process {pid}")
    confirm(page, "End process")
    assert read.result() == 1

    source.execute("INSERT INTO days VALUES (1)")
    read = pool.submit(value, waiting(50), "SELECT count(*) FROM days")
    expect(row(page, "public.days")).to_contain_text("moves only on its event")
    expect(row(page, "public.days")).not_to_contain_text("POST EVENT")
    row(page, "public.days").get_by_role("button", name="Post event").click()
    assert read.result() == 1
    expect(page.get_by_role("heading", name="Synchronization started", exact=True)).to_be_visible()
