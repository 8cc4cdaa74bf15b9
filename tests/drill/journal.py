"""Keeps a drill's records on disk, so that memory does not grow with its size.

Every key and address holds the number of its operation. Records are filed by that number, so one file has all that is
known of a range of operations, and can be checked alone.
"""

import re
import threading
import time
from collections import defaultdict

import msgspec

from tests.drill.history import Action, Change, Copy, History, Message, Operation, Refusal, Webhook

OPERATIONS_A_FILE = 20_000
FIELDS = {
    Operation: "operations",
    Message: "messages",
    Copy: "copies",
    Refusal: "refusals",
    Change: "changes",
    Action: "actions",
    Webhook: "webhooks",
}

_NUMBER = re.compile(r"\bm(\d+)\.")
_decoder = msgspec.json.Decoder(Operation | Message | Copy | Refusal | Change | Action | Webhook)


class Journal:
    """Any thread may write to it."""

    def __init__(self, folder):
        self._folder = folder / "records"
        self._folder.mkdir()
        self._events = (folder / "events.jsonl").open("wb", buffering=0)
        self._files, self._lock = {}, threading.Lock()

    def note(self, event, **fields):
        """Notes something that concerns no one operation, such as a fault."""
        self._events.write(msgspec.json.encode({"at": time.time(), "event": event} | fields) + b"\n")

    def record(self, record):
        """An operation may be recorded again when more is known. The last record counts."""
        named = _NUMBER.search(getattr(record, "key", None) or record.address)
        part = int(named[1]) // OPERATIONS_A_FILE if named else 0
        with self._lock:
            if part not in self._files:
                self._files[part] = (self._folder / f"{part:04}.jsonl").open("wb")
            self._files[part].write(msgspec.json.encode(record) + b"\n")

    def close(self):
        for file in (self._events, *self._files.values()):
            file.close()

    def histories(self, **facts):
        """Once it is closed, yields the history in each file."""
        for path in sorted(self._folder.iterdir()):
            found = defaultdict(list)
            for record in _decoder.decode_lines(path.read_bytes()):
                found[FIELDS[type(record)]].append(record)
            found["operations"] = list({operation.key: operation for operation in found["operations"]}.values())
            yield History(**found, **facts)
