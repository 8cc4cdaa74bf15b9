"""The rules for mail headers, and which ones a caller may set."""

import re
from collections.abc import Mapping

from outboxd.mail.content import Content

MAX_LINE = 998  # RFC 5322, without the CRLF.
MAX_HEADERS = 50
MAX_VALUE = 8_000
MAX_TOTAL = 32_000
MAX_ID = 900
NAME_PATTERN = "[!-9;-~]{1,76}"
# Every control but tab. With the last two, that is all that any library takes for the end of a line.
CONTROLS = r"\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029"
ENCODED_WORD = re.compile(r"=\?[^?]*\?[BbQq]\?")
MESSAGE_ID = "Message-ID"
# The names, in lower case, of headers that give orders to a provider.
PROVIDER_CONTROL = (
    r"resend-.*|x-(smtpapi|msys-api|sender|receiver)|x-(ses|pm|sg|mailgun|mc|mj|mailjet|sib|mailin|ms-exchange)-.*"
)

_NAME = re.compile(NAME_PATTERN)
_NOT_ONE_LINE = re.compile(rf"[{CONTROLS}\ud800-\udfff]")
_WORD = re.compile(r"[ \t]*[^ \t]+|[ \t]+")
_FOLD_BETWEEN_BRACKETS = re.compile(r"(?<=>)(,?) ?\r?\n[ \t]+(?=<)")
_ID = r"[!-;=?A-~]+@[!-;=?-~]+"
_MESSAGE_ID = re.compile(f"<{_ID}>")
_ID_WITHOUT_BRACKETS = re.compile(rf"(?<!\S){_ID}(?!\S)")

_OURS = re.compile(
    r"from|to|cc|bcc|reply-to|subject|date|message-id|mime-version|x-notification-id"
    r"|content-(type|transfer-encoding|encoding|disposition|id|length|md5)"
)
# These say who sent or handled a mail, or give orders to a provider.
_RESERVED = re.compile(
    r"sender|return-path|received|received-spf|delivered-to|apparently-to|authentication-results"
    rf"|(resent|dkim|domainkey|arc)-.*|{PROVIDER_CONTROL}"
)
# Programs read these, and do not decode encoded-words in them.
_MACHINE_READ = re.compile(r"in-reply-to|references|auto-submitted|content-language|list-(?!id$).*")


def check_one_line(text: str) -> str:
    if not text.isprintable() and (found := _NOT_ONE_LINE.search(text)):
        raise ValueError(f"must be one line with no control characters, but holds U+{ord(found[0]):04X}")
    return text


def needs_encoding(text: str) -> bool:
    """Return whether `text` must be encoded to appear unchanged in a header."""
    return not text.isascii() or ("=?" in text and ENCODED_WORD.search(text) is not None)


def words(value: str) -> list[str]:
    """Split `value` wherever a header may be folded: before each run of white space."""
    return _WORD.findall(value)


def can_fold(name: str, value: str) -> bool:
    room = MAX_LINE - len(name) - len(": ")
    return len(value) <= room or max(map(len, words(value))) <= room


def is_ours(name: str) -> bool:
    """Return whether the composer writes this header itself."""
    return _OURS.fullmatch(name.lower()) is not None


def check_header_syntax(headers: dict[str, str]) -> dict[str, str]:
    """Return the headers with their values trimmed, or raise ValueError with a cause that repeats no value."""
    if len(headers) > MAX_HEADERS:
        raise ValueError(f"must have at most {MAX_HEADERS} entries")
    if sum(map(len, headers.values())) > MAX_TOTAL:
        raise ValueError(f"must have at most {MAX_TOTAL} characters in all values together")
    checked: dict[str, str] = {}
    seen: set[str] = set()
    for name, value in headers.items():
        if not _NAME.fullmatch(name):
            raise ValueError("a header's name must be 1 to 76 ASCII characters, with no space, colon or control")
        if name.lower() in seen:
            raise ValueError(f"{name} is given twice; header names ignore case")
        seen.add(name.lower())
        try:
            checked[name] = _check_value(name, value)
        except ValueError as error:
            raise ValueError(f"{name} {error}") from None
    return checked


def check_headers(headers: dict[str, str]) -> dict[str, str]:
    """Like `check_header_syntax`, and also refuse the headers that a caller may not set."""
    checked: dict[str, str] = {}
    for name, value in check_header_syntax(headers).items():
        lower = name.lower()
        if lower == "message-id":
            checked |= {MESSAGE_ID: _check_message_id(value)} if value else {}
        elif lower == "return-path":
            raise ValueError(f"{name} is reserved: use the field return_path")
        elif is_ours(name):
            raise ValueError(f"{name} is reserved: outboxd writes it from the message's own fields")
        elif _RESERVED.fullmatch(lower):
            raise ValueError(f"{name} is reserved for mail servers and providers")
        else:
            checked[name] = _with_brackets(value) if lower in ("in-reply-to", "references") else value
    return checked


def _with_brackets(ids: str) -> str:
    """Some libraries give message IDs without their angle brackets, and readers do not thread by those."""
    return _ID_WITHOUT_BRACKETS.sub(lambda found: f"<{found[0]}>" if len(found[0]) <= MAX_ID else found[0], ids)


def _check_message_id(value: str) -> str:
    value = _with_brackets(value)
    if len(value) > MAX_ID or needs_encoding(value) or not _MESSAGE_ID.fullmatch(value):
        raise ValueError(f"Message-ID must be one ID such as <order-1042@example.com>, of up to {MAX_ID} characters")
    return value


def _check_value(name: str, value: str) -> str:
    if len(value) > MAX_VALUE:
        raise ValueError(f"must have at most {MAX_VALUE} characters")
    # A References header that was read from another mail still has its folds.
    value = check_one_line(_FOLD_BETWEEN_BRACKETS.sub(r"\1 ", value)).strip()
    if needs_encoding(value):
        if _MACHINE_READ.fullmatch(name.lower()):
            raise ValueError("must be plain ASCII with no encoded-word; percent-encode a URL")
    elif not can_fold(name, value):
        raise ValueError(f"has a word too long for a mail's line of {MAX_LINE} characters")
    return value


def identity_headers(content: Content, notification_id: str) -> dict[str, str]:
    """Return the headers that identify a mail."""
    message_id = content.headers.get(MESSAGE_ID) or f"<{notification_id}@{content.sender.address.rpartition('@')[2]}>"
    return {MESSAGE_ID: message_id, "X-Notification-Id": notification_id}


def unsubscribe_headers(content: Content) -> dict[str, str]:
    """Return the headers of RFC 8058, if the mail has a link. They replace any others of their names."""
    if not content.unsubscribe_url:
        return {}
    return {"List-Unsubscribe": f"<{content.unsubscribe_url}>", "List-Unsubscribe-Post": "List-Unsubscribe=One-Click"}


def merge_headers(content: Content, provider_headers: Mapping[str, str]) -> dict[str, str]:
    """Return Auto-Submitted, the caller's, the provider's and the unsubscribe headers. The last of a name wins.

    This decides a mail's bytes, so a change needs a new COMPOSER_VERSION.
    """
    merged = {} if content.written_by_person else {"auto-submitted": ("Auto-Submitted", "auto-generated")}
    for headers in (content.headers, provider_headers, unsubscribe_headers(content)):
        # Sorted, because a map's order may not survive storage.
        merged |= {name.lower(): (name, headers[name]) for name in sorted(headers) if not is_ours(name)}
    return dict(merged.values())
