"""What the FakeServer remembers of a message, and how the API would show it."""

import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parseaddr
from typing import Any


def bare_address(mailbox: str) -> str:
    return parseaddr(mailbox)[1]


@dataclass
class Record:
    key: str
    message: dict[str, Any]
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    notification_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    accepted_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    state: str = "queued"
    erased_at: datetime | None = None

    def receipt(self) -> dict[str, Any]:
        return {"id": self.id, "notification_id": self.notification_id, "accepted_at": self.accepted_at}

    def view(self) -> dict[str, Any]:
        state = "pending" if self.state == "queued" else self.state
        return self.receipt() | {
            "idempotency_key": self.key,
            "state": self.state,
            "recipients": [{"address": to, "state": state, "cause": None, "in_doubt": False} for to in self._to()],
            "stream": self._stream(),
            "metadata": self._metadata(),
            "erased_at": self.erased_at,
            "attempts": [],
        }

    def matches(self, query: dict[str, list[str]]) -> bool:
        """Return whether the filters of `GET /v1/messages` select this message."""
        recipients = {address.lower() for address in self._to()}
        labels = {f"{name}:{value}" for name, value in self._metadata().items()}
        return (
            self.state in query.get("state", [self.state])
            and all(bare_address(wanted).lower() in recipients for wanted in query.get("recipient", []))
            and all(wanted.strip().lower() == self._stream() for wanted in query.get("stream", []))
            and labels.issuperset(query.get("metadata", []))
            and all(self.accepted_at >= datetime.fromisoformat(since) for since in query.get("since", []))
            and all(self.accepted_at < datetime.fromisoformat(until) for until in query.get("until", []))
        )

    def _stream(self) -> str | None:
        return (self.message.get("stream") or "").strip().lower() or None

    def _metadata(self) -> dict[str, str]:
        return {name: str(value) for name, value in (self.message.get("metadata") or {}).items()}

    def _to(self) -> list[str]:
        fields = (self.message.get(name) or [] for name in ("to", "cc", "bcc"))
        return [bare_address(one) for value in fields for one in ([value] if isinstance(value, str) else value)]
