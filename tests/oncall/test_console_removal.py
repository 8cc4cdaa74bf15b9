"""Exporting and erasing a person, and deleting an account, in a browser."""

import json

from tests.support.dump import tables_with


def test_an_admin_exports_and_erases_a_person_and_deletes_the_account(night, admin_url, open_console):
    night.accept(to=["Zoe Quill <zoe@example.org>", "carol@example.org"])
    night.accept()
    page, urls = open_console("/accounts/acme", "admin"), []
    page.on("request", lambda request: urls.append(request.url))

    page.get_by_label("Their address").fill("nobody")
    page.get_by_role("button", name="Erase…").click()
    assert "must be an address" in page.get_by_role("alert").inner_text()
    page.get_by_label("Their address").fill("ZOE@example.org")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export as JSON").click()
    assert json.loads(download.value.path().read_text())["names"] == ["Zoe Quill"]
    page.get_by_role("button", name="Erase…").click()
    page.get_by_label("Reason").fill("zoe@example.org asked")
    assert night.count("outbox") == 2
    page.get_by_role("button", name="Erase for good").click()
    page.get_by_role("link", name="Back to acme").click()
    assert tables_with(night.database_url, "zoe") == {}
    assert [url for url in urls if "zoe" in url.lower()] == []

    page.get_by_role("link", name="Delete this account").click()
    for typed in ("acne", "acme"):
        assert night.count("accounts") == 1
        page.get_by_label("Cancel the mail").check()
        page.get_by_label("Type its name").fill(typed)
        with page.expect_navigation():
            page.get_by_role("button", name="Delete for good").click()
    assert (page.url, night.count("accounts")) == (f"{admin_url}/accounts", 0)
