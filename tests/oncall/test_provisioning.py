"""Accounts, keys and webhook endpoints over the admin API."""

from concurrent.futures import ThreadPoolExecutor

import pytest

SHOP = {"sender": "Shop <mail@shop.example>", "allowed_senders": ["shop.example"], "daily_quota": 100}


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
