"""Mailboxes, read as people write them: `ada@example.com` or `Ada Lovelace <ada@example.com>`."""

import re
from functools import lru_cache

import email_validator

from outboxd.mail.content import Mailbox
from outboxd.mail.headers import check_one_line

MAX_MAILBOX = 1_000
MAX_NAME = 256
MAX_ADDRESS = 254  # Bytes: what SMTP's 256 leave between the angle brackets.

# Whether a domain such as .test or .local takes mail is for the relay to say.
email_validator.SPECIAL_USE_DOMAIN_NAMES.clear()

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_ASCII_LOCAL_PART = re.compile(rf"{_ATOM}(?:\.{_ATOM})*")
_QUOTED_NAME = re.compile(r'"((?:[^"\\]|\\.)*)"')
_ESCAPED = re.compile(r"\\(.)")
_NEEDS_QUOTES = re.compile(r'[()<>\[\]:;@\\,."\t]|  ')
_ADDRESS_THEN_SEPARATOR = re.compile(r"@[^@,;]*[,;]")

_SEVERAL = "must be one address; give several as a list, and put a name that holds an address in double quotes"


def parse_mailbox(text: str) -> Mailbox:
    """Read one mailbox, or raise ValueError with a cause that repeats none of `text`.

    Commas never separate addresses. If they did, whoever types an address into a caller's form could add recipients.
    """
    if len(text) > MAX_MAILBOX:
        raise ValueError(f"must have at most {MAX_MAILBOX} characters")
    text = check_one_line(text).strip()
    if text.endswith(">") and "<" in text:
        name, _, address = text[:-1].rpartition("<")
        return Mailbox(_parse_address(address.strip()), _parse_name(name.strip()))
    return Mailbox(_parse_address(text))


def format_mailbox(mailbox: Mailbox) -> str:
    """Return the mailbox as a person would write it. `parse_mailbox` reads it back."""
    name = mailbox.name
    if not name:
        return mailbox.address
    if _NEEDS_QUOTES.search(name):
        name = '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return f"{name} <{mailbox.address}>"


def _parse_name(name: str) -> str:
    if quoted := _QUOTED_NAME.fullmatch(name):
        name = _ESCAPED.sub(r"\1", quoted[1]).strip()
    elif "@" in name and ("<" in name or _ADDRESS_THEN_SEPARATOR.search(name)):
        raise ValueError(_SEVERAL)
    if len(name) > MAX_NAME:
        raise ValueError(f"the name must have at most {MAX_NAME} characters")
    return name


def _parse_address(address: str) -> str:
    local_part, at, domain = address.rpartition("@")
    if not at:
        raise ValueError("must be an address with an @, such as ada@example.com or Ada <ada@example.com>")
    if "@" in local_part:
        raise ValueError(_SEVERAL)
    # Some servers decode an encoded-word even here, and would deliver to another address than the one we checked.
    if "=?" in local_part or not (_ASCII_LOCAL_PART.fullmatch(local_part) or _is_local_part(local_part)):
        raise ValueError("the part before the @ is not valid; write ada@example.com or Ada <ada@example.com>")
    address = f"{local_part}@{_ascii_domain(domain)}"
    if len(address.encode()) > MAX_ADDRESS:
        raise ValueError(f"the address must have at most {MAX_ADDRESS} bytes")
    return address


def _is_local_part(local_part: str) -> bool:
    try:
        email_validator.validate_email(f"{local_part}@a.io", check_deliverability=False)
    except email_validator.EmailNotValidError:
        return False
    return True


@lru_cache(maxsize=8192)
def _ascii_domain(domain: str) -> str:
    try:
        return email_validator.validate_email(f"a@{domain}", check_deliverability=False).ascii_domain
    except email_validator.EmailNotValidError:
        # The library's own text quotes the input.
        raise ValueError("the part after the @ must be a domain name, such as example.com") from None
