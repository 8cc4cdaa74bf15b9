"""An attachment in a request."""

import re
import string
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from outboxd.mail import encoded_words, media_types
from outboxd.mail.content import Attachment
from outboxd.mail.validation import EMPTY_IS_NULL, IS_ONE_LINE, ONE_LINE_SCHEMA, OneLine, RequestBody

MAX_BASE64 = 40 * 1024 * 1024
MAX_ENCODED_FILENAME = 4_000

_BASE64_DIGITS = f"{string.ascii_letters}{string.digits}+/".encode()
_TO_STANDARD = str.maketrans("-_", "+/", " \t\r\n")
_DATA_URL = re.compile(r"data:[ -+\--~]{0,255};base64,")
# The digits that an encoder can end on, by how many are left over after the last group of four.
_LAST_DIGITS = {2: "AQgw", 3: "AEIMQUYcgkosw048"}

_ID = r"[A-Za-z0-9!#$%&'*+/=^_`{|}~.@:-]+"
_CONTENT_ID = re.compile(rf"^(?:{_ID}|<{_ID}>)?$")


def _decode_filename(value: object) -> object:
    if isinstance(value, str) and len(value) <= MAX_ENCODED_FILENAME:
        return encoded_words.decode(encoded_words.unfold(value))
    return value


def _clean_filename(filename: str) -> str:
    if filename.isspace():
        raise ValueError("must not be blank")
    return filename.strip()


def clean_base64(text: str) -> str:
    """Return standard, padded base64 on one line, without decoding it: the composer sends these same characters."""
    if prefix := _DATA_URL.match(text):
        text = text[prefix.end() :]
    if text.isascii():
        others = text.encode().translate(None, _BASE64_DIGITS).decode()
        if others.strip("="):
            text = text.translate(_TO_STANDARD)
        padding = others.translate(_TO_STANDARD).replace("+", "").replace("/", "")
        left_over = len(text) % 4
        if not left_over and padding in ("", "=", "==") and text.endswith(padding):
            return text
        # Without padding, only what an encoder could have written is taken, or plain text would pass for base64.
        if left_over and not padding and " " not in others and text[-1] in _LAST_DIGITS.get(left_over, ""):
            return text + "=" * (4 - left_over)
    raise ValueError("must be the file's bytes in base64")


def _check_content_type(text: str) -> str:
    media_types.parse(text)
    return text


def _clean_content_id(text: str) -> str:
    if not _CONTENT_ID.fullmatch(text):
        raise ValueError("must be ASCII letters, digits and marks such as . - _ @, with no spaces")
    return text.strip("<>")


Filename = Annotated[OneLine, AfterValidator(_clean_filename), BeforeValidator(_decode_filename)]
Base64 = Annotated[
    str, Field(max_length=MAX_BASE64, json_schema_extra={"format": "byte"}), AfterValidator(clean_base64)
]
ContentType = Annotated[
    str, Field(max_length=255, json_schema_extra=ONE_LINE_SCHEMA), IS_ONE_LINE, AfterValidator(_check_content_type)
]
ContentId = Annotated[
    str, Field(max_length=255, json_schema_extra={"pattern": _CONTENT_ID.pattern}), AfterValidator(_clean_content_id)
]


class AttachmentRequest(RequestBody):
    """A file to send with the message."""

    filename: Filename = Field(description="The name that the recipient sees, in any script.", examples=["invoice.csv"])
    content: Base64 = Field(description="The file in base64. Line breaks are ignored.", examples=["dG90YWwKNDIK"])
    content_type: Annotated[ContentType | None, EMPTY_IS_NULL] = Field(
        None,
        description="By default, chosen by the file name's extension. Text is labelled UTF-8 only if it is UTF-8, so "
        "name any other `charset`. A calendar file gets its `method` from its own `METHOD` line.",
        examples=["text/csv; charset=utf-8"],
    )
    content_id: Annotated[ContentId | None, EMPTY_IS_NULL] = Field(
        None, description='Makes the file inline: `logo` is shown by `<img src="cid:logo">`.', examples=["logo"]
    )

    @model_validator(mode="after")
    def _choose_content_type(self) -> Self:
        # It may read the whole file, so it is done here and not in the transaction that stores the message.
        self.content_type = media_types.choose(self.content_type, self.filename, self.content)
        return self

    def attachment(self) -> Attachment:
        assert self.content_type
        return Attachment(self.filename, self.content_type, self.content, self.content_id)
