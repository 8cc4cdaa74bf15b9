"""An admin sets up an account in the console, in a real browser."""

import pytest

from outboxd.errors import Unauthorized

pytestmark = [pytest.mark.needs("chromium"), pytest.mark.usefixtures("dns")]


@pytest.fixture
def console(open_console):
    return open_console("/accounts", "admin")


def submit(section, button, **fields):
    for name, value in fields.items():
        section.locator(f"[name={name}]").fill(value)
    with section.page.expect_navigation():
        section.get_by_role("button", name=button).first.press("Enter")


def test_an_admin_makes_an_account_and_a_key_and_revokes_it(night, console):
    main, settings, keys = (console.locator(part) for part in ("main", "#settings", "#keys"))
    submit(main, "Create account", name=" café ", sender="Shop <mail@shop.example>")
    submit(settings, "Save settings", daily_quota="500", allowed_senders="shop.example\n\nnot a domain")
    assert "allowed_senders" in console.get_by_role("alert").inner_text()
    submit(settings, "Save settings", allowed_senders="shop.example\n\n b@other.example \n")

    submit(keys, "Create key", name="web", expires="90d")
    secret = console.locator("#secret").inner_text()
    console.reload()  # It posts the form again.
    assert console.locator("#secret").inner_text() == secret
    caller = night.principal(secret)
    assert (caller.account, caller.daily_quota, caller.send_only) == ("café", 500, True)
    assert caller.allowed_senders == ["shop.example", "b@other.example"]
    assert caller.expires_at
    assert night.count("audit WHERE starts_with(action, 'key.')") == 1

    console.get_by_text("I have saved it").press("Enter")
    submit(keys, "Create key", name="web")
    assert "exists" in console.get_by_role("alert").inner_text()
    keys.get_by_label("Revoke web").click()
    submit(keys, "Yes, revoke it")
    with pytest.raises(Unauthorized):
        night.principal(secret)


def test_an_admin_adds_an_endpoint_and_replays_its_webhooks(night, console):
    main, hooks = console.locator("main"), console.locator("#webhooks")
    console.get_by_role("link", name="acme").click()
    submit(hooks, "Add endpoint", name="crm", url="http://localhost:9/hooks")
    assert "not public" in console.get_by_role("alert").inner_text()
    submit(hooks, "Add endpoint", url="https://hooks.test/mail")
    secret = console.locator("#secret").inner_text()
    night.failed(3)
    night.sql("UPDATE webhook_events SET state = 'failed', due_at = NULL, attempts = 9, last_reply = 'HTTP 500'")

    console.get_by_text("I have saved it").press("Enter")
    submit(console.locator("tbody"), "Replay")
    assert console.get_by_role("status").inner_text() == "Due again: 1 webhook."
    submit(main, "Replay all failed", reason="The receiver is fixed")
    assert night.count("webhook_events WHERE state = 'pending'") == 3

    console.get_by_label("Enabled").uncheck()
    submit(main, "Save settings", url="https://new.test/mail")
    console.get_by_label("Rotate the signing secret").click()
    submit(main, "Yes, rotate it")
    console.reload()
    new_secret = console.locator("#secret").inner_text()
    assert night.sql("SELECT url, state, secret, old_secret FROM webhook_endpoints") == [
        {"url": "https://new.test/mail", "state": "disabled", "secret": new_secret, "old_secret": secret}
    ]

    console.get_by_text("I have saved it").press("Enter")
    console.get_by_label("Remove this endpoint").click()
    submit(main, "Yes, remove it")
    assert night.count("webhook_endpoints WHERE state = 'removed'") == 1
