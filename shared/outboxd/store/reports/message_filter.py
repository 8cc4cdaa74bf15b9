"""The one way to say which messages are meant, for the API, the command line and the console."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from outboxd.delivery.model import ACCEPTED_BY_PROVIDER, IN_OUTBOX, RecipientState, State
from outboxd.store.db import literals, to_array, to_json


class MessageFilter(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Selects the messages that meet every condition given.

    `where` needs exact values. `oncall.filters.normalize` makes them from what a person typed.
    """

    ids: list[str] | None = None  # An empty list selects nothing.
    state: list[str] = []
    recipient_state: list[str] = []  # Of any recipient or, with `recipient`, of that one.
    stage: str | None = None  # One of STAGES.
    account: str | None = None
    stream: str | None = None
    recipient: str | None = None  # An address, or @ and a domain.
    provider: str | None = None
    waits_for: str | None = None  # The only provider that may send it.
    cause: str | None = None  # A part of it.
    exact_cause: str | None = None
    metadata: dict[str, str] | list[str] = []  # People type a list of name=value.
    since: str | None = None  # Of acceptance.
    until: str | None = None
    sent_since: str | None = None
    run: int | None = None  # The replay that last touched it.

    def given(self) -> Iterator[tuple[str, str]]:
        """Yield a name and a value for each condition, as a query string or a command line has them."""
        for name in MessageFilter.__struct_fields__:
            value = getattr(self, name)
            value = [f"{label}={text}" for label, text in value.items()] if isinstance(value, dict) else value
            for one in value if isinstance(value, list) else [] if value is None else [value]:
                yield name, str(one)


TIMES = ("since", "until", "sent_since")

# The fragments below expect these aliases.
TABLES = "messages m LEFT JOIN outbox o ON o.message_id = m.id LEFT JOIN outcomes oc ON oc.message_id = m.id"
STORED_STATE = "coalesce(oc.state, 'queued')"  # A message has no outcome row until something happens to it.
PUBLIC_STATE = f"CASE WHEN o.status = 'leased' THEN 'sending' ELSE {STORED_STATE} END"
IN_ACCOUNTS = "m.account_id = ANY(ARRAY(SELECT id FROM accounts WHERE name = ANY(CAST(:only_accounts AS text[]))))"

# The parts of the backlog, as `status` counts them. An expired lease is due, or with no worker nothing would show it.
STAGES = {
    "due": "CASE o.status WHEN 'leased' THEN o.lease_until < now() WHEN 'waiting' THEN o.due_at <= now() ELSE true END",
    "sending": "o.lease_until >= now()",
    "later": "o.status = 'waiting' AND o.due_at > now()",
}

_CONDITIONS = {
    "ids": "m.id = ANY(CAST(:ids AS uuid[]))",
    "account": "m.account_id = (SELECT id FROM accounts WHERE name = :account)",
    "stream": "m.stream = :stream",
    "provider": "coalesce(o.provider, oc.provider) = :provider",
    "waits_for": ":waits_for IN (o.pinned_to, o.via)",
    "exact_cause": "oc.state <> 'sent' AND oc.cause = :exact_cause",
    "run": "m.id IN (SELECT message_id FROM replayed WHERE run_id = :run)",
    "metadata": "m.metadata @> CAST(:metadata AS jsonb)",
    "since": "m.accepted_at >= :since",
    "until": "m.accepted_at < :until",
    "sent_since": "m.id IN (SELECT message_id FROM attempts WHERE finished_at > :sent_since AND result = 'sent')",
}

# ILIKE is fast, but reads an underscore as any character, so an exact test follows it.
_TO_ADDRESS = """:recipient ILIKE ANY(m.addresses)
    AND EXISTS (SELECT FROM unnest(m.addresses) address WHERE lower(address) = lower(:recipient))"""
# Domains are stored in lower case, and no address holds a line break.
_TO_DOMAIN = "array_to_string(m.addresses, chr(10)) || chr(10) LIKE '%' || :recipient || chr(10) || '%'"
_HAS_CAUSE = "position(lower(:cause) IN lower({cause})) > 0"


def where(
    filters: MessageFilter, being_sent_too: bool = False, only_accounts: Sequence[str] | None = None
) -> tuple[str, dict[str, object]]:
    """Return the filter as a condition on TABLES, and the condition's parameters.

    With `being_sent_too`, mail keeps its state during an attempt, so a routine retry does not hide it.
    """
    values = {name: getattr(filters, name) for name in (*_CONDITIONS, "recipient", "cause")}
    values["ids"] = None if filters.ids is None else to_array(filters.ids)
    values["metadata"] = to_json(filters.metadata) if filters.metadata else None
    values |= {name: datetime.fromisoformat(values[name]) for name in TIMES if values[name]}
    conditions = [condition for name, condition in _CONDITIONS.items() if values[name] is not None]
    if filters.recipient:
        conditions.append(_TO_DOMAIN if filters.recipient.startswith("@") else _TO_ADDRESS)
    if filters.stage:
        conditions.append(f"o.message_id IS NOT NULL AND {STAGES[filters.stage]}")
    if filters.state:
        conditions.append(_in_states({State(name) for name in filters.state}, being_sent_too))
    if filters.recipient_state:
        conditions.append(_has_recipient_in(filters))
    elif filters.cause:
        conditions.append(f"oc.state <> 'sent' AND {_HAS_CAUSE.format(cause='oc.cause')}")
    if only_accounts is not None:
        conditions.append(IN_ACCOUNTS)
    return " AND ".join(conditions) or "true", values | {"only_accounts": only_accounts}


def _in_states(states: set[State], being_sent_too: bool) -> str:
    """Name the table that holds such rows, so that the search starts from it and not from all messages."""
    in_outbox, names = IN_OUTBOX | {State.SENDING}, literals(states)
    if states.isdisjoint({State.QUEUED, State.SENDING} if being_sent_too else in_outbox):
        return f"oc.state IN ({names})"
    condition = f"{PUBLIC_STATE} IN ({names})"
    if being_sent_too:
        condition = f"({STORED_STATE} IN ({names}) OR {condition})"
    return f"o.message_id IS NOT NULL AND {condition}" if states <= in_outbox else condition


def _has_recipient_in(filters: MessageFilter) -> str:
    """Return the condition for `recipient_state`. The address and the cause, if given, must be that recipient's."""
    states = {RecipientState(name) for name in filters.recipient_state}
    condition = " OR ".join(f"""oc.recipients @> '[{{"state": "{state}"}}]'""" for state in sorted(states))
    same = [f"r->>'state' IN ({literals(states)})"]
    if filters.recipient:
        address = "substring(r->>'address' FROM '@[^@]*$')" if filters.recipient[0] == "@" else "r->>'address'"
        same.append(f"lower({address}) = lower(:recipient)")
    if filters.cause:
        same.append(_HAS_CAUSE.format(cause="r->>'cause'"))
    if same[1:]:
        condition = (
            f"({condition}) AND EXISTS (SELECT FROM jsonb_array_elements(oc.recipients) r WHERE {' AND '.join(same)})"
        )
    if RecipientState.PENDING in states and not filters.cause:
        return f"(oc.message_id IS NULL OR {condition})"
    return f"oc.state <> 'sent' AND ({condition})" if states.isdisjoint(ACCEPTED_BY_PROVIDER) else f"({condition})"
