import pytest

from tests.smtp.site import SmtpSite
from tests.support.relay import Relay


@pytest.fixture(scope="module")
def shared_smtp(open_site):
    with Relay() as relay:
        site = open_site(providers={"main": relay.settings()})
        site.update_account(allowed_senders=["example.com"])
        site.start_worker("--no-jobs", wait=False)
        yield SmtpSite(site, relay)


@pytest.fixture
def smtp(shared_smtp):
    yield shared_smtp
    assert [event for event in shared_smtp.server.events() if event["level"] == "error"] == []
