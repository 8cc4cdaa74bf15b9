"""The media type of an attached file, from what the caller said, the file's name and its bytes."""

import codecs
import re
from binascii import a2b_base64

UNKNOWN = "application/octet-stream"
CALENDAR = "text/calendar"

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
    "ical": CALENDAR,
    "ics": CALENDAR,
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

_TOKEN = r"[A-Za-z0-9!#$&^_.+-]+"
_PARAMETER = re.compile(rf'; *({_TOKEN}) *= *({_TOKEN}|"[ !#-<>-\[\]-~]*") *')
_CONTENT_TYPE = re.compile(rf" *({_TOKEN}/{_TOKEN}) *(?:{_PARAMETER.pattern})*(?:; *)?")
# Libraries add the file's name, in any encoding. The composer writes its own.
_NAME_PARAMETER = re.compile(r';\s*name[*0-9]* *= *(?:"(?:[^"\\]|\\.)*" *|[^;"]*)|("[^"]*")', re.IGNORECASE)

_BLOCK = 256 * 1024  # Base64 digits.
# Libraries give these labels without looking at the file.
_DEFAULT_CHARSETS = ("utf-8", "utf8", "us-ascii")
# UTF-32's mark begins with UTF-16's, so it is tried first.
_MARKED_CHARSETS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_METHOD = re.compile(rb"^METHOD(?:;[^:\n]*)?:[ \t]*([A-Z-]{1,40})[ \t]*\r?$", re.IGNORECASE | re.MULTILINE)


def parse(content_type: str) -> tuple[str, dict[str, str]]:
    """Return the type and its parameters but `name`, or raise ValueError."""
    content_type = _NAME_PARAMETER.sub(r"\1", content_type)
    match = _CONTENT_TYPE.fullmatch(content_type)
    if not match:
        raise ValueError("must be a media type, such as application/pdf or text/csv; charset=utf-8")
    given = _PARAMETER.findall(content_type)
    parameters = {name.lower(): value for name, value in given}
    if len(parameters) < len(given):
        raise ValueError("gives a parameter twice")
    return match[1].lower(), parameters


def choose(content_type: str | None, filename: str, base64: str) -> str:
    """Return the Content-Type to send a file with."""
    _, dot, extension = filename.lower().rpartition(".")
    by_name = _TYPES.get(extension if dot else "", UNKNOWN)
    media_type, parameters = parse(content_type or by_name)
    if media_type == "application/ics" or (media_type, by_name) == (UNKNOWN, CALENDAR):
        media_type = CALENDAR
    if media_type.startswith("text/") and parameters.get("charset", "utf-8").strip('"').lower() in _DEFAULT_CHARSETS:
        parameters.pop("charset", None)
        if charset := _charset(base64):
            parameters["charset"] = charset
    # Readers show an invitation only if this parameter is there and agrees with the file (RFC 6047, 2.4).
    if media_type == CALENDAR and (method := _METHOD.search(a2b_base64(base64[:_BLOCK]))):
        parameters["method"] = method[1].decode().upper()
    return media_type + "".join(f"; {name}={value}" for name, value in parameters.items())


def is_invitation(content_type: str) -> bool:
    """Return whether this is a calendar file that invites, answers or cancels. `PUBLISH` only offers a download."""
    media_type, parameters = parse(content_type)
    return media_type == CALENDAR and parameters.get("method", "PUBLISH").strip('"').upper() != "PUBLISH"


def _charset(base64: str) -> str | None:
    """Return the charset that the bytes prove, or None. A wrong label is worse than none, so nothing is guessed."""
    start = a2b_base64(base64[:8])
    for charset, marks in _MARKED_CHARSETS.items():
        if start.startswith(marks):
            return charset
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for at in range(0, len(base64), _BLOCK):
            text = decoder.decode(a2b_base64(base64[at : at + _BLOCK]), final=at + _BLOCK >= len(base64))
            if "\0" in text or "\x1b$" in text:  # Unmarked UTF-16 and ISO-2022 can pass for UTF-8.
                return None
    except UnicodeDecodeError:
        return None
    return "utf-8"
