"""The types and limits of a message request's fields."""

from binascii import a2b_base64
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
)

from outboxd.mail import spellings
from outboxd.mail.addresses import parse_mailbox
from outboxd.mail.attachments import AttachmentRequest, clean_base64
from outboxd.mail.headers import MAX_HEADERS, MAX_VALUE, NAME_PATTERN, check_headers
from outboxd.mail.raw import RawMail, parse_raw
from outboxd.mail.stream_names import parse_stream_name
from outboxd.mail.traces import parse_traceparent
from outboxd.mail.validation import (
    EMPTY_IS_NULL,
    HAS_NO_NUL,
    IS_ONE_LINE,
    MAILBOX_SCHEMA,
    MAX_ONE_LINE,
    NO_NUL_SCHEMA,
    ONE_LINE_SCHEMA,
    MailboxField,
    OneLine,
    Time,
)

MAX_RECIPIENTS = 50
MAX_SUBJECT = 2_000
MAX_BODY = 40 * 1024 * 1024
MAX_ATTACHMENTS = 100
MAX_METADATA = 50
MAX_METADATA_VALUE = 2_000


def _one_or_many(value: object, as_list: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, str):
        return [parse_mailbox(value)]
    if not isinstance(value := spellings.as_list(value), list):
        raise ValueError("must be an address or a list of addresses")
    return as_list(value)


def _nobody_if_empty(value: object) -> object:
    """This is not for `to`, where an address that the caller lacks would send the mail to the notify addresses."""
    return [] if value in ("", [""]) else value


def _at_most(limit: int) -> BeforeValidator:
    """Limit a map's size up front. pydantic counts its entries only after it has checked them all."""

    def check(value: object) -> object:
        if isinstance(value, dict) and len(value) > limit:
            raise ValueError(f"must have at most {limit} entries")
        return value

    return BeforeValidator(check)


def _parse_raw_field(value: object) -> RawMail:
    if isinstance(value, RawMail):
        return value
    try:
        data = a2b_base64(clean_base64(value if isinstance(value, str) else "?"))
    except ValueError:
        raise ValueError("must be the whole mail, headers and body, in base64") from None
    return parse_raw(data)


Raw = Annotated[RawMail, PlainValidator(_parse_raw_field), WithJsonSchema({"type": "string", "format": "byte"})]
Mailboxes = Annotated[
    list[MailboxField],
    Field(max_length=MAX_RECIPIENTS),
    WrapValidator(_one_or_many),
    WithJsonSchema({"anyOf": [MAILBOX_SCHEMA, {"type": "array", "items": MAILBOX_SCHEMA, "maxItems": MAX_RECIPIENTS}]}),
]
OptionalMailboxes = Annotated[Mailboxes, BeforeValidator(_nobody_if_empty)]
OptionalMailbox = Annotated[MailboxField | None, EMPTY_IS_NULL]
OptionalTime = Annotated[Time | None, BeforeValidator(spellings.none_if_zero_time)]
Priority = Annotated[Literal["high", "normal", "low"] | None, BeforeValidator(spellings.as_choice)]
StreamName = Annotated[Annotated[str, AfterValidator(parse_stream_name)] | None, EMPTY_IS_NULL]
IfUnsure = Annotated[Literal["resend", "hold"] | None, BeforeValidator(spellings.as_choice)]
Traceparent = Annotated[str | None, PlainValidator(parse_traceparent), WithJsonSchema({})]
Attachments = Annotated[list[AttachmentRequest], Field(max_length=MAX_ATTACHMENTS), BeforeValidator(spellings.as_list)]
Subject = Annotated[str, Field(max_length=MAX_SUBJECT, json_schema_extra=ONE_LINE_SCHEMA), IS_ONE_LINE]
Body = Annotated[str, Field(max_length=MAX_BODY, json_schema_extra=NO_NUL_SCHEMA), HAS_NO_NUL]
# Of several BeforeValidators, the last runs first.
Headers = Annotated[
    dict[str, str],
    BeforeValidator(spellings.as_text_map),
    BeforeValidator(spellings.as_headers),
    _at_most(MAX_HEADERS),
    AfterValidator(check_headers),
    WithJsonSchema(
        {
            "type": "object",
            "maxProperties": MAX_HEADERS,
            "propertyNames": {"pattern": f"^{NAME_PATTERN}$"},
            "additionalProperties": {"type": "string", "maxLength": MAX_VALUE, **ONE_LINE_SCHEMA},
        }
    ),
]
Metadata = Annotated[
    dict[OneLine, Annotated[str, Field(max_length=MAX_METADATA_VALUE), HAS_NO_NUL]],
    BeforeValidator(spellings.as_text_map),
    _at_most(MAX_METADATA),
    WithJsonSchema(
        {
            "type": "object",
            "maxProperties": MAX_METADATA,
            "propertyNames": {"minLength": 1, "maxLength": MAX_ONE_LINE, **ONE_LINE_SCHEMA},
            "additionalProperties": {"type": "string", "maxLength": MAX_METADATA_VALUE, **NO_NUL_SCHEMA},
        }
    ),
]
