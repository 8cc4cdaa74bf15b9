"""Importing, paging and lifting suppressions, in the command line and the console."""

import pytest
from playwright.sync_api import expect

from outboxd.errors import InvalidFields, WrongState
from outboxd.oncall import suppression_csv, suppression_list
from outboxd.oncall.suppression_list import Seen, Selection
from outboxd.store import suppressions

BOTH = {"ada@example.org": "", "bob@example.org": ""}
WITH_CAUSES = {"ada@example.org": "550 gone", "bob@example.org": "full, again"}


@pytest.mark.parametrize(
    ("data", "causes"),
    [
        (b"ada@example.org\rBob <BOB@example.org>\r", BOTH),
        (b"\xef\xbb\xbfEmail\r\n ada@example.org \r\n\r\nmailto:bob@example.org\r\nada@example.org", BOTH),
        (b"Name;E-Mail-Adresse\nL\xf6we, Ada;ada@example.org\n;\nBob;bob@example.org\nTotal;2\n", BOTH),
        (b"Exported by,us@example.com\n\nFrom,Email\nus@example.com,ada@example.org\nus@x.io,bob@example.org", BOTH),
        (b"Address\tEmail Address\n1 High St\tada@example.org\n\tbob@example.org\n", BOTH),
        (
            b'status,reason,email\n5,"550 <ada@example.org>\ngone",ada@example.org\n5,"full, again",bob@example.org',
            WITH_CAUSES,
        ),
        (b"sep=;\naddress;code;error\nada@example.org;550;550 gone\nbob@example.org;552;full, again\n", WITH_CAUSES),
        (b"email,reason\n", {}),
    ],
)
def test_a_list_is_read_as_it_was_exported_or_saved(data, causes):
    assert suppression_csv.read(data) == ({(address, ""): cause for address, cause in causes.items()}, [])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"us@example.com,ada@example.org\n", "line 1 has addresses in columns 1 and 2"),
        (b'email,reason\nada@example.org,"gone\nbob@example.org,gone\n', "row at line 2"),
        ("email\nada@example.org".encode("utf-16"), "save it as CSV UTF-8"),
        (b"name,phone\nAda,1\n", "no email address"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(data, cause):
    with pytest.raises(InvalidFields, match=cause):
        suppression_csv.read(data)


def test_a_column_can_be_named_and_a_bad_address_is_reported_by_line():
    data = b"Sender,Customer\nus@example.com,ada@example.org\nus@example.com,b\xf6b@example.org\n"
    for column in ("customer", "2"):
        causes, [skipped] = suppression_csv.read(data, column)
        assert (list(causes), skipped.line) == ([("ada@example.org", "")], 3)


def listed(night, *arguments):
    return [entry["address"] for entry in night.json("suppressions", "list", "acme", *arguments)]


def test_a_wrong_import_is_paged_and_lifted_by_cause_and_time(night):
    night.add_account("other")
    night.command("suppressions", "add", "acme", "old@example.org", "--reason", "imported long ago")
    night.sql("UPDATE suppressions SET created_at = now() - interval '2 days'")
    night.command("suppressions", "add", "acme", "asked@example.com")
    file = "email\n" + "".join(f"user{n:03}@example.org\n" for n in range(120)) + "old@example.org\n"
    night.command("suppressions", "import", "other", "-", input=file)

    done = night.command("suppressions", "import", "acme", "-", input=file + "a@b@c\n", code=1)

    assert "Added: 120. Already suppressed: 1. Skipped: 1.\nline 123:" in done.out
    assert "100 of 122. For the next page, add --after user097@" in night.command("suppressions", "list", "acme").err
    assert listed(night, "--after", "user117@example.org") == ["user118@example.org", "user119@example.org"]
    assert listed(night, "@Example.com") == ["asked@example.com"]

    remove = ["suppressions", "remove", "acme", "--cause", "IMPORTED", "--since", "1h"]
    assert "120  imported" in night.command(*remove, "--dry-run").out
    assert "add --yes and --reason" in night.command(*remove, code=1).err
    assert "is empty" in night.command("suppressions", "remove", "acme", "--cause", " ", "-y", code=1).err
    night.command("suppressions", "remove", "acme", "-y", "--reason", "all", code=2)
    assert "Removed: 120." in night.command(*remove, "--yes", "--reason", "wrong file").out
    assert (listed(night), night.count("suppressions")) == (["asked@example.com", "old@example.org"], 123)
    [entry] = night.sql("SELECT reason, detail FROM audit WHERE action = 'suppression.remove'")
    assert (entry["reason"], entry["detail"]["count"]) == ("wrong file", 120)


def test_nothing_is_lifted_if_more_matches_than_was_shown(night):
    night.command("suppressions", "add", "acme", "a@example.org", "b@example.org")
    selection = Selection("acme", cause="operator")
    seen = night.database.run(suppression_list.page, selection, "", 1).seen
    with pytest.raises(WrongState, match="2 suppressions match now"):
        night.database.run(suppression_list.lift, "ada", selection, Seen(seen.seen_at, 1), "why")
    assert night.count("suppressions") == 2


def test_the_console_imports_pages_and_lifts_only_what_was_seen_and_shows_stats(night, page):
    url = night.start_server("admin").url
    page.request.post(f"{url}/sign-in", form={"key": night.operator()})
    page.goto(f"{url}/suppressions")
    rows = "".join(f"user{n:02}@example.org,<b>gone</b>\n" for n in range(60))
    file = {"name": "bounces.csv", "mimeType": "text/csv", "buffer": f"email,reason\n{rows}a@b@c,\n".encode()}
    page.get_by_label("A CSV file").set_input_files(file)
    page.get_by_role("button", name="Suppress").dblclick()
    expect(page.get_by_role("status")).to_contain_text("Suppressed: the 60 in your list. Skipped: 1 line.")
    page.get_by_role("link", name="Next page").click()
    expect(page.get_by_role("cell", name="imported: <b>gone</b>")).to_have_count(10)

    page.get_by_role("link", name="user59@example.org").click()
    page.get_by_label("Why you lift it").fill("a real customer")
    night.command("suppressions", "remove", "acme", "user59@example.org")
    night.command("suppressions", "add", "acme", "user59@example.org", "--reason", "complained since")
    page.get_by_role("button", name="Lift 1 suppression").click()
    expect(page.get_by_role("status")).to_contain_text("suppressed since you looked")
    expect(page.get_by_role("cell", name="complained since")).to_be_visible()

    page.goto(f"{url}/suppressions?account=acme&cause=gone&since=1h")
    page.get_by_label("Why you lift it").fill("wrong file")
    night.command("suppressions", "add", "acme", "new@example.org", "--reason", "gone too")
    page.get_by_role("button", name="Lift 59 suppressions").dblclick()
    expect(page.get_by_role("status")).to_contain_text("the 59 suppressions that you were shown")
    assert listed(night) == ["new@example.org", "user59@example.org"]
    assert night.sql("SELECT detail->'count' AS n FROM audit WHERE detail ? 'count' ORDER BY id") == [
        {"n": 60},
        {"n": 59},
    ]

    page.goto(f"{url}/suppressions?address=not an address")
    expect(page.get_by_role("alert")).to_contain_text("address:")
    assert page.request.post(f"{url}/suppressions/import", multipart={"account": "acme", "file": file}).status == 403

    night.mail("sent", 3), night.failed()
    page.goto(f"{url}/stats")
    page.get_by_label("By provider").check()
    page.get_by_role("button", name="Show").click()
    expect(page.get_by_role("row", name="acme main")).to_contain_text("3 75.0%")

    viewer = night.operator("bob", "viewer")
    assert night.get("/v1/stats?by=provider", url=url, bearer=viewer).json()["rows"][0]["sent"] == 3
    assert night.get("/v1/stats?acount=acme", url=url, bearer=viewer).status_code == 422
    assert night.get("/v1/stats", url=url).status_code == 401
    page.request.post(f"{url}/sign-in", form={"key": viewer})
    page.goto(f"{url}/suppressions?address=new@example.org")
    expect(page.get_by_role("button", name="Lift")).to_have_count(0)
    form = {"csrf": page.locator("[name=csrf]").first.input_value(), "account": "acme", "reason": "why"}
    seen = {"seen_at": "2100-01-01T00:00:00Z", "count": "9"}
    assert page.request.post(f"{url}/suppressions/lift", form=form | seen).status == 403
    assert page.request.post(f"{url}/suppressions/import", multipart=form | {"file": file}).status == 403


def test_the_console_adds_shows_exports_and_lifts_by_stream(night, console):
    night.command("streams", "create", "acme", "digest")
    night.command("suppressions", "add", "acme", "ada@example.org")
    night.database.run(suppressions.erase, "ada@example.org")
    console.goto(f"{console.base}/suppressions")
    console.get_by_label("Or one address").fill("bob@example.org")
    console.get_by_label("Mail to stop").select_option("digest")
    console.get_by_role("button", name="Suppress").click()
    expect(console.get_by_role("row", name="bob@example.org")).to_contain_text("digest")
    console.get_by_role("link", name="Erased address").click()
    console.get_by_label("Why you lift it").fill("asked")
    console.get_by_role("button", name="Lift 1 suppression").click()
    expect(console.get_by_role("status")).to_contain_text("Lifted")
    lines = console.request.get(f"{console.base}/suppressions.csv?account=acme").text().splitlines()
    assert [line.split(",")[:2] for line in lines] == [["address", "stream"], ["bob@example.org", "digest"]]
