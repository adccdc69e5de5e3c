"""The wizards offer all of ADD TABLE's options. Freshgate's own role is no superuser here."""

from harness import (
    audit,
    confirm,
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

source.execute("""
    CREATE TABLE theirs (id int PRIMARY KEY);
    SET ROLE shop;
    CREATE TABLE clicks (day int, "Seq, no" int, page text);
    CREATE TABLE notes (text text);
    CREATE TABLE users (id int PRIMARY KEY, region text, ssn text);
    CREATE TABLE later (id int PRIMARY KEY);
    INSERT INTO clicks VALUES (1, 1, 'a'), (1, 2, 'b');
    INSERT INTO notes VALUES ('x');
    INSERT INTO users VALUES (1, 'eu', 's'), (2, 'us', 't');
    INSERT INTO later VALUES (1);
    RESET ROLE
""")

with dashboard("tables/add") as page:
    dialog = page.get_by_role("dialog")
    expect(row(page, "public.theirs")).to_contain_text('GRANT SELECT ON "public"."theirs"')
    expect(row(page, "public.theirs").get_by_role("button")).to_have_count(0)
    expect(row(page, "public.clicks")).not_to_contain_text("WITH (")

    press(row(page, "public.clicks"), "Choose a key or a full refresh")
    dialog.get_by_label("Key column day").check()
    confirm(page, "Save")
    expect(page.get_by_label("Select public.clicks")).to_be_checked()
    press(page, "Continue")
    press(page, "Finish")
    expect(page.get_by_role("alert")).to_contain_text("is not unique")
    press(page, "Back")
    press(page, "Options of public.clicks")
    dialog.get_by_label('Key column "Seq, no"').check()
    confirm(page, "Save")
    press(page, "Options of public.clicks")
    expect(dialog.get_by_label('Key column "Seq, no"')).to_be_checked()
    confirm(page, "Cancel")

    press(page, "Options of public.notes")
    dialog.get_by_label("Full refresh").check()
    confirm(page, "Save")

    press(page, "Options of public.users")
    dialog.get_by_label("Name on the target").fill("eu.people")
    dialog.get_by_label("Columns to keep").select_option("exclude_columns")
    confirm(page, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("No column is ticked")
    dialog.get_by_label("Column ssn", exact=True).check()
    dialog.get_by_label("Only rows where").fill("region = 'eu'")
    dialog.get_by_label("History table").fill("eu.people_ccd")
    dialog.get_by_label("Condensed").check()
    expect(dialog.get_by_label("Distribution")).to_have_count(0)
    audit(page, "table-options")
    confirm(page, "Save")
    audit(page, "picker-options")
    press(page, "Continue")
    press(page, "Finish")
    expect(page.get_by_text("Added 3 tables")).to_be_visible()

    reader = waiting(30)
    assert reader.execute("TABLE eu.people").fetchall() == [(1, "eu")]
    assert value(reader, "SELECT count(*) FROM eu.people_ccd") == 1
    source.execute(
        """UPDATE clicks SET page = 'c' WHERE "Seq, no" = 2; UPDATE notes SET text = 'y'"""
    )
    assert value(reader, "SELECT max(page) || max(text) FROM clicks, notes") == "cy"

    page.get_by_role("link", name="Replication sets").click()
    page.get_by_role("link", name="Create replication set").click()
    page.get_by_label("Select public.later").check()
    press(page, "Continue")
    page.get_by_label("Name").fill("mine")
    page.get_by_label("Only replicate future updates").check()
    warnings = page.get_by_role("group", name="Warnings")
    expect(warnings).to_contain_text("the target lacks the rows of public.later")
    page.get_by_label("Copy existing table data").check()
    expect(warnings).to_be_hidden()
    press(page, "Finish")
    expect(row(page, "mine")).to_contain_text("Active")
    assert states()["public.later"] == "Active" and value(target, "TABLE later") == 1
