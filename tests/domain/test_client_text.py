import pytest

from outboxd.delivery import transitions
from outboxd.delivery.client_text import reply_for_client
from outboxd.delivery.model import State
from outboxd.delivery.results import CauseCode
from outboxd.delivery.webhook_events import webhooks_for
from tests.domain.deliveries import POLICY, at, new_delivery


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        ("250 2.0.0 Ok: queued as 4Xy at 09:30:15", None),
        ("550 5.1.1 <a.b@example.org>: User unknown. See https://help.example.net/5.1.1", None),
        ("550 5.7.1 example.org takes no mail", None),
        ("250 2.0.0 OK [Hostname=MX1.corp.internal]", "250 2.0.0 OK [Hostname=[host]]"),
        ("554 5.7.1 <app-3.corp[10.0.0.5]>: Client host rejected", "554 5.7.1 <[host][[host]]>: Client host rejected"),
        ("450 4.7.1 Too much mail from fd00::5", "450 4.7.1 Too much mail from [host]"),
        ("421 4.3.2 mailhub closing", "the provider was unavailable"),
        (
            'After the final dot: The relay answered out of turn: "220 mailhub"',
            "After the final dot: the provider was unavailable",
        ),
    ],
)
def test_a_client_reads_a_reply_without_its_hosts(reply, shown):
    assert reply_for_client(reply, {"example.org"}) == (shown or reply)


def test_a_webhook_does_not_carry_a_cause_about_the_connection():
    parked, held = new_delivery(give_up_at=at(0)), new_delivery()
    parked.move_to(State.RETRYING, CauseCode.UNAVAILABLE, "535 mailhub does not know ops")
    transitions.apply_deadlines(parked, {}, POLICY, at(1))
    held.move_to(State.HELD, CauseCode.PROVIDER, 'outcome unknown: The relay answered out of turn: * mailhub"')

    assert [hook.data.cause for delivery in (parked, held) for hook in webhooks_for(delivery, None)] == [
        "gave up: the provider was unavailable",
        "outcome unknown: the provider was unavailable",
    ]
