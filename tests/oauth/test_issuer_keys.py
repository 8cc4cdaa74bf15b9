"""The cache of an issuer's keys and of its tokens, through rotations and outages."""

import asyncio
import contextlib
import time

import pytest

from outboxd.config.issuers import OAuthSettings
from outboxd.errors import InvalidToken, Unavailable
from outboxd.net import issuer as issuer_module
from outboxd.services import oauth_clients
from outboxd.services.authenticate import authenticate
from outboxd.services.oauth_clients import OAuthClientDefinition
from outboxd.store.db import AsyncDatabase
from outboxd_api.public import access_tokens
from tests.support.waiting import eventually

pytestmark = pytest.mark.needs("node", "npm")
GAP_SECONDS = 0.1


@pytest.fixture
def checking(outbox, issuer, monkeypatch):
    """Gives a function that returns None for a good token, and otherwise the class of its error."""
    monkeypatch.setattr(issuer_module, "FETCH_GAP_SECONDS", GAP_SECONDS)
    outbox.database.run(oauth_clients.put, "test", "acme", "shop", OAuthClientDefinition())

    @contextlib.asynccontextmanager
    async def running(**settings):
        async def check(token):
            try:
                await check.tokens.secret_hash(f"Bearer {token}")
            except (InvalidToken, Unavailable) as error:
                return type(error)

        database = AsyncDatabase(outbox.database_url)
        check.tokens = access_tokens.AccessTokens(OAuthSettings(**issuer.settings(**settings)), database)
        loops = [check.tokens.issuer.refresh_forever(), check.tokens.lookups.look_up_forever()]
        tasks = [asyncio.create_task(loop) for loop in loops]
        try:
            yield check
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await database.close()

    return running


async def test_a_new_key_is_fetched_when_a_token_names_it(checking, issuer):
    async with checking(refresh_seconds=3600) as check:
        assert await check(old := issuer.client_token()) is None
        issuer.configure(keys=["second", "first"])
        assert await check(issuer.client_token()) is None
        assert await check(old) is None


async def test_a_withdrawn_key_stops_working_even_for_a_cached_token(checking, issuer):
    async with checking(refresh_seconds=GAP_SECONDS) as check:
        assert await check(old := issuer.client_token()) is None
        issuer.configure(keys=["second"])
        assert await eventually(lambda: check(old)) is InvalidToken


@pytest.mark.parametrize("fault", ["down", "silent"])
async def test_known_keys_outlast_an_outage_and_an_unknown_one_is_not_judged(checking, issuer, monkeypatch, fault):
    async with checking(refresh_seconds=GAP_SECONDS) as check:
        assert await check(issuer.client_token()) is None
        monkeypatch.setattr(issuer_module, "MAX_WAIT_SECONDS", 0.3)
        issuer.control(fault=fault)
        assert await check(issuer.sign(key="second")) is Unavailable
        assert await check(issuer.sign()) is None
        assert await check(issuer.sign({"kid": "first"}, key="second")) is InvalidToken


async def test_a_flood_is_bounded_in_fetches_waiting_and_memory(checking, issuer, monkeypatch):
    monkeypatch.setattr(issuer_module, "MAX_WAITING", 10)
    monkeypatch.setattr(access_tokens, "MAX_TOKENS", 3)
    good, junk = [issuer.sign(jti=str(n)) for n in range(5)], [issuer.sign({"kid": str(n)}) for n in range(15)]
    began = time.monotonic()
    async with checking(refresh_seconds=3600) as check:
        assert [await check(token) for token in good] == [None] * 5
        assert await asyncio.gather(*map(check, junk)) == [InvalidToken] * 10 + [Unavailable] * 5
        assert issuer.control()["keyFetches"] == 2
        assert [await check(token) for token in junk[:4]] == [InvalidToken] * 4
        assert time.monotonic() - began > 5 * GAP_SECONDS
        assert len(check.tokens._verified) == 3


async def test_the_issuer_may_be_set_as_people_copy_it(checking, issuer):
    for url in (f" {issuer.url}/ ", f"{issuer.url}/.well-known/openid-configuration"):
        async with checking(issuer=url) as check:
            assert await check(issuer.client_token()) is None


async def test_new_tokens_that_are_looked_up_together_each_get_their_own_principal(checking, issuer, outbox):
    subjects = ["ada", "bob", "shop", "ada", 'é "quoted"']
    headers = [f"Bearer {issuer.sign(sub=subject)}" for subject in subjects]
    async with checking() as check:
        await check.tokens.issuer.metadata()
        *hashes, stranger = await asyncio.gather(
            *map(check.tokens.secret_hash, headers), check(issuer.sign(client_id="stranger"))
        )
    principals = [outbox.database.run(authenticate, secret_hash) for secret_hash in hashes]
    assert [principal.user for principal in principals] == ["ada", "bob", "", "ada", 'é "quoted"']
    assert (len({principal.scope_id for principal in principals}), stranger) == (4, InvalidToken)
