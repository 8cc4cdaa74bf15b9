"""What a drill saw. Plain data, so that the checker can be tried on made-up histories. Times are Unix times."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct

UNFINISHED = {"queued", "retrying", "sending"}
# The webhooks that each account asks for. Those for `sent` would cost more than the bulk mail itself.
SUBSCRIPTIONS = {"acme": ("sent", "failed", "held", "expired"), "bulk": ("failed", "held", "expired")}
ROUTED = "invoices"  # A stream that only the first provider may send.
COUNTED, CAPPED = "orders", "offers"  # Streams with quotas. Only the second's is reached.
WITH_UNSUBSCRIBE = "news"
OVER_QUOTA = "over its quota"
BAIT = "bait"  # In the key of an operation that a fault aims at. Operators leave those alone.


class Record(Struct, tag_field="record", omit_defaults=True, gc=False):
    pass


class Operation(Record):
    """One intent to send, under one key. No address is used twice in a drill, so an address names its operation."""

    key: str
    recipients: list[str]
    way: str = "post"  # Or batch, smtp or table.
    account: str = "acme"
    if_unsure: str | None = None
    expires_in: int | None = None
    send_at: float = 0
    stream: str | None = None
    trace_id: str | None = None
    receipts: set[tuple[str, ...]] = set()  # Message ID and, except over SMTP, notification ID. A table gives none.
    first_result: str | None = None  # Of the first call, with the client's own retries.
    confirmed_at: float | None = None  # When the first receipt came, or the table's row was known to be committed.


class Message(Record):
    """As the API shows it at the end."""

    id: str
    notification_id: str
    key: str
    state: str
    recipients: dict[str, str]  # State by address.
    unknowns: dict[str, int] = {}  # How many attempts ended `unknown`, by address.


class Copy(Record):
    address: str
    notification_id: str | None
    at: float = 0
    provider: str = "main"


class Refusal(Record):
    """A provider turned this address down for good."""

    address: str


class Change(Record):
    """A committed change of a message's state, or with an `address`, of one recipient's."""

    key: str
    address: str | None
    before: str | None
    after: str | None
    at: float = 0


class Action(Record):
    """An operator's replay or cancel. One that was not confirmed may still have happened."""

    key: str
    action: str
    asked_at: float
    confirmed_at: float | None = None
    allow_duplicates: bool = False


class Webhook(Record):
    """One that the receiver acknowledged."""

    address: str
    type: str
    message_id: str
    at: float = 0
    well_signed: bool = True
    trace_id: str | None = None


class Sample(Struct):
    """One answer of `outboxd status`."""

    at: float
    rules: list[str]  # Of the problems that it named. With none, it said "ok".


@dataclass
class History:
    """All that is known of some operations."""

    deduping: bool = False  # Every provider drops a repeat.
    always_sending: bool = False  # Some worker and some provider were healthy throughout.
    operations: list[Operation] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    webhooks: list[Webhook] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)

    @cached_property
    def stored(self):
        """Each operation with its message. A message that was committed is owed, whether or not its sender knows."""
        by_key = _grouped(self.messages, "key")
        return [(operation, message) for operation in self.operations for message in by_key[operation.key]]

    @cached_property
    def copies_to(self):
        return _grouped(self.copies, "address")

    @cached_property
    def webhooks_about(self):
        return _grouped(self.webhooks, "address")

    @cached_property
    def changes_of(self):
        return _grouped(self.changes, "key")

    @cached_property
    def actions_on(self):
        return _grouped(self.actions, "key")

    @cached_property
    def refused(self):
        return {refusal.address for refusal in self.refusals}

    def asked(self, key, action):
        return [one for one in self.actions_on[key] if one.action == action]


def _grouped(records, name):
    groups = defaultdict(list)
    for record in records:
        groups[getattr(record, name)].append(record)
    return groups
