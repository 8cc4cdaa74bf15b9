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

_GRAVEST_FIRST = (RecipientState.COMPLAINED, RecipientState.BOUNCED, RecipientState.SENT, RecipientState.DELIVERED)


class SuppressedRecipient(Struct):
    address: str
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
            SuppressedRecipient(*one, _lifting_command(message.account, one.address)) for one in found[message.id]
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


def _lifting_command(account: str, address: str) -> str:
    end_of_options = ["--"] if address.startswith("-") else []
    return shlex.join(["outboxd", "suppressions", "remove", account, *end_of_options, address])
