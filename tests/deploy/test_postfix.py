"""Mail through a real Postfix, over STARTTLS. The drill has a pass with faults."""

import pytest

from tests.support import postfix


@pytest.mark.needs("postconf", "root")
def test_postfix_takes_each_mail_once_and_its_refusal_is_shown(site):
    with postfix.Postfix(unknown_users="gone.") as server:
        site.start_worker(providers={"main": server.settings()}, wait=False)
        receipts = site.send_many(200)
        mixed = site.send(to=["ada@example.org", "gone.away@example.org"])
        site.wait_until_drained()

        expected = [(f"user{n}@example.org", receipt) for n, receipt in enumerate(receipts)] + [
            ("ada@example.org", mixed)
        ]
        assert sorted(delivery[1:] for delivery in server.deliveries()) == sorted(
            (address, f"{receipt['notification_id']}@example.com") for address, receipt in expected
        )
        assert server.refused() == {"gone.away@example.org"}
    assert [one["state"] for one in site.message(mixed)["recipients"]] == ["sent", "failed"]
