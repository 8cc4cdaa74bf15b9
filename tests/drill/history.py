"""What a drill saw. Plain data, so that the checker can be tried on made-up histories."""

import json
import time
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass
class Operation:
    """One intent to send, under one key. No address is used twice in a drill, so an address names its operation."""

    key: str
    recipients: list[str]
    if_unsure: str | None = None
    by_smtp: bool = False  # Its receipts are then only a message ID.
    receipts: set[tuple[str, str]] = field(default_factory=set)  # Message ID and notification ID.
    first_result: str | None = None  # Of the first call, with the client's own retries.
    by_table: bool = False  # It is inserted in the application's table, which gives no receipt.
    committed: bool = False  # That insert is known to have committed.


@dataclass
class Message:
    """As the API shows it at the end."""

    id: str
    notification_id: str
    key: str
    state: str
    recipients: dict[str, str]  # State by address.
    unknowns: dict[str, int] = field(default_factory=dict)  # By address. Read only after a second copy or an expiry.


class Copy(NamedTuple):
    address: str
    notification_id: str | None


class Change(NamedTuple):
    """A committed change of a message's state, or with an `address`, of one recipient's."""

    message_id: str
    address: str | None
    before: str
    after: str | None


@dataclass
class History:
    deduping: bool = False
    operations: list[Operation] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)
    refused: set[str] = field(default_factory=set)  # Addresses that the relay turned down for good.
    changes: list[Change] = field(default_factory=list)
    fired: list[str] = field(default_factory=list)
    unfired: list[str] = field(default_factory=list)
    deaths: list[str] = field(default_factory=list)  # Processes that ended when nobody had told them to.


class Journal:
    """The sequence of events. Some are learnt only at the end, so it is put in order when it is written."""

    def __init__(self):
        self._events = []

    def note(self, event, at=None, **fields):
        self._events.append((at or time.time(), json.dumps({"event": event} | fields)))

    def write(self, path):
        with path.open("w") as file:
            file.writelines(f'{{"at": {at:.4f}, {rest[1:]}\n' for at, rest in sorted(self._events))
