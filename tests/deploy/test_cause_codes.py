"""Causes that revision 0003 stored as text alone get the codes that rules now read."""

import uuid

import psycopg
from psycopg.types.json import Jsonb

from outboxd_migrations.migrate import migrate

DEAD = "550 5.1.1 * User unknown"
LAPSED = "the worker's lease lapsed"
SPLIT = "set apart from recipients that the relay turned down"
NO_WINDOW = "outcome unknown: the provider's dedupe window has passed"

# The state, cause and expected code of a message, then those of its recipient if they differ.
CASES = [
    (("sent", None, None), ("sent", None, None)),
    (("sent", None, None), ("bounced", "no such mailbox: Permanent NoEmail", "no_such_mailbox")),
    (("sent", None, None), ("bounced", "bounced: Transient MailboxFull 5.2.2", "bounced")),
    (("sent", None, None), ("complained", "complained of spam", "complaint")),
    (("retrying", SPLIT, "split_envelope"), ("pending", SPLIT, "split_envelope")),
    (("retrying", "451 * Try later", "provider"), ("pending", "451 * Try later", "provider")),
    (("held", f"outcome unknown: {LAPSED}", "lease_expired"), ("pending", LAPSED, "lease_expired")),
    (("held", "outcome unknown: workers die while sending it", "crashes_workers"), ("pending", None, None)),
    (("held", NO_WINDOW, "dedupe_ended"), ("pending", "After the final dot: lost", "provider")),
    (("failed", DEAD, "no_such_mailbox"),),
    (("failed", "554 5.7.1 Spam", "provider"),),
    (("failed", f"gave up: {SPLIT}", "gave_up"),),
    (("failed", "an operator found that it was not sent", "manual"),),
    (("partial", f"suppressed: {DEAD}", "suppressed"), ("suppressed", f"suppressed: {DEAD}", "suppressed")),
    (("cancelled", "cancelled by its sender", "manual"),),
    (("expired", "expired before it could be sent", "expired"),),
]
SUPPRESSIONS = [("asked", None, "manual"), ("complained of spam", 1, "complaint"), (DEAD, 1, "no_such_mailbox")]


def recipients(state, **fields):
    """Two, to show that the order and the other fields are kept."""
    doubts = {"main": {"dedupe_key": "key"}}
    second = {"address": "a@example.org", "state": state, "doubts": doubts}
    return [{"address": "z@example.org", "state": "sent"}, second | {k: v for k, v in fields.items() if v}]


def test_each_released_cause_gets_its_code_and_nothing_else_changes(empty_database_url):
    migrate(empty_database_url, "0003")
    with psycopg.connect(empty_database_url, options="-c search_path=outboxd", autocommit=True) as database:
        database.execute("INSERT INTO accounts (name, sender) VALUES ('acme', 'a@example.com')")
        for number, (cause, has_message, _) in enumerate(SUPPRESSIONS):
            row = str(number), cause, has_message and uuid.uuid4()
            database.execute("INSERT INTO suppressions VALUES (1, %s, %s, %s)", row)
        for number, case in enumerate(CASES):
            (state, cause, _), (own_state, own_cause, _) = case[0], case[-1]
            database.execute(
                "INSERT INTO outcomes (message_id, changed_at, state, cause, recipients) VALUES (%s,now(),%s,%s,%s)",
                (uuid.UUID(int=number), state, cause, Jsonb(recipients(own_state, cause=own_cause))),
            )

        migrate(empty_database_url)

        stored = database.execute("SELECT state, cause, cause_code, recipients FROM outcomes ORDER BY message_id")
        assert stored.fetchall() == [
            (*case[0], recipients(case[-1][0], cause=case[-1][1], cause_code=case[-1][2])) for case in CASES
        ]
        codes = database.execute("SELECT cause, cause_code FROM suppressions ORDER BY address").fetchall()
        assert codes == [(cause, code) for cause, _, code in SUPPRESSIONS]
