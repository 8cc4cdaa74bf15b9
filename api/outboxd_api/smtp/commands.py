"""Parses the arguments of MAIL, RCPT and AUTH. Each function returns a value or raises Refusal."""

import re
from base64 import b64decode

from outboxd.mail.addresses import parse_mailbox
from outboxd.mail.raw import MAX_RAW
from outboxd_api.smtp.replies import Refusal

TOO_LARGE = f"A mail may be at most {MAX_RAW} bytes."

# Clients also put a space after the colon, leave out the brackets, or put a name inside them.
_PATH = re.compile(r"(FROM|TO) ?: *(?:<(.*?)>|([^<\s]\S*))((?: +[A-Z0-9-]+(?:=\S*)?)*)", re.IGNORECASE | re.ASCII)
_SOURCE_ROUTE = re.compile(r"^@[^:@]+(?:,@[^:@]+)*:")
# We do not offer DSN, but some clients send its parameters anyway.
_IGNORED = {"FROM": {"SMTPUTF8", "AUTH", "RET", "ENVID"}, "TO": {"NOTIFY", "ORCPT"}}


def parse_mail(argument: str) -> tuple[str, int]:
    """Return the sender, which is empty for a bounce, and the size that the client announced, or zero."""
    path, parameters = _parse_path("MAIL", "FROM", argument)
    size = parameters.pop("SIZE", "0")
    if parameters.pop("BODY", "7BIT").upper() not in ("7BIT", "8BITMIME") or parameters:
        raise Refusal("555 5.5.4 MAIL takes SIZE, SMTPUTF8 and a BODY of 7BIT or 8BITMIME.")
    if not (size.isascii() and size.isdecimal()):
        raise Refusal("501 5.5.4 SIZE must be a number of bytes.")
    if int(size) > MAX_RAW:
        raise Refusal(f"552 5.3.4 {TOO_LARGE}")
    return path and _address_in(path, "501 5.1.7 The sender"), int(size)


def parse_rcpt(argument: str) -> str:
    path, parameters = _parse_path("RCPT", "TO", argument)
    if parameters:
        raise Refusal("555 5.5.4 RCPT takes no parameters.")
    return _address_in(path, "501 5.1.3 The recipient")


def decode_response(line: bytes) -> str:
    """Decode a client's answer to an AUTH challenge."""
    if line == b"*":
        raise Refusal("501 5.7.0 The login is cancelled.")
    try:
        return "" if line == b"=" else b64decode(line, validate=True).decode(errors="replace")
    except ValueError:
        raise Refusal("501 5.5.2 That is not base64.") from None


def plain_password(response: str) -> str:
    match response.split("\0"):
        case [_, _, password]:
            return password
    raise Refusal("501 5.5.2 AUTH PLAIN takes NUL, a user name, NUL and a password.")


def _parse_path(verb: str, keyword: str, argument: str) -> tuple[str, dict[str, str]]:
    found = _PATH.fullmatch(argument)
    if not found or found[1].upper() != keyword:
        raise Refusal(f"501 5.5.4 Write {verb} {keyword}:<ada@example.com>")
    pairs = (word.partition("=") for word in found[4].split())
    parameters = {name.upper(): value for name, _, value in pairs if name.upper() not in _IGNORED[keyword]}
    return (found[2] or found[3] or "").strip(), parameters


def _address_in(path: str, refusal: str) -> str:
    try:
        return parse_mailbox(_SOURCE_ROUTE.sub("", path)).address
    except ValueError as error:
        raise Refusal(f"{refusal} is not valid: {error}.") from None
