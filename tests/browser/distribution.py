"""On a Citus target, a table's options have its distribution."""

from harness import confirm, dashboard, expect, press, target

with dashboard("tables/add", role="postgres") as page:
    for table, choice in [("orders", "Divided by tenant"), ("regions", "Whole on every worker")]:
        press(page, f"Options of public.{table}")
        page.get_by_label("Distribution", exact=True).select_option(label=choice)
        confirm(page, "Save")
    press(page, "Continue")
    press(page, "Finish")
    expect(page.get_by_text("Added 2 tables")).to_be_visible()

KINDS = "SELECT table_name::text, citus_table_type FROM citus_tables ORDER BY 1"
assert target.execute(KINDS).fetchall() == [("orders", "distributed"), ("regions", "reference")]
