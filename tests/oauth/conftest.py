import pytest

from tests.support.issuer import Issuer


@pytest.fixture(scope="session")
def running_issuer(tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("issuer")) as running:
        yield running


@pytest.fixture
def issuer(running_issuer):
    running_issuer.reset()
    return running_issuer
