"""An attachment in a request, and its media type."""

import re
import string
from typing import Annotated

from pydantic import AfterValidator, Field

from outboxd.mail.content import Attachment
from outboxd.mail.validation import OneLine, RequestBody

MAX_BASE64 = 40 * 1024 * 1024

# Our own table: the standard library's differs between machines and between Python versions.
_TYPES = {
    "7z": "application/x-7z-compressed",
    "avif": "image/avif",
    "bmp": "image/bmp",
    "csv": "text/csv",
    "doc": "application/msword",
    "docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "eml": "message/rfc822",
    "epub": "application/epub+zip",
    "gif": "image/gif",
    "gz": "application/gzip",
    "heic": "image/heic",
    "htm": "text/html",
    "html": "text/html",
    "ics": "text/calendar",
    "jpeg": "image/jpeg",
    "jpg": "image/jpeg",
    "json": "application/json",
    "log": "text/plain",
    "m4a": "audio/mp4",
    "md": "text/markdown",
    "mov": "video/quicktime",
    "mp3": "audio/mpeg",
    "mp4": "video/mp4",
    "odp": "application/vnd.oasis.opendocument.presentation",
    "ods": "application/vnd.oasis.opendocument.spreadsheet",
    "odt": "application/vnd.oasis.opendocument.text",
    "pdf": "application/pdf",
    "pkpass": "application/vnd.apple.pkpass",
    "png": "image/png",
    "ppt": "application/vnd.ms-powerpoint",
    "pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    "rtf": "application/rtf",
    "svg": "image/svg+xml",
    "tar": "application/x-tar",
    "tif": "image/tiff",
    "tiff": "image/tiff",
    "tsv": "text/tab-separated-values",
    "txt": "text/plain",
    "vcf": "text/vcard",
    "wav": "audio/wav",
    "webp": "image/webp",
    "xls": "application/vnd.ms-excel",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "xml": "application/xml",
    "zip": "application/zip",
}

_BASE64_DIGITS = f"{string.ascii_letters}{string.digits}+/".encode()
_WITHOUT_WHITE_SPACE = str.maketrans("", "", " \t\r\n")

_TOKEN = r"[A-Za-z0-9!#$&^_.+-]+"
_PARAMETER = re.compile(rf'; *({_TOKEN}) *= *({_TOKEN}|"[ !#-<>-\[\]-~]*") *')
_CONTENT_TYPE = re.compile(rf"^ *({_TOKEN}/{_TOKEN}) *(?:{_PARAMETER.pattern})*(?:; *)?$")
_ID = r"[A-Za-z0-9!#$%&'*+/=^_`{|}~.@:-]+"
_CONTENT_ID = re.compile(rf"^(?:{_ID}|<{_ID}>)$")


def _clean_filename(filename: str) -> str:
    if filename.isspace():
        raise ValueError("must not be blank")
    return filename.strip()


def _clean_base64(text: str) -> str:
    """Check base64 and strip its white space, without decoding it: the composer sends these same characters."""
    if text.isascii():
        others = text.encode().translate(None, _BASE64_DIGITS).decode()
        padding = others.translate(_WITHOUT_WHITE_SPACE)
        if padding != others:
            text = text.translate(_WITHOUT_WHITE_SPACE)
        if len(text) % 4 == 0 and padding in ("", "=", "==") and text.endswith(padding):
            return text
    raise ValueError("must be padded base64 in the standard alphabet (A-Z, a-z, 0-9, + and /), with no data: prefix")


def _clean_content_type(text: str) -> str:
    match = _CONTENT_TYPE.fullmatch(text)
    if not match:
        raise ValueError("must be a media type, such as application/pdf or text/csv; charset=utf-8")
    parameters = [(name.lower(), value) for name, value in _PARAMETER.findall(text)]
    if len(dict(parameters)) < len(parameters):
        raise ValueError("gives a parameter twice")
    return match[1].lower() + "".join(f"; {name}={value}" for name, value in parameters)


def _clean_content_id(text: str) -> str:
    if not _CONTENT_ID.fullmatch(text):
        raise ValueError("must be ASCII letters, digits and marks such as . - _ @, with no spaces")
    return text.strip("<>")


Base64 = Annotated[
    str,
    Field(max_length=MAX_BASE64, json_schema_extra={"format": "byte", "pattern": r"^[A-Za-z0-9+/= \t\r\n]*$"}),
    AfterValidator(_clean_base64),
]
ContentType = Annotated[
    str,
    Field(max_length=255, json_schema_extra={"pattern": _CONTENT_TYPE.pattern}),
    AfterValidator(_clean_content_type),
]
ContentId = Annotated[
    str, Field(max_length=255, json_schema_extra={"pattern": _CONTENT_ID.pattern}), AfterValidator(_clean_content_id)
]


class AttachmentRequest(RequestBody):
    """A file to send with the message."""

    filename: Annotated[OneLine, AfterValidator(_clean_filename)] = Field(
        description="The name that the recipient sees, in any script.", examples=["invoice.csv"]
    )
    content: Base64 = Field(description="The file in base64. Line breaks are ignored.", examples=["dG90YWwKNDIK"])
    content_type: ContentType | None = Field(
        None,
        description="By default, chosen by the file name's extension. Text with no `charset` is labelled UTF-8.",
        examples=["text/csv; charset=utf-8"],
    )
    content_id: ContentId | None = Field(
        None, description='Makes the file inline: `logo` is shown by `<img src="cid:logo">`.', examples=["logo"]
    )

    def attachment(self) -> Attachment:
        _, dot, extension = self.filename.lower().rpartition(".")
        content_type = self.content_type or _TYPES.get(extension if dot else "", "application/octet-stream")
        if content_type.startswith("text/") and "; charset=" not in content_type:
            content_type += "; charset=utf-8"
        return Attachment(self.filename, content_type, self.content, self.content_id)
