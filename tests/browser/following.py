from harness import audit, dashboard, expect, press, row

with dashboard() as page:
    expect(page.get_by_text("No read is waiting")).to_be_visible()
    expect(page.get_by_role("heading", name="Synchronization started")).to_be_visible()
    expect(page.get_by_role("switch")).to_have_count(0)
    audit(page, "following")
    page.get_by_role("link", name="Tables").click()
    expect(row(page, "public.t")).to_contain_text("Active")
    expect(page.get_by_role("checkbox")).to_have_count(0)
    press(page, "public.t")
    expect(page.get_by_role("dialog")).to_contain_text("On the target")
    expect(page.get_by_role("alert")).to_have_count(0)
