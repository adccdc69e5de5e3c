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
    waiting,
)

source.execute("CREATE FUNCTION twice(int) RETURNS int IMMUTABLE RETURN $1 * 2")
source.execute("CREATE TABLE old (id int PRIMARY KEY); CREATE TABLE kept (id int PRIMARY KEY)")
for number in range(3):
    source.execute(f"CREATE INDEX doubled_{number} ON kept (twice(id + {number}))")
console.execute("ADD TABLE old, kept")
waiting(30).execute("TABLE old")
source.execute("DROP TABLE old")

with dashboard() as page:
    press(page, "Show 1 more problem")
    expect(page.get_by_text("public.kept: its index doubled_2 is left off")).to_be_visible()
    expect(page.get_by_text("CREATE INDEX CONCURRENTLY")).to_have_count(3)
    expect(page.get_by_role("link", name="is in Error")).to_have_count(1)
    audit(page, "problems")

    page.get_by_role("link", name="public.old is in Error").click()
    old = row(page, "public.old")
    expect(old).to_contain_text("dropped on the source")
    expect(old.get_by_role("button", name="Reload the table")).to_have_count(0)
    expect(old.get_by_role("button", name="Remove the table")).to_be_visible()
    page.go_back()
    press(page.locator(".callout.bad"), "Remove the table")
    confirm(page, "Remove")
    eventually(lambda: list(states()) == ["public.kept"])
