from harness import browser, expect, row, source, states

source.execute("CREATE TABLE orders (id int PRIMARY KEY)")

with browser() as page:
    keys = page.keyboard

    def tab_to(role, name):
        control = page.get_by_role(role, name=name, exact=True).first
        expect(control).to_be_visible()
        for _ in range(40):
            if control.evaluate("it => it === document.activeElement"):
                expect(control).to_have_css("outline-style", "solid")
                return control
            keys.press("Tab")
        raise AssertionError(f"Tab never reaches {name}")

    def use(role, name):
        control = tab_to(role, name)
        keys.press("Enter" if role == "link" else "Space")
        return control

    expect(page.get_by_label("Role")).to_be_focused()
    keys.type("operator")
    keys.press("Tab")
    keys.type("OPERATOR\n")
    expect(page.get_by_role("heading", level=1, name="Synchronization")).to_be_focused()

    use("link", "Add tables")
    use("checkbox", "Select schema public")
    use("button", "Continue")
    expect(page.get_by_role("button", name="Finish")).to_be_enabled()
    use("button", "Finish")
    expect(page.get_by_role("heading", name="Tables", exact=True)).to_be_focused()

    # The focus and what is typed outlast a refresh.
    search = tab_to("searchbox", "Search")
    keys.type("or")
    expect(row(page, "orders")).to_contain_text("Active")
    with page.expect_response(lambda response: "/overview" in response.url):
        pass
    keys.type("d")
    expect(search).to_have_value("ord")

    use("checkbox", "Select public.orders")
    remove = use("button", "Remove")
    expect(page.get_by_role("dialog")).to_be_visible()
    keys.press("Escape")
    expect(remove).to_be_focused()
    assert states() == {"public.orders": "Active"}

    use("link", "Overview")
    switch = use("switch", "Synchronization")
    use("button", "Stop")
    expect(switch).not_to_be_checked()
    expect(switch).to_be_focused()
    use("button", "Log out")
    expect(page.get_by_label("Role")).to_be_focused()
