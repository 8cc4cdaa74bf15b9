"""What providers' events do to messages."""

import copy
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import structs

from outboxd.delivery import provider_events as rules
from outboxd.delivery.event_formats import updates
from outboxd.delivery.model import RecipientState
from outboxd.delivery.provider_events import ProviderEvent, RecipientUpdate
from outboxd.delivery.results import CauseCode, RecipientOutcome, Result
from outboxd.services import ingest_event, suppressions
from outboxd.store import event_replies
from outboxd.store.db import db_now
from outboxd.store.queue import deliveries
from outboxd.store.reports import messages
from tests.jobs.steps import finish, queued_events, replay, subscribe
from tests.support.outbox import ending

A, B = "Ada@example.org", "bob@example.org"
DEAD = "no such mailbox: Permanent NoEmail"
CODES = {"bounced": CauseCode.BOUNCED, "complained": CauseCode.COMPLAINT, DEAD: CauseCode.NO_SUCH_MAILBOX}
CODES["bounced: Transient"] = CauseCode.SOFT_BOUNCE


def event(state, address=A, cause=None, *, notification_id=None, taken_for=None):
    code = CODES.get(cause) or CODES.get(state)
    return ProviderEvent(
        notification_id, "id", [RecipientUpdate(address.lower(), RecipientState(state), code, cause)], taken_for
    )


def report(outbox, *what, provider="main", **options):
    [message] = outbox.sql("SELECT id::text, notification_id::text FROM messages")
    told = event(*what, notification_id=message["notification_id"], **options)
    outbox.database.run(ingest_event.receive, provider, told)
    view = outbox.database.run(messages.view, message["id"])
    return view.state, [(one.state, one.in_doubt) for one in view.recipients]


def end_with(outbox, *results):
    outbox.accept(to=[A, B], if_unsure="hold")
    completion = ending(outbox.claim()[0], "sent")
    completion.attempt = structs.replace(
        completion.attempt, outcomes=[RecipientOutcome(Result(r), r, r) for r in results]
    )
    outbox.settle(completion)


@pytest.mark.parametrize("result", ["sent", "unknown"])
def test_every_order_and_repetition_of_events_ends_the_same(outbox, result):
    [start] = outbox.database.run(deliveries.load, finish(outbox, result, to=[A, B], if_unsure="hold"))
    now = outbox.database.run(db_now)
    events = [event("sent"), event("delivered"), event("bounced", A, "bounced: Transient"), event("bounced", A, DEAD)]
    events += [event("delivered", B), event("complained", B, "complained of spam")]

    for order in itertools.permutations(events):
        delivery = copy.deepcopy(start)
        for one in order:
            rules.apply(delivery, "main", one, now)
        assert not any(rules.apply(delivery, "main", one, now) for one in order)
        assert delivery.state == "sent"
        assert [(one.state, one.cause, one.doubts) for one in delivery.recipients] == [
            ("bounced", DEAD, {}),
            ("complained", "complained of spam", {}),
        ]


def test_word_of_one_recipient_settles_a_held_message_once_however_often_it_comes(outbox):
    subscribe(outbox)
    finish(outbox, "unknown", to=[A, B], if_unsure="hold")

    with ThreadPoolExecutor(4) as pool:
        views = list(pool.map(lambda _: report(outbox, "delivered"), range(8)))

    assert views == [("sent", [("delivered", False), ("sent", False)])] * 8
    assert [one["type"][6:] for one in queued_events(outbox)] == ["held", "held", "sent", "delivered", "sent"]
    assert outbox.sql("SELECT actor, detail FROM audit WHERE action = 'event'") == [
        {"actor": "provider:main", "detail": {"recipients": {A: "delivered", B: "sent"}}}
    ]


def test_an_event_stops_the_retry_of_an_unknown_attempt(outbox):
    outbox.accept(to=A)
    outbox.settle(ending(outbox.claim()[0], "unknown"))
    assert outbox.count("outbox") == 1
    assert report(outbox, "sent") == ("sent", [("sent", False)])
    assert outbox.count("outbox") == 0


def test_an_event_counts_only_at_a_provider_that_was_tried_and_leaves_anothers_doubt(outbox):
    [message_id] = finish(outbox, "unknown", to=A, if_unsure="hold")
    assert report(outbox, "complained", provider="backup") == ("held", [("pending", True)])
    assert outbox.count("suppressions") == 0

    outbox.database.run(replay, [message_id])
    outbox.settle(ending(outbox.claim(provider="backup")[0], "unknown"))

    assert report(outbox, "delivered", provider="backup") == ("sent", [("delivered", True)])


@pytest.mark.parametrize(("sensitive", "kept"), [(False, {A: "550 5.7.1 is listed"}), (True, {})])
def test_a_bounces_reply_is_kept_without_addresses_and_links_unless_the_content_is_gone(outbox, sensitive, kept):
    [message_id] = finish(outbox, to=A, sensitive=sensitive)
    outbox.sql("UPDATE attempts SET provider_message_id = 'id'")
    bounce = updates.bounced(A, "Permanent", f"smtp; 550 5.7.1 <{A}> https://a.io/reset?t=1 is listed", permanent=True)
    outbox.database.run(ingest_event.receive, "main", ProviderEvent(None, "id", [bounce]))
    assert outbox.database.run(event_replies.read, [message_id]).get(message_id, {}) == kept
    assert outbox.count("audit WHERE strpos(audit::text, 'listed') > 0") == 0


def test_webhooks_say_whether_a_bounce_is_permanent_and_whether_it_suppressed(outbox):
    subscribe(outbox)
    finish(outbox, to=A)
    causes = ["bounced: Transient", "bounced: Permanent", "bounced: Transient", DEAD, DEAD]
    notification_id = outbox.sql("SELECT notification_id::text FROM messages")[0]["notification_id"]
    batch = [event("bounced", A, cause, notification_id=notification_id) for cause in causes]

    outbox.database.run(ingest_event.receive, "main", *batch)
    report(outbox, "complained")

    assert [(one["type"], one["data"]["permanent"], one["data"]["suppressed"]) for one in queued_events(outbox)] == [
        ("email.sent", None, False),
        ("email.bounced", False, False),
        ("email.bounced", True, False),
        ("email.bounced", True, True),
        ("email.complained", None, True),
    ]


def test_a_recipient_who_was_only_deferred_goes_back_in_the_queue(outbox):
    end_with(outbox, "unknown", "deferred")
    assert report(outbox, "delivered") == ("retrying", [("delivered", False), ("pending", False)])
    assert outbox.claim()[0].delivery.envelope().addresses == [B]


def test_that_the_provider_took_the_mail_does_not_undo_a_refusal(outbox):
    end_with(outbox, "sent", "refused")
    assert report(outbox, "sent", B) == ("partial", [("sent", False), ("failed", False)])


def test_a_recipient_whom_the_provider_does_not_list_stays_held(outbox):
    end_with(outbox, "unknown", "unknown")
    assert report(outbox, "delivered", taken_for=[A]) == ("held", [("delivered", False), ("pending", True)])


@pytest.mark.parametrize("result", ["sent", "unknown"])
def test_an_event_that_overtakes_the_reply_stands(outbox, result):
    outbox.accept(to=[A, B], if_unsure="hold")
    [claimed] = outbox.claim(dedupe_seconds=3600)
    report(outbox, "delivered")
    outbox.settle(ending(claimed, result))
    assert report(outbox, "sent") == ("sent", [("delivered", False), ("sent", False)])
    assert outbox.count("outbox") == 0


@pytest.mark.parametrize(
    ("state", "cause", "suppressed"),
    [("complained", "complained of spam", 1), ("bounced", DEAD, 1), ("bounced", "bounced: Permanent 5.7.1", 0)],
)
def test_complaints_and_dead_mailboxes_suppress_and_a_repeat_does_not_undo_a_removal(outbox, state, cause, suppressed):
    finish(outbox, to=A)
    report(outbox, state, A, cause)
    assert outbox.count("suppressions WHERE address = %s AND cause = %s", A.lower(), cause) == suppressed

    outbox.database.run(suppressions.remove, "someone", 1, [A])
    report(outbox, state, A, cause)

    assert outbox.count("suppressions") == 0


def test_an_untagged_event_finds_its_mail_by_the_providers_id(outbox):
    [message_id] = finish(outbox, to=A)
    assert outbox.database.run(ingest_event.receive, "main", event("delivered")) == []
    outbox.sql("UPDATE attempts SET provider_message_id = 'id'")
    assert outbox.database.run(ingest_event.receive, "backup", event("delivered")) == []
    assert outbox.database.run(ingest_event.receive, "main", event("delivered")) == [message_id]
