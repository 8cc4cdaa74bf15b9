"""Mailboxes, read as people and mail libraries write them: `ada@example.com` or `Ada Lovelace <ada@example.com>`.

Only what cannot be an address is refused. Whether an unusual one takes mail is for the relay to say.
"""

import re
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address

import email_validator

from outboxd.mail import encoded_words
from outboxd.mail.content import Mailbox
from outboxd.mail.headers import ENCODED_WORD, check_one_line

MAX_MAILBOX = 1_000
MAX_NAME = 256
MAX_ADDRESS = 254  # Bytes: what SMTP's 256 leave between the angle brackets.

# These are domains such as .test and .local.
email_validator.SPECIAL_USE_DOMAIN_NAMES.clear()

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_ASCII_DOT_ATOM = re.compile(rf"{_ATOM}(?:\.{_ATOM})*")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_NAME_THEN_QUOTED_ADDRESS = re.compile(r'(.*?)<\s*("(?:[^"\\]|\\.)*"@[^<>"]*)>')
_ADDRESS_THEN_COMMENT = re.compile(r"([^()]*[^()\s])\s*\(([^()]*)\)")
_LABEL = r"(?!-)[a-z0-9_-]{1,63}(?<!-)"
_HOST_NAME = re.compile(rf"(?:{_LABEL}\.)*(?![0-9]+$){_LABEL}")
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
    name, address = _split(check_one_line(encoded_words.unfold(text)).strip())
    return Mailbox(_normal_address(address.strip()), _parse_name(name.strip()) if name else "")


def parse_address(text: str) -> str:
    """Like `parse_mailbox`, and drop any name."""
    return parse_mailbox(text).address


def parse_domain(text: str) -> str:
    """Return a domain as it is stored in addresses, or raise ValueError."""
    return parse_address(f"a@{text}").removeprefix("a@")


def parse_address_or_domain(text: str) -> str:
    """Return an address, or `@domain` for `@domain`, `*@domain` or a bare domain. A lone word is neither."""
    local_part, at, domain = text.rpartition("@")
    if local_part in ("", "*") and (at or "." in domain):
        return f"@{parse_domain(domain)}"
    return parse_address(text)


def format_mailbox(mailbox: Mailbox) -> str:
    """Return the mailbox as a person would write it. `parse_mailbox` reads it back."""
    name = mailbox.name
    if not name:
        return mailbox.address
    return f"{_quote(name) if _NEEDS_QUOTES.search(name) else name} <{mailbox.address}>"


def _quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _split(text: str) -> tuple[str, str]:
    """Return the name and the address."""
    if text.endswith(">") and "<" in text:
        if '"@' in text and (found := _NAME_THEN_QUOTED_ADDRESS.fullmatch(text)):  # The address may hold a "<".
            return found[1], found[2]
        name, _, address = text[:-1].rpartition("<")
        return name, address
    if text.endswith(")") and (found := _ADDRESS_THEN_COMMENT.fullmatch(text)):
        return found[2], found[1]
    return "", text


def _parse_name(name: str) -> str:
    if quoted := _QUOTED.fullmatch(name):
        name = _ESCAPED.sub(r"\1", quoted[1]).strip()
    elif "@" in name and ("<" in name or _ADDRESS_THEN_SEPARATOR.search(name)):
        raise ValueError(_SEVERAL)
    name = encoded_words.decode(name)
    if len(name) > MAX_NAME:
        raise ValueError(f"the name must have at most {MAX_NAME} characters")
    return name


def _normal_address(address: str) -> str:
    local_part, at, domain = address.rpartition("@")
    if not at:
        raise ValueError("must be an address with an @, such as ada@example.com or Ada <ada@example.com>")
    address = f"{_normal_local_part(local_part)}@{_normal_domain(domain)}"
    if len(address.encode()) > MAX_ADDRESS:
        raise ValueError(f"the address must have at most {MAX_ADDRESS} bytes")
    return address


def _normal_local_part(given: str) -> str:
    """Return it in quotes only if SMTP needs them, so that a mailbox has one spelling to suppress and search for."""
    quoted = _QUOTED.fullmatch(given)
    if not quoted and "@" in given:
        raise ValueError(_SEVERAL)
    text = _ESCAPED.sub(r"\1", quoted[1]) if quoted else given
    # Some servers decode an encoded-word even here, and would deliver to another address than the one we checked.
    if not ENCODED_WORD.search(text):
        if _is_dot_atom(text):
            return text
        # Real mailboxes have a dot in the wrong place, as in a..b or a.b., and their owners type no quotes.
        if (text and text.isprintable()) if quoted else _is_dot_atom(text.replace(".", "")):
            return _quote(text)
    raise ValueError("the part before the @ is not valid; write ada@example.com or Ada <ada@example.com>")


def _is_dot_atom(local_part: str) -> bool:
    if local_part.isascii():
        return _ASCII_DOT_ATOM.fullmatch(local_part) is not None
    try:
        email_validator.validate_email(f"{local_part}@a.io", check_deliverability=False)
    except email_validator.EmailNotValidError:
        return False
    return True


@lru_cache(maxsize=8192)
def _normal_domain(domain: str) -> str:
    domain = domain.removesuffix(".")
    with suppress(ValueError):  # The libraries' own texts quote the input.
        if domain.lower().startswith("[ipv6:") and domain.endswith("]") and "%" not in domain:
            return f"[IPv6:{IPv6Address(domain[6:-1])}]"
        if domain.startswith("[") and domain.endswith("]"):
            return f"[{IPv4Address(domain[1:-1])}]"
        if not domain.isascii():
            return email_validator.validate_email(f"a@{domain}", check_deliverability=False).ascii_domain
        if _HOST_NAME.fullmatch(domain.lower()):
            return domain.lower()
    raise ValueError("the part after the @ must be a domain name, such as example.com")
