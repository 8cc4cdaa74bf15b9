"""The key helpers of both clients, against the server's."""

import uuid

import pytest

from outboxd.intake import idempotency
from outboxd_client import key_from_name
from tests.client.node import NodeError

NAMES = [
    *("order-1042", "welcome/123", "order:1042", "Grüße 👋", "e\u0301", "\u00e9", "١٢٣" * 6, "nul\x00"),
    *("x" * length for length in (15, 16, 128, 129)),
    *(form.format("order-1042.re_ce~ipt") for form in ("{}", "{}\n", " {}", '"{}"')),
]


def test_python_agrees_with_the_server():
    keys = [key_from_name(name) for name in NAMES]
    assert keys == [idempotency.key_from_name(name) for name in NAMES]
    assert keys == [idempotency.parse_key(key) for key in keys] == [key_from_name(key) for key in keys]
    assert len(set(keys)) == len(NAMES)
    assert (key_from_name(1042), key_from_name(uuid.UUID(int=7))) == (key_from_name("1042"), str(uuid.UUID(int=7)))


@pytest.mark.needs("node")
def test_javascript_agrees_with_the_server(node):
    keys = node.evaluate("(names) => [...names, 1042, 1042n].map(outboxd.keyFromName)", NAMES)
    assert keys == [idempotency.key_from_name(name) for name in [*NAMES, "1042", "1042"]]


@pytest.mark.needs("node")
@pytest.mark.parametrize("missing", [None, "", " ", 1.5, ["order", 1], "\ud800"], ids=ascii)
def test_a_missing_or_broken_name_is_refused(node, missing):
    with pytest.raises(ValueError, match=r"not blank|surrogates"):
        key_from_name(missing)
    with pytest.raises(NodeError, match="not blank"):
        node.evaluate("outboxd.keyFromName", missing)
