import pytest

from tests.support.relay import Relay


@pytest.fixture
def backup():
    with Relay() as server:
        yield server
