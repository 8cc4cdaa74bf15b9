"""What became of a message's recipients. A message is `sent` once a provider takes it, even if it then bounces."""

import shlex
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.delivery.model import RecipientState, State
from outboxd.store import event_replies
from outboxd.store.reports import suppressed
from outboxd.store.reports.message_filter import MessageFilter
from outboxd.store.reports.messages import MessageSummary, RecipientView
from outboxd.store.suppressions import NO_STREAM

_GRAVEST_FIRST = (RecipientState.COMPLAINED, RecipientState.BOUNCED, RecipientState.SENT, RecipientState.DELIVERED)


class SuppressedRecipient(Struct):
    address: str
    stream: str | None  # None if it stops all of the account's mail.
    cause: str
    since: datetime
    command: str  # Lifts it.


class Outcome(Struct):
    state: str  # The gravest recipient's state if the message was sent or wholly suppressed, and otherwise its own.
    recipients: list[str]  # Those that it is about.
    cause: str | None
    reported: dict[str, str]  # By address: the provider's own words, from its events.
    suppressions: list[SuppressedRecipient]  # Those in force now, whichever mail led to them.


class ListedMessage(MessageSummary):
    outcome: Outcome

    def leading_recipient(self, filters: MessageFilter) -> RecipientView:
        """Return the recipient that these exact filters matched or, of several, one that the outcome is about."""
        wanted = (filters.recipient or "").lower()
        return max(
            self.recipients,
            key=lambda one: (
                wanted in (one.address.lower(), f"@{one.address.rpartition('@')[2]}"),
                one.state in filters.recipient_state,
                one.address in self.outcome.recipients,
            ),
        )


def with_outcomes(connection: Connection, messages: Sequence[MessageSummary]) -> list[ListedMessage]:
    return [
        ListedMessage(**structs.asdict(message), outcome=outcome)
        for message, outcome in zip(messages, read(connection, messages), strict=True)
    ]


def read(connection: Connection, messages: Sequence[MessageSummary]) -> list[Outcome]:
    found = suppressed.recipients_of(connection, [message.id for message in messages])
    reported = event_replies.read(connection, list(found))
    outcomes = []
    for message in messages:
        state, about = _gravest(message)
        cause = next((one.cause for one in about if one.cause), None) if message.state is State.SENT else message.cause
        suppressions = [
            SuppressedRecipient(one.address, one.stream, one.cause, one.since, _lifting_command(message.account, one))
            for one in found[message.id]
        ]
        outcomes.append(
            Outcome(state, [one.address for one in about], cause, reported.get(message.id, {}), suppressions)
        )
    return outcomes


def _gravest(message: MessageSummary) -> tuple[str, list[RecipientView]]:
    if message.state is State.SENT:
        for state in _GRAVEST_FIRST:
            if about := [one for one in message.recipients if one.state is state]:
                return state, about
    if all(one.state is RecipientState.SUPPRESSED for one in message.recipients):
        return RecipientState.SUPPRESSED, message.recipients
    return message.state, [one for one in message.recipients if one.state not in _GRAVEST_FIRST]


def _lifting_command(account: str, entry: suppressed.Suppressed) -> str:
    """Return the command that lifts this entry and no other."""
    stream = ["--stream", entry.stream or NO_STREAM] if entry.stream or not entry.is_only_entry else []
    end_of_options = ["--"] if entry.address.startswith("-") else []
    return shlex.join(["outboxd", "suppressions", "remove", account, *stream, *end_of_options, entry.address])
