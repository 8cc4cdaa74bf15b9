"""The message type and its JSON encoding."""

import base64
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NotRequired, TypedDict


class Attachment(TypedDict):
    filename: str
    content: str  # Base64.
    content_type: NotRequired[str]
    content_id: NotRequired[str]


class DeliveryOptions(TypedDict, total=False):
    """The fields that are not part of the mail itself."""

    metadata: dict[str, str] | None
    send_at: datetime | str | None
    expires_at: datetime | str | None
    expires_in: float | None
    stream: str | None
    priority: Literal["high", "normal", "low"] | None
    if_unsure: Literal["resend", "hold"] | None
    sensitive: bool | None
    traceparent: str | None  # W3C Trace Context.


_From = TypedDict("_From", {"from": str | None}, total=False)  # A class cannot name this field.


class Message(_From, DeliveryOptions, total=False):
    text: str | None
    html: str | None
    subject: str | None
    return_path: str | None
    to: str | Sequence[str] | None
    cc: str | Sequence[str] | None
    bcc: str | Sequence[str] | None
    reply_to: str | Sequence[str] | None
    headers: dict[str, str] | None
    attachments: Sequence[Attachment] | None
    raw: str | None  # A whole MIME mail, in base64.


def attachment(
    filename: str, content: bytes, *, content_type: str | None = None, content_id: str | None = None
) -> Attachment:
    """Build an attachment. With a `content_id` it is inline, and HTML can show it as `cid:CONTENT_ID`."""
    made = Attachment(filename=filename, content=base64.b64encode(content).decode())
    if content_type is not None:
        made["content_type"] = content_type
    if content_id is not None:
        made["content_id"] = content_id
    return made


def encode_time(value: object) -> str:
    if not isinstance(value, datetime):
        raise TypeError(f"A message cannot hold a value of type {type(value).__name__}. For a file, use attachment().")
    if value.utcoffset() is None:
        raise ValueError("A time needs a time zone, as in datetime.now(UTC).")
    return value.isoformat()


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, sort_keys=True, separators=(",", ":"), default=encode_time
)


def encode(fields: Mapping[str, object]) -> bytes:
    """Encode as JSON with sorted keys, so that equal fields give equal bytes."""
    return _ENCODER.encode(fields).encode()


def is_same_message(first: Mapping[str, object], second: Mapping[str, object]) -> bool:
    """Return whether one key may name both. A retry may come from another trace."""
    return {**first, "traceparent": None} == {**second, "traceparent": None}
