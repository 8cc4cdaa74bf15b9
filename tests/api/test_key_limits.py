"""Keys that may only send, and keys that expire."""

import re
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest import mock

import pytest

from outboxd.auth import principal
from outboxd.errors import Unauthorized
from outboxd.services import keys
from outboxd.services.keys import KeyDefinition
from outboxd_api.public.auth_cache import AuthCache
from tests.jobs.steps import prune
from tests.support.site import new_key

SENDING = {"post /v1/messages", "post /v1/messages/batch", "get /v1/receipts/{key}", "post /v1/tokens"}


def in_an_hour():
    return datetime.now(UTC) + timedelta(hours=1)


def test_a_sending_key_is_refused_by_every_other_route_and_its_tokens_expire_with_it(site):
    key_id, key = site.add_key(send_only=True, expires_at=(expires_at := in_an_hour()))
    paths, open_to_it = site.get("/openapi.json").json()["paths"], set()
    for path, method in ((path, method) for path, item in paths.items() for method in item):
        url = re.sub(r"{\w+}", new_key(), path)
        statuses = [site.request(method, url, bearer=bearer).status_code for bearer in ("unknown", key)]
        if statuses[0] == 401 and statuses[1] not in (401, 403):
            open_to_it.add(f"{method} {path}")
    assert open_to_it == SENDING

    token = site.request("POST", "/v1/tokens", json={"user": "ada", "expires_in": 86_400}, bearer=key).json()
    assert datetime.fromisoformat(token["expires_at"]) == expires_at
    credentials = (key, token["token"])
    assert [site.post({"text": "Hello"}, bearer=one).status_code for one in credentials] == [201, 201]
    site.sql("UPDATE credentials SET expires_at = now() WHERE id = %s", key_id)  # Both are still in the API's cache.
    assert [site.post({"text": "Hello"}, bearer=one).status_code for one in credentials] == [401, 401]


async def test_the_cache_behind_http_and_smtp_refuses_a_key_once_it_expires(outbox, monkeypatch):
    _, key = outbox.add_key(expires_at=in_an_hour())
    cache = AuthCache(SimpleNamespace(find=mock.AsyncMock(return_value=outbox.principal(key))))
    request = SimpleNamespace(scope={"headers": [(b"authorization", f"Bearer {key}".encode())], "log": {}})
    assert await cache.principal(request) == await cache.of_secret(key)

    monkeypatch.setattr(principal, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 3601))
    for check in (cache.principal(request), cache.of_secret(key)):
        with pytest.raises(Unauthorized):
            await check


def test_pruning_removes_an_expired_keys_tokens_and_keeps_the_key(outbox):
    key = outbox.database.run(keys.put, "test", "acme", "web", KeyDefinition()).value
    for user in ("ada", "bob"):
        outbox.database.run(keys.mint_token, outbox.principal(key.key).secret_hash, user, None, 900)
    old = "id = %s OR scope_id = (SELECT id FROM scopes WHERE user_name = 'ada')"
    outbox.sql(f"UPDATE credentials SET expires_at = '2020-01-01Z' WHERE {old}", key.id)

    assert prune(outbox) == {"tokens": 1}
    assert outbox.database.run(keys.get, "acme", "web").id == key.id
