"""Copies of the source, each with one safeguard taken out. A drill that passed them would prove nothing."""

from typing import NamedTuple

from tests.drill.passes import PASSES, Pass
from tests.drill.source import Edit


class Mutant(NamedTuple):
    name: str
    edits: list[Edit]
    drill: Pass
    breaks: str  # The invariant that must notice.


def _briefly(name, kind, faults=2):
    return PASSES[name].briefly(kind)._replace(faults=faults)


MUTANTS = [
    Mutant(
        "no-claim-token-when-locking",
        [
            Edit(
                "outboxd/store/queue/leases.py",
                "FROM ({_HELD}) held WHERE NOT overtaken",
                "FROM (SELECT message_id, paced_by, unnest(CAST(:tokens AS uuid[])) AS claim_token FROM outbox"
                " WHERE message_id = ANY(CAST(:ids AS uuid[]))) held",
            )
        ],
        _briefly("plain", "freeze_worker_then_defer"),
        breaks="sent_is_final",
    ),
    Mutant(
        "no-claim-token-when-settling",
        [
            Edit(
                "outboxd/services/complete.py",
                "if delivery.lease is None or delivery.lease.token != completion.lease.token:",
                "if False:",
            )
        ],
        _briefly("plain", "freeze_worker_then_defer_held_mail"),
        breaks="held_waits_for_a_person",
    ),
    Mutant(
        "no-stable-id",
        [
            Edit(
                "outboxd_worker/mail.py",
                "self.notification_id = delivery.notification_id",
                "self.notification_id = self.lease.token",
            ),
            Edit("outboxd_worker/mail.py", "self.addressed.dedupe_key", "self.lease.token + delivery.message_id"),
        ],
        _briefly("deduping", "keep_mail_and_lose_replies"),
        breaks="copies_are_bounded",
    ),
    Mutant(
        "no-failover",
        [
            Edit(
                "outboxd_worker/routing/router.py",
                "        return self._default\n",
                "        return self._default[:1]\n",
            )
        ],
        _briefly("failover", "reject_everything", faults=1),
        breaks="a_healthy_provider_is_used",
    ),
    Mutant(
        "no-wait-for-the-standby",
        [
            Edit("outboxd/store/db/modes.py", "('synchronous_commit') = 'off'", "('synchronous_commit') <> 'local'"),
            Edit("outboxd/store/db/modes.py", "'synchronous_commit', 'on'", "'synchronous_commit', 'local'"),
        ],
        _briefly("main", "fail_over_to_the_standby", faults=1),
        breaks="receipts_name_their_message",
    ),
    Mutant(
        "no-cancel",
        [Edit("outboxd/oncall/bulk/execution.py", 'actions.cancel(delivery, "operator")', "pass")],
        _briefly("plain", "stall_relay", faults=4),
        breaks="a_cancel_sends_nothing",
    ),
    Mutant(
        "no-webhook-retry",
        [Edit("outboxd_worker/jobs/webhook_request.py", "200 <= self.status < 300", "True")],
        _briefly("plain", "refuse_webhooks"),
        breaks="every_outcome_is_told",
    ),
    Mutant(
        "no-delay-rule",
        [Edit("outboxd/oncall/sending_health.py", "if backlog.delay_seconds <= max_age_seconds:", "if True:")],
        _briefly("main", "freeze_every_worker", faults=1),
        breaks="status_is_not_ok_in_trouble",
    ),
]
