import pytest

from tests.jobs.receiver import Receiver


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server
