from harness import (
    HTTP_PORT,
    URL,
    confirm,
    console,
    dashboard,
    expect,
    press,
    row,
    source,
    states,
    target,
    value,
    waiting,
)

MARKUP = "<img src=x onerror=alert(1)>"
NAME = f'"<b>"."{MARKUP},*\'"";--"'
source.execute(f'CREATE SCHEMA "<b>"; CREATE TABLE {NAME} ("{MARKUP}" text PRIMARY KEY)')
source.execute(f"INSERT INTO {NAME} VALUES ('{MARKUP}')")

with dashboard("sets/create") as page:

    def shows_as_text(within):
        expect(within).to_contain_text(MARKUP)
        expect(page.locator("img[src=x]")).to_have_count(0)

    shows_as_text(page.locator("tbody"))
    page.get_by_label("Select all schemas").check()
    press(page, "Continue")
    page.get_by_label("Name").fill(f"{MARKUP}&#?")
    press(page, "Finish")
    row(page, MARKUP).get_by_role("link", name="1 table").click()
    press(page, NAME)
    shows_as_text(page.get_by_role("dialog").locator("tbody"))
    confirm(page, "Close")

    assert value(waiting(30), f"TABLE {NAME}") == MARKUP
    target.execute(f"DELETE FROM {NAME}")
    page.get_by_label("Select this page").check()
    press(page, "Verify")
    shows_as_text(page.get_by_role("dialog").locator("td").last)
    confirm(page, "Close")
    press(page, "Remove")
    confirm(page, "Remove")
    expect(page.get_by_text("No table matches")).to_be_visible()
    assert states() == {}

    # The target trusts postgres, so only the guards stand between these pages and a login.
    other = page.context.new_page()
    assert other.goto(f"http://rebound.invalid:{HTTP_PORT}/").status == 403
    other.goto(f"http://rebound.invalid:{HTTP_PORT}/healthz")
    LOG_IN = """url => fetch(url + 'api/v1/session',
        {method: 'POST', mode: 'no-cors', body: '{"role": "postgres"}'}).catch(() => null)"""
    for base in ["/", URL]:
        with other.expect_response(lambda response: "session" in response.url) as answer:
            other.evaluate(LOG_IN, base)
        assert answer.value.status == 403, base
    assert value(console, "SHOW STATUS") == "Started"
