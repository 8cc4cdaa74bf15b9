"""Checking a request's JSON against a model, and the kinds of field that requests share."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails

from outboxd.errors import FieldError, InvalidFields
from outboxd.mail import spellings
from outboxd.mail.addresses import MAX_MAILBOX, format_mailbox, parse_mailbox
from outboxd.mail.content import Mailbox
from outboxd.mail.headers import CONTROLS, check_one_line

M = TypeVar("M", bound=BaseModel)

MAX_ERRORS = 20
MAX_FIELDS = 100
MAX_ONE_LINE = 255

_SHOWABLE_KEY = re.compile(r"[\w .$-]{1,64}")
# RFC 3339. Java leaves out zero seconds and adds [Europe/Paris]; Ruby ends with " +0100" or " UTC"; Postgres, with +01.
_TIME = re.compile(
    r"^((?:19[7-9][0-9]|2[0-9]{3})-[0-9]{2}-[0-9]{2}[Tt ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,12})?)?)"
    r" ?(?:[Zz]|UTC|([+-][0-9]{2}(?::?[0-5][0-9])?))(?:\[[A-Za-z0-9/_:+-]{1,64}\])?$"
)
_CAUSES = {
    "missing": "is required",
    "extra_forbidden": "is not a known field",
    "model_type": "must be an object",
    "dict_type": "must be an object",
    "list_type": "must be a list",
    "string_type": "must be a string",
    "string_unicode": "holds a lone surrogate, which is half of a character",
    "string_too_short": "must have {min_length} or more characters",
    "string_too_long": "must have at most {max_length} characters",
    "too_short": "must have {min_length} or more entries",
    "too_long": "must have at most {max_length} entries",
    "value_error": "{error}",
}


class FieldConflict(ValueError):
    """Lets a check across a model's fields name the one to change."""

    def __init__(self, cause: str, *location: str | int) -> None:
        super().__init__(cause)
        self.location = location


def _allow_null_where_optional(schema: dict[str, Any]) -> None:
    for name, field in schema["properties"].items():
        if name not in schema.get("required", ()) and {"type": "null"} not in field.get("anyOf", ()):
            notes = {key: field.pop(key) for key in ("title", "description", "examples", "default") if key in field}
            schema["properties"][name] = {"anyOf": [*field.get("anyOf", [field]), {"type": "null"}], **notes}


class RequestBody(BaseModel):
    """Types are strict, unknown fields are refused, and `null` is the same as leaving a field out."""

    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        hide_input_in_errors=True,
        json_schema_extra=_allow_null_where_optional,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, document: Any) -> Any:
        if not isinstance(document, dict):
            return document
        if len(document) > MAX_FIELDS:  # Or pydantic would build an error for each of millions.
            raise ValueError("has too many unknown fields")
        if None not in document.values():
            return document
        known = {field.alias or name for name, field in cls.model_fields.items()}
        return {key: value for key, value in document.items() if value is not None or key not in known}


def validate(model: type[M], document: Any) -> M:
    """Return `document` as a `model`, or raise InvalidFields, which names fields and causes and repeats no value."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        details = error.errors(include_url=False, include_input=False)
    raise InvalidFields([_field_error(detail) for detail in details[:MAX_ERRORS]])


def field_path(location: Iterable[str | int]) -> str:
    """Return a path such as `attachments[0].content`. A key that is not a plain name is shown as `*`."""
    steps = (
        f"[{step}]" if isinstance(step, int) else f".{step}" if _SHOWABLE_KEY.fullmatch(step) else ".*"
        for step in location
    )
    return "".join(steps).removeprefix(".") or "body"


def _field_error(detail: ErrorDetails) -> FieldError:
    location, context = detail["loc"], detail.get("ctx", {})
    if template := _CAUSES.get(detail["type"]):
        cause = template.format_map(context)
    else:
        cause = detail["msg"].replace("Input should", "must")
    if isinstance(conflict := context.get("error"), FieldConflict):
        location += conflict.location
    if location[-1:] == ("[key]",):
        location, cause = location[:-2], f"a key {cause}"
    return FieldError(field_path(location), cause)


def _check_no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold NUL (U+0000)")
    return text


def _parse_mailbox_field(value: object) -> Mailbox:
    if not isinstance(value, str):
        raise ValueError("must be a string, such as ada@example.com or Ada <ada@example.com>")
    return parse_mailbox(value)


def _parse_time(value: object) -> datetime:
    if not isinstance(value, str) or not (found := _TIME.fullmatch(value)):
        raise ValueError("must be an RFC 3339 time with an offset, from 1970 to 2999, such as 2030-01-31T09:00:00Z")
    try:
        return datetime.fromisoformat(found[1] + (found[2] or "Z")).astimezone(UTC)
    except ValueError:
        raise ValueError("is not a date and time that exists") from None


MAILBOX_SCHEMA = {"type": "string", "maxLength": MAX_MAILBOX, "pattern": f"^[^{CONTROLS}]+@[^{CONTROLS}@]+$"}

# Put these after a length limit, so that the limit is checked first: Annotated[str, Field(max_length=9), IS_ONE_LINE].
IS_ONE_LINE = AfterValidator(check_one_line)
HAS_NO_NUL = AfterValidator(_check_no_nul)
EMPTY_IS_NULL = BeforeValidator(spellings.none_if_empty)
ONE_LINE_SCHEMA: dict[str, Any] = {"pattern": f"^[^{CONTROLS}]*$"}
NO_NUL_SCHEMA: dict[str, Any] = {"pattern": r"^[^\x00]*$"}

OneLine = Annotated[str, Field(min_length=1, max_length=MAX_ONE_LINE, json_schema_extra=ONE_LINE_SCHEMA), IS_ONE_LINE]
MailboxField = Annotated[
    Mailbox, PlainValidator(_parse_mailbox_field), PlainSerializer(format_mailbox), WithJsonSchema(MAILBOX_SCHEMA)
]
Time = Annotated[
    datetime,
    PlainValidator(_parse_time),
    WithJsonSchema({"type": "string", "format": "date-time", "pattern": _TIME.pattern}),
]
