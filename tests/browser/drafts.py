"""What is entered in a wizard lasts, and only the tables that it lists are overwritten."""

from harness import (
    audit,
    console,
    dashboard,
    expect,
    log_in,
    press,
    row,
    source,
    states,
    target,
    value,
    waiting,
)

for name in "abc":
    for server, number in [(source, 1), (target, 7)]:
        server.execute(f"CREATE TABLE {name} (id int PRIMARY KEY)")
        server.execute(f"INSERT INTO {name} VALUES ({number})")
target.execute("TRUNCATE c")

with dashboard("sets/create") as page:
    occupied = page.get_by_role("group", name="Tables that have rows")
    consent = page.get_by_label("Overwrite the rows")

    def is_as_entered():
        expect(page.get_by_label("Name")).to_have_value("mine")
        expect(page.get_by_text("Ticked: public.a, public.b, public.c.")).to_be_visible()
        expect(occupied).to_have_text("public.a public.b")
        expect(consent).to_be_checked()

    page.get_by_label("Select all schemas").check()
    press(page, "Continue")
    page.get_by_label("Name").fill("mine")
    consent.check()
    audit(page, "overwrite")
    page.go_back()
    expect(page.get_by_label("Select public.b")).to_be_checked()
    page.go_forward()
    is_as_entered()
    page.reload()
    is_as_entered()

    # The session ends with its role's rights, though it only reads.
    target.execute("REVOKE freshgate_admin FROM operator")
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    target.execute("GRANT freshgate_admin TO operator")
    log_in(page)
    is_as_entered()

    target.execute("INSERT INTO c VALUES (7)")
    press(page, "Finish")
    expect(page.get_by_role("alert")).to_contain_text("public.c has rows already")
    expect(page.get_by_role("alert")).not_to_contain_text("WITH")
    expect(occupied).to_have_text("public.a public.b public.c")
    expect(consent).not_to_be_checked()
    assert value(target, "SELECT a.id + b.id + c.id FROM a, b, c") == 21 and states() == {}
    consent.check()
    press(page, "Finish")
    expect(row(page, "mine")).to_contain_text("3 tables")
    assert value(waiting(30), "SELECT a.id + b.id + c.id FROM a, b, c") == 3

    # Somebody else is quicker.
    console.execute("REMOVE TABLE a WITH (drop_target = true)")
    page.goto(page.url.replace("sets", "tables/add"))
    page.get_by_label("Select public.a").check()
    press(page, "Continue")
    expect(page.get_by_role("button", name="Finish")).to_be_enabled()
    console.execute("ADD TABLE a")
    press(page, "Finish")
    expect(page.locator(".notice.warn")).to_contain_text("No table was added")

    # Cancel discards what was entered.
    console.execute("REMOVE TABLE b")
    for _ in range(2):
        page.get_by_role("link", name="Add tables").click()
        expect(page.get_by_label("Select public.b")).not_to_be_checked()
        page.get_by_label("Select public.b").check()
        page.get_by_role("link", name="Cancel").click()

    token = page.evaluate("sessionStorage.getItem('freshgate.token')")
    page.context.set_offline(True)
    press(page, "Log out")
    expect(page.get_by_role("alert")).to_contain_text("still knows the session")
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        page.context.set_offline(False)
    login = {"Authorization": f"Bearer {token}"}
    assert page.request.get(page.url.split("#")[0] + "api/v1/status", headers=login).status == 401
