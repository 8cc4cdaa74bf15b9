"""Accounts, keys and webhook endpoints over the admin API."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from outboxd.auth import signatures
from outboxd.auth.secrets import new_secret
from outboxd.errors import Unauthorized
from tests.jobs.steps import subscribe

SHOP = {"sender": "Shop <mail@shop.example>", "allowed_senders": ["shop.example"], "daily_quota": 100}
KEY, HOOK = "/v1/accounts/acme/keys/web", "/v1/accounts/acme/webhooks/crm"
URL = "https://hooks.test/mail?token=private"

pytestmark = pytest.mark.usefixtures("dns")


def audited(night):
    """The admin's actions, oldest first."""
    return [row["action"] for row in night.sql("SELECT action FROM audit WHERE actor = 'admin:root' ORDER BY id")]


def at_once(request, times=6):
    with ThreadPoolExecutor(times) as pool:
        answers = sorted(pool.map(lambda _: request(), range(times)), key=lambda answer: -answer.status_code)
    assert [answer.status_code for answer in answers] == [201] + [200] * (times - 1), answers[0].text
    return [answer.json() for answer in answers]


def test_put_makes_one_account_and_then_replaces_its_settings(night, as_admin):
    first, *repeats = at_once(lambda: as_admin.put("/v1/accounts/shop", json=SHOP))

    assert SHOP.items() <= first.items()
    assert all(one == first for one in [*repeats, as_admin.get("/v1/accounts/shop").json()])
    assert first in as_admin.get("/v1/accounts").json()
    assert audited(night) == ["account.create"]

    replaced = as_admin.put("/v1/accounts/shop", json={"sender": SHOP["sender"]}).json()
    assert replaced == first | {"allowed_senders": [], "daily_quota": None}
    assert audited(night) == ["account.create", "account.update"]


def test_bad_input_names_its_cause(night, as_admin):
    for name, body, cause in [
        ("shop", {}, "sender"),
        ("shop", SHOP | {"sender": "nobody"}, "sender"),
        ("shop", SHOP | {"sender": "a\0@shop.example"}, "sender"),
        ("shop", SHOP | {"quota": 1}, "quota"),
        ("shop", SHOP | {"daily_quota": 2**31}, "daily_quota"),
        ("my shop", SHOP, "name"),
    ]:
        answer = as_admin.put(f"/v1/accounts/{name}", json=body)
        assert (answer.status_code, cause in answer.json()["detail"]) == (422, True), answer.text
    assert [as_admin.get(f"/v1/accounts/{name}").status_code for name in ("shop", "a%00")] == [404, 404]
    assert audited(night) == []


@pytest.mark.parametrize(("role", "pause", "put"), [("viewer", 403, 403), ("operator", 200, 403), ("admin", 200, 201)])
def test_each_role_includes_the_one_before(night, admin, role, pause, put):
    admin.headers["Authorization"] = "Bearer " + night.json("operators", "create", "grace", "--role", role)["key"]

    assert admin.get("/v1/accounts").status_code == 200
    assert admin.post("/v1/providers/main/pause", json={"reason": "why"}).status_code == pause
    assert admin.put("/v1/accounts/shop", json=SHOP).status_code == put


def test_no_role_but_admin_can_provision(night, as_admin):
    as_admin.put(HOOK, json={"url": URL})
    as_admin.headers["Authorization"] = f"Bearer {night.operator()}"

    for method, body in (("PUT", {"url": URL}), ("DELETE", None)):
        assert [as_admin.request(method, path, json=body).status_code for path in (KEY, HOOK)] == [403, 403]
    assert as_admin.get(HOOK).json()["url"] == "https://hooks.test"
    assert "private" not in as_admin.get("/v1/accounts/acme/webhooks").text + as_admin.get("/v1/audit").text


def test_put_makes_one_key_and_shows_its_secret_once(night, as_admin):
    wanted = {"client": "shop", "send_only": True, "expires_at": "2100-01-31T00:00:00Z"}
    first, *repeats = at_once(lambda: as_admin.put(KEY, json=wanted))

    assert wanted.items() <= first.items()
    assert night.principal(first["key"]).credential_id == first["id"]
    assert all(one == first | {"key": None} for one in repeats)
    assert as_admin.get(KEY).json() | {"key": first["key"]} == first
    assert as_admin.put(KEY, json=wanted | {"send_only": False}).status_code == 409
    assert as_admin.put(KEY, json=wanted | {"expires_at": None}).json() == first | {"key": None, "expires_at": None}

    assert [as_admin.delete(KEY).status_code for _ in range(2)] == [204, 204]
    assert as_admin.get(KEY).status_code == 404
    with pytest.raises(Unauthorized):
        night.principal(first["key"])
    assert night.principal(as_admin.put(KEY).json()["key"])
    assert audited(night) == ["key.create", "key.update", "key.revoke", "key.create"]


def test_a_caller_that_brings_the_secret_loses_nothing_with_a_reply(night, as_admin):
    wanted = {"key": new_secret("obx")}
    assert {one["key"] for one in at_once(lambda: as_admin.put(KEY, json=wanted))} == {wanted["key"]}
    assert night.principal(wanted["key"]).account == "acme"
    assert night.count("audit WHERE CAST(detail AS text) LIKE '%%obx_%%'") == 0

    assert as_admin.put(KEY, json={"key": new_secret("obx")}).status_code == 409
    assert as_admin.put(f"{KEY}2", json=wanted).status_code == 409
    as_admin.delete(KEY)
    assert as_admin.put(KEY, json=wanted).status_code == 409  # A late retry does not bring it back.


def test_an_expired_key_still_matches_its_put_and_cannot_be_renewed(night, as_admin):
    as_admin.put(KEY)
    night.sql("UPDATE credentials SET expires_at = '2020-01-01Z' WHERE name = 'web'")

    assert as_admin.put(KEY, json={"expires_at": "2020-01-01T01:00:00+01:00"}).status_code == 200
    assert as_admin.put(KEY).status_code == 409


def test_the_command_line_makes_limited_keys_that_the_api_finds_by_id(night, as_admin):
    made = night.json("keys", "create", "acme", "--send-only", "--expires", "90d")
    key = as_admin.get(path := f"/v1/accounts/acme/keys/{made['id']}").json()

    assert key["send_only"]
    assert abs(datetime.fromisoformat(key["expires_at"]) - datetime.now(UTC) - timedelta(90)) < timedelta(hours=1)
    assert "in the past" in night.command("keys", "create", "acme", "--expires", "2020-01-01", code=1).err
    as_admin.put("/v1/accounts/shop", json=SHOP)
    as_admin.delete(path.replace("acme", "shop"))
    assert night.principal(made["key"])


def test_put_makes_one_endpoint_and_then_changes_it(night, as_admin):
    wanted = {"url": URL, "types": ["failed", "bounced"], "enabled": True}
    first, *repeats = at_once(lambda: as_admin.put(HOOK, json=wanted))

    assert wanted.items() <= first.items()
    assert all(one == first for one in repeats)
    assert as_admin.get(HOOK).json() == {name: value for name, value in first.items() if name != "secret"}
    assert audited(night) == ["webhook.add"]

    changed = {"url": "https://new.test/", "types": ["sent"], "enabled": False, "secret": signatures.new_secret()}
    for _ in range(2):
        assert (changed | {"id": first["id"]}).items() <= as_admin.put(HOOK, json=changed).json().items()
    assert night.count("webhook_endpoints WHERE old_secret = %s", first["secret"]) == 1
    assert [as_admin.delete(HOOK).status_code for _ in range(2)] == [204, 204]
    assert as_admin.get(HOOK).status_code == 404
    assert audited(night)[1:] == ["webhook.update", "webhook.disable", "webhook.rotate", "webhook.remove"]
    assert as_admin.put(HOOK, json=wanted).status_code == 201


def test_bad_keys_and_endpoints_are_refused_with_the_cause(night, as_admin, dns):
    dns["inside.test"] = ["127.0.0.1"]
    hosts = ["inside.test", "localhost", "127.0.0.1", "[::1]", "[::ffff:127.0.0.1]", "１２７.0.0.1", "127。0。0。1"]
    for path, body, cause in [
        (KEY, {"key": "obx_password"}, "key: must be"),
        (KEY, {"expires_at": "2020-01-01T00:00:00Z"}, "in the past"),
        (KEY, {"expires_at": "2100-01-01T00:00:00"}, "timezone"),
        (KEY, {"expires_at": "9999-12-31T23:00:00-05:00"}, "too far"),
        (HOOK, {"url": "ftp://hooks.test"}, "url: must be"),
        (HOOK, {"url": "http://a..test/"}, "no valid host"),
        (HOOK, {"url": URL, "types": ["opened"]}, "choose among"),
        (HOOK, {"url": URL, "secret": "password"}, "whsec_"),
        (HOOK.replace("crm", "7"), {"url": URL}, "not be a number"),
        *((HOOK, {"url": f"http://{host}:9/"}, "not public") for host in hosts),
        *((HOOK, {"url": f"http://{host}:9/"}, "usual form") for host in ("2130706433", "0x7f.1", "0177.0.0.1.")),
    ]:
        answer = as_admin.put(path, json=body)
        assert (answer.status_code, cause in answer.json().get("detail", "")) == (422, True), (body, answer.text)
    assert audited(night) == []


def test_an_endpoint_of_the_command_line_is_guarded_once_its_url_changes(night, as_admin):
    path, url = f"/v1/accounts/acme/webhooks/{subscribe(night).id}", "http://127.0.0.1:9/unused"

    assert as_admin.put(path, json={"url": url, "types": ["email.sent"]}).json()["public_only"] is False
    assert as_admin.put(path, json={"url": f"{url}/other"}).status_code == 422
    assert as_admin.put(path, json={"url": URL}).json()["public_only"] is True


def test_deliveries_are_listed_and_replayed_for_one_endpoint(night, as_admin):
    for path in (HOOK, f"{HOOK}2"):
        as_admin.put(path, json={"url": URL})
    message_ids = night.failed(3)
    night.sql("UPDATE webhook_events SET state = 'failed', due_at = NULL")

    page = as_admin.get(f"{HOOK}/deliveries?state=failed&limit=2").json()
    rest = as_admin.get(f"{HOOK}/deliveries?cursor={page['next_cursor']}").json()
    assert sorted(one["message_id"] for one in page["deliveries"] + rest["deliveries"]) == sorted(message_ids)
    assert rest["next_cursor"] is None

    bodies = [{"ids": []}, {"ids": [rest["deliveries"][0]["id"]]}, {"reason": "Fixed"}, {}]
    assert [as_admin.post(f"{HOOK}/replay", json=body).json()["replayed"] for body in bodies] == [0, 1, 2, 0]
    assert night.count("webhook_events WHERE state = 'failed'") == 3
