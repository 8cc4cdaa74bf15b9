"""An in-memory stand-in for outboxd's API. It keeps the rules of idempotency keys, and never sends mail."""

import json
import secrets
import threading
from collections import deque
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import parse_qs, unquote

from outboxd_client.message import encode, is_same_message
from outboxd_client.replies import NO_REPLY, Reply
from outboxd_client.results import Problem
from outboxd_client.steps import Exchange
from outboxd_client.testing.records import Record, bare_address

Answer = tuple[int, dict[str, Any]]


class FakeServer:
    """Several fake clients may share one, as the processes of an application share outboxd."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records: dict[str, Record] = {}  # By key.
        self._suppressions: dict[tuple[str, str], dict[str, Any]] = {}  # By address and stream.
        self._rejections = deque[Answer]()
        self._replies_to_lose = 0

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The accepted messages as they were posted, oldest first. A repeated key adds none."""
        return [record.message for record in self._records.values()]

    def reject_next(
        self, code: str = "INVALID_FIELD", detail: str = "Rejected by the test.", status: int = 422
    ) -> None:
        """Refuse the next new message, so that its result is Rejected."""
        self._rejections.append(_problem(status, code, detail))

    def lose_next_reply(self) -> None:
        """Carry out the next request and lose its reply, so that a send's result is Unconfirmed."""
        self._replies_to_lose += 1

    def answer(self, exchange: Exchange) -> Reply | Problem:
        with self._lock:
            status, document = self._route(exchange)
            if self._replies_to_lose:
                self._replies_to_lose -= 1
                return Problem(NO_REPLY, "The test lost the reply.")
        replayed = document.pop("replayed", False)
        return Reply(status, {"idempotency-replayed": json.dumps(replayed)}, encode(document))

    def _route(self, exchange: Exchange) -> Answer:
        path, _, query_string = exchange.path.removeprefix("/v1/").partition("?")
        query, body = parse_qs(query_string), json.loads(exchange.body or b"{}")
        match exchange.method, *map(unquote, path.split("/")):
            case "POST", "messages":
                return self._accept(str(exchange.key), body)
            case "POST", "messages", "batch":
                return 200, {"results": [self._batch_result(item) for item in body["items"]]}
            case "GET", "messages":
                found = [record.view() for record in reversed(self._records.values()) if record.matches(query)]
                return 200, {"messages": found, "next_cursor": None}
            case method, "messages", message_id, *_:
                return self._act_on_message(method, message_id)
            case "GET", "receipts", key if key in self._records:
                return 200, self._records[key].receipt()
            case "GET", "receipts", _:
                return _problem(404, "RECEIPT_NOT_FOUND", "This key has no receipt.", "outcome_unconfirmed")
            case "POST", "tokens":
                expires_at = datetime.now(UTC) + timedelta(seconds=body.get("expires_in", 900))
                return 201, {"token": secrets.token_urlsafe(), "expires_at": expires_at}
            case "GET", "suppressions":
                found = [self._suppressions[key] for key in self._matching_suppressions(query)]
                return 200, {"suppressions": found, "next_cursor": None}
            case "POST", "suppressions":
                address, cause = _folded(body["address"]), body.get("cause", "added through the API")
                entry = {"address": address, "cause": cause, "message_id": None, "created_at": datetime.now(UTC)}
                stream = _folded_stream(body.get("stream") or "")
                return 200, self._suppressions.setdefault((address, stream), entry | {"stream": stream or None})
            case "DELETE", "suppressions", address:
                for entry_key in self._matching_suppressions(query | {"address": [address]}):
                    del self._suppressions[entry_key]
                return 204, {}
        return _problem(404, "NOT_FOUND", "No such route.")

    def _matching_suppressions(self, query: dict[str, list[str]]) -> list[tuple[str, str]]:
        return [
            (address, stream)
            for address, stream in sorted(self._suppressions)
            if address in map(_folded, query.get("address", [address]))
            and stream in map(_folded_stream, query.get("stream", [stream]))
        ]

    def _accept(self, key: str, message: dict[str, Any]) -> Answer:
        if record := self._records.get(key):
            if not is_same_message(record.message, message):
                return _problem(409, "IDEMPOTENCY_CONFLICT", "This key names another message.", "payload_mismatch")
            return 201, record.receipt() | {"replayed": True}
        if self._rejections:
            return self._rejections.popleft()
        if all(message.get(name) is None for name in ("text", "html", "raw")):
            return _problem(422, "INVALID_FIELD", "text: is required, unless there is html")
        self._records[key] = Record(key, message)
        return 201, self._records[key].receipt()

    def _batch_result(self, item: dict[str, Any]) -> dict[str, Any]:
        status, document = self._accept(item["idempotency_key"], item["message"])
        replayed = document.pop("replayed", False)
        return {"status": status, "replayed": replayed, "receipt" if status == 201 else "problem": document}

    def _act_on_message(self, method: str, message_id: str) -> Answer:
        record = next((record for record in self._records.values() if record.id == message_id), None)
        if record is None:
            return _problem(404, "NOT_FOUND", "No such message.")
        if method != "GET":
            record.state = "cancelled"
        if method == "DELETE":
            record.erased_at = record.erased_at or datetime.now(UTC)
            return 204, {}
        return 200, record.view()


def _folded(mailbox: str) -> str:
    return bare_address(mailbox).lower()


def _folded_stream(name: str) -> str:
    return "" if name == "-" else name.strip().lower()


def _problem(status: int, code: str, detail: str, outcome: str = "rejected") -> Answer:
    return status, {"code": code, "detail": detail, "outcome": outcome}
