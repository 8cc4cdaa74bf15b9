"""A viewer who is limited to some accounts learns nothing of any other, from any route."""

import re

import pytest

from outboxd.delivery.breaker import BreakerKey
from outboxd.runtime.ids import new_id
from outboxd.store.queue import providers, workers
from outboxd.store.queue.workers import Heartbeat, ProviderHealth
from outboxd_api.admin.app import ROUTERS

ROUTES = [route for router in ROUTERS for route in router.routes]
QUERIES = """
    account={account} stream={name} provider={name} waits_for={name} recipient={name}@example.org cause={name} run=1
    ids={reference} find={reference} find={name} address={name}@example.org by=account,stream,provider
"""

pytestmark = pytest.mark.usefixtures("dns")


@pytest.fixture
def tenants(night, as_admin):
    """The values for paths and queries that name things of acme and of globex, whose every name is globex."""
    _, key = night.add_account("globex", route=["globex"])
    night.database.run(providers.register, ["globex"])
    values = {}
    for account, bearer in (("acme", night.key), ("globex", key)):
        night.add_stream(account, account)
        as_admin.put(f"/v1/accounts/{account}/keys/{account}").raise_for_status()
        as_admin.put(f"/v1/accounts/{account}/oauth-clients/{account}").raise_for_status()
        hook = as_admin.put(f"/v1/accounts/{account}/webhooks/{account}", json={"url": f"https://{account}.test/"})
        night.update_account(account, route=[])
        [message_id] = night.failed(1, f"550 {account}", bearer=bearer, to=f"{account}@example.org", stream=account)
        night.command("suppressions", "add", account, f"{account}@example.org")
        values[account] = dict.fromkeys(("account", "name", "client_id"), account)
        values[account] |= {"reference": message_id, "endpoint_id": hook.json()["id"]}
    night.update_account("globex", route=["globex"])
    night.act(state=["failed"], reason="For globex too")
    night.heartbeat()
    night.open_breaker(BreakerKey("main"), "421 while sending to globex@example.org")
    night.context.set_paused("account", "globex", True, "globex has not paid")
    return values


@pytest.fixture
def viewer(night, tenants, admin):
    """Signed in to both the console and the admin API."""
    key = night.json("operators", "create", "vera", "--role", "viewer", "--account", "acme")["key"]
    admin.headers["Authorization"] = f"Bearer {key}"
    admin.post("/sign-in", data={"key": key})
    return admin


def fill(template, values):
    return re.sub(r"{(\w+)}", lambda name: str(values.get(name[1], 1)), template)


def is_open(route):
    return hasattr(route.endpoint, "serves_limited_viewers")


def test_a_route_refuses_a_limited_viewer_unless_it_is_marked(viewer, tenants):
    csrf = re.search(r'name="csrf" value="(\w+)"', viewer.get("/accounts").text)[1]
    answered = {
        route.path
        for route in ROUTES
        for method in route.methods
        if not is_open(route)
        and viewer.request(method, fill(route.path_format, tenants["acme"]), data={"csrf": csrf}).status_code != 403
    }

    # Signing in needs no session, and the other only redirects.
    assert {path for path in answered if not path.startswith("/sign-in")} == {"/messages/{reference}/content"}
    assert [route.path for route in ROUTES if is_open(route) and route.methods != {"GET"}] == ["/sign-out"]


def test_no_open_route_shows_another_account_or_tells_it_from_none(viewer, tenants):
    own, other = tenants["acme"], tenants["globex"]
    missing = dict.fromkeys(other, "nobody") | {"reference": new_id(), "endpoint_id": 99}

    def answer(template, values):
        response = viewer.get(fill(template, values), follow_redirects=True)
        text = response.text.replace(values["reference"], "").replace(values["name"], "")
        return response.status_code, re.sub(r"[0-9a-f-]{32,}|(\d+\w* ?)+(ago)?|just now", "", text)

    for path in [route.path_format for route in ROUTES if is_open(route) and "GET" in route.methods]:
        shown = viewer.get(fill(path, own), follow_redirects=True)
        assert shown.status_code == (422 if path.endswith(".csv") else 200), path
        assert not re.search(f"globex|{other['reference']}", shown.text), path
        for template in [path] if "{" in path else [f"{path}?{query}" for query in QUERIES.split()]:
            if "{" in template:
                assert answer(template, other) == answer(template, missing), template
            else:
                assert "globex" not in viewer.get(template).text, template
        if path.count("{") > 1:  # Another account's thing, under one's own account.
            mixed = path.replace("{account}", "acme")
            assert answer(mixed, other) == answer(mixed, missing), mixed


def test_counts_and_shared_ids_cover_only_the_viewers_accounts(night, viewer, tenants):
    night.sql("UPDATE attempts SET provider_message_id = 'shared'")

    assert viewer.get("/v1/messages?limit=1").json()["total"] == 1
    assert viewer.get("/v1/stats").json()["total"]["accepted"] == 1
    explained = viewer.get("/v1/messages/shared").json()
    assert explained["id"] == tenants["acme"]["reference"]
    assert "Provider main is backing off" in explained["why"]


def test_mail_of_a_deleted_stream_is_explained_as_it_is_to_an_operator(night, viewer):
    night.add_stream("news", route=["bulk"])
    [message_id] = night.accept(stream="news")
    night.command("streams", "delete", "acme", "news")
    views = {"bulk": ProviderHealth(None, None, 10, None, dedicated=True)}
    night.database.run(providers.register, ["bulk"])
    night.database.run(workers.register, Heartbeat(new_id(), "box:2", "1", False, 0, views))

    assert "waits its turn" in viewer.get(f"/v1/messages/{message_id}").json()["why"]


def test_only_a_viewer_can_be_limited_and_only_to_accounts_that_exist(night):
    for role, account, cause in (("admin", "acme", "only a viewer"), ("viewer", "acne", "No account is named")):
        assert cause in night.command("operators", "create", "vera", "--role", role, "--account", account, code=1).err
