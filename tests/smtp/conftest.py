import pytest

from tests.smtp.site import SmtpSite
from tests.support.relay import Relay
from tests.support.services import new_database
from tests.support.site import Site


@pytest.fixture(scope="module")
def shared_smtp(postgres_url, migrated_template, tmp_path_factory):
    with (
        new_database(postgres_url, migrated_template) as url,
        Relay() as relay,
        Site(url, tmp_path_factory.mktemp("smtp"), providers={"main": relay.settings()}) as site,
    ):
        site.update_account(allowed_senders=["example.com"])
        site.start_worker("--no-jobs", wait=False)
        yield SmtpSite(site, relay)


@pytest.fixture
def smtp(shared_smtp):
    yield shared_smtp
    assert [event for event in shared_smtp.server.events() if event["level"] == "error"] == []
