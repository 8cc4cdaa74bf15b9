"""The one way to say which messages are meant, for the API, the command line and the console."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from outboxd.delivery.model import IN_OUTBOX, State
from outboxd.store.db import literals, to_array, to_json


class MessageFilter(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Selects the messages that meet every condition given.

    `where` needs exact values. `oncall.filters.normalize` makes them from what a person typed.
    """

    ids: list[str] | None = None  # An empty list selects nothing.
    state: list[str] = []
    account: str | None = None
    recipient: str | None = None
    provider: str | None = None
    waits_for: str | None = None  # The only provider that may send it.
    cause: str | None = None  # A part of it.
    exact_cause: str | None = None
    metadata: dict[str, str] | list[str] = []  # People type a list of name=value.
    since: str | None = None  # Of acceptance.
    until: str | None = None
    run: int | None = None  # The replay that last touched it.

    def given(self) -> Iterator[tuple[str, str]]:
        """Yield a name and a value for each condition, as a query string or a command line has them."""
        for name in MessageFilter.__struct_fields__:
            value = getattr(self, name)
            value = [f"{label}={text}" for label, text in value.items()] if isinstance(value, dict) else value
            for one in value if isinstance(value, list) else [] if value is None else [value]:
                yield name, str(one)


# The fragments below expect these aliases.
TABLES = "messages m LEFT JOIN outbox o ON o.message_id = m.id LEFT JOIN outcomes oc ON oc.message_id = m.id"
STORED_STATE = "coalesce(oc.state, 'queued')"  # A message has no outcome row until something happens to it.
PUBLIC_STATE = f"CASE WHEN o.status = 'leased' THEN 'sending' ELSE {STORED_STATE} END"

_CONDITIONS = {
    "ids": "m.id = ANY(CAST(:ids AS uuid[]))",
    "account": "m.account_id = (SELECT id FROM accounts WHERE name = :account)",
    # ILIKE is fast, but reads an underscore as any character, so an exact test follows it.
    "recipient": ":recipient ILIKE ANY(m.addresses)"
    " AND EXISTS (SELECT FROM unnest(m.addresses) address WHERE lower(address) = lower(:recipient))",
    "provider": "coalesce(o.provider, oc.provider) = :provider",
    "waits_for": ":waits_for IN (o.pinned_to, o.via)",
    "cause": "oc.state <> 'sent' AND position(lower(:cause) IN lower(oc.cause)) > 0",
    "exact_cause": "oc.state <> 'sent' AND oc.cause = :exact_cause",
    "run": "m.id IN (SELECT message_id FROM replayed WHERE run_id = :run)",
    "metadata": "m.metadata @> CAST(:metadata AS jsonb)",
    "since": "m.accepted_at >= :since",
    "until": "m.accepted_at < :until",
}


def where(filters: MessageFilter) -> tuple[str, dict[str, object]]:
    """Return the filter as a condition on TABLES, and the condition's parameters."""
    values = {name: getattr(filters, name) for name in _CONDITIONS}
    values["ids"] = None if filters.ids is None else to_array(filters.ids)
    values["metadata"] = to_json(filters.metadata) if filters.metadata else None
    values |= {name: datetime.fromisoformat(values[name]) for name in ("since", "until") if values[name]}
    conditions = [condition for name, condition in _CONDITIONS.items() if values[name] is not None]
    if filters.state:
        conditions.append(_in_states({State(name) for name in filters.state}))
    return " AND ".join(conditions) or "true", values


def _in_states(states: set[State]) -> str:
    """Name the table that holds such rows, so that the search starts from it and not from all messages."""
    in_outbox = IN_OUTBOX | {State.SENDING}
    if states.isdisjoint(in_outbox):
        return f"oc.state IN ({literals(states)})"
    condition = f"{PUBLIC_STATE} IN ({literals(states)})"
    return f"o.message_id IS NOT NULL AND {condition}" if states <= in_outbox else condition
