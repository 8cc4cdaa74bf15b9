"""Mail through a real Exim, which by default queues all but the first ten mails of a connection."""

import pytest

from tests.support.exim import Exim
from tests.support.waiting import wait_until


@pytest.mark.needs("exim4", "root")
@pytest.mark.parametrize(("settings", "queued"), [({}, 0), ({"renew_after_mails": 15}, 5)])
def test_no_mail_waits_for_exims_queue_run_unless_the_settings_ask_for_long_connections(site, settings, queued):
    with Exim() as exim:
        site.send_many(25)
        site.start_worker("--no-jobs", providers={"main": exim.settings(connections=1, **settings)}, wait=False)
        site.wait_until_drained()

        wait_until(lambda: exim.count("Completed") + exim.count("no immediate delivery") == 25)
        assert exim.count("no immediate delivery") == queued
