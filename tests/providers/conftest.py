from contextlib import AsyncExitStack

import pytest
import uvloop
from pydantic import TypeAdapter

from outboxd.config.providers import ProviderSettings
from outboxd_worker.providers.registry import open_provider
from tests.support.relay import Relay
from tests.support.resend import Resend


def pytest_asyncio_loop_factories():
    """The worker runs on uvloop, whose transports buffer and abort in their own way."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def connect():
    """Opens a link from a `[providers.X]` table."""
    async with AsyncExitStack() as stack:

        def connect(table):
            provider = open_provider(TypeAdapter(ProviderSettings).validate_python(table))
            stack.push_async_callback(provider.close)
            link = provider.connection()
            stack.push_async_callback(link.close)
            return link

        yield connect


@pytest.fixture(params=["pipelined", "lock-step"])
def relay(request):
    with Relay(pipelining=request.param == "pipelined") as relay:
        relay.commands = []
        yield relay


@pytest.fixture
def resend():
    with Resend() as resend:
        yield resend
