"""Copies of the source, each with one safeguard taken out. A drill that passed them would prove nothing."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tests.drill.run import Pass

PACKAGES = ("outboxd", "outboxd_api", "outboxd_worker", "outboxd_migrations", "outboxd_cli")


class Edit(NamedTuple):
    file: str
    old: str
    new: str


class Mutant(NamedTuple):
    name: str
    edits: list[Edit]
    drill: Pass
    breaks: str  # The invariant that must notice.

    def write(self, folder):
        for package in PACKAGES:
            origin = Path(find_spec(package).origin).parent
            shutil.copytree(origin, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
        for file, old, new in self.edits:
            source = (folder / file).read_text()
            if source.count(old) != 1:
                raise LookupError(f"{file} has {source.count(old)} of {old!r}, not one. Update {self.name}.")
            (folder / file).write_text(source.replace(old, new))


def _briefly(relay, kind):
    return Pass(relay, messages=100, faults=2, per_second=50, kinds=(kind,))


MUTANTS = [
    Mutant(
        "no-claim-token-when-locking",
        [
            Edit(
                "outboxd/store/queue/claims.py",
                "SELECT message_id, claim_token, paced_by FROM ({_HELD}) held WHERE NOT overtaken",
                "SELECT message_id, 0, paced_by FROM outbox WHERE message_id = ANY(CAST(:ids AS uuid[])) FOR UPDATE",
            ),
            Edit(
                "outboxd/store/queue/claims.py",
                "(message_id, token): paced_by for message_id, token, paced_by in rows",
                "one: paced_by for message_id, _, paced_by in rows for one in claims if one[0] == message_id",
            ),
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
        _briefly("failover", "reject_everything"),
        breaks="a_healthy_provider_is_used",
    ),
]
