"""Clients that are given a function for their access token."""

import pytest

from tests.client.callers import AsyncCaller, SyncCaller
from tests.client.scripted import ACCEPTED, UNAVAILABLE


def bearers(server):
    return [request.headers["Authorization"] for request in server.requests]


@pytest.mark.parametrize(("kind", "is_async"), [(SyncCaller, False), (AsyncCaller, False), (AsyncCaller, True)])
def test_each_attempt_asks_for_a_token_and_a_failure_to_get_one_is_retried(server, drafts, kind, is_async):
    tokens = iter([None, "first\n", "second"])

    def token():
        return next(tokens) or 1 / 0

    async def async_token():
        return token()

    server.script = [UNAVAILABLE, ACCEPTED]
    caller = kind(server.url, drafts)
    caller.credential = async_token if is_async else token
    assert caller.send().state == "confirmed"
    assert bearers(server) == ["Bearer first", "Bearer second"]


@pytest.mark.needs("node")
def test_node_asks_for_a_token_at_each_attempt(server, node):
    server.script = [UNAVAILABLE, ACCEPTED]
    send = """async (url) => {
        const tokens = ["first", "second"], apiKey = async () => tokens.shift();
        const options = { url, apiKey, drafts: new outboxd.MemoryDrafts(), budget: { backoffBaseMs: 1 } };
        return (await new outboxd.Client(options).send({ text: "Hello" })).state;
    }"""
    assert node.evaluate(send, server.url) == "confirmed"
    assert bearers(server) == ["Bearer first", "Bearer second"]
