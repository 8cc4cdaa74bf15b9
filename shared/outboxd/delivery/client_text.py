"""Providers' replies and causes as API clients and their webhooks get them.

Clients learn what happened to their mail, and nothing about the operator's network or its logins.
"""

import re
from collections.abc import Collection

from outboxd.delivery.results import CauseCode

UNAVAILABLE = "the provider was unavailable"

# 421 ends the connection whatever command it answers, and an answer out of turn may be a greeting.
_ABOUT_THE_CONNECTION = re.compile(r"(?:^|(?<=: ))(?:421\b|The relay answered out of turn).*")
_HOST = re.compile(
    r"""
    (?P<keep> https?://\S+ | (?<![^\s<])[^\s<@]+@[^\s>]+ )
    | \b\d{1,3}(?:\.\d{1,3}){3}\b
    | (?<![\w:]) (?:IPv6:)? (?=[0-9a-f:]*::|(?:[0-9a-f]+:){7}) [0-9a-f]*(?::[0-9a-f.]*){2,8} (?![\w:])
    | (?<![\w.-]) (?:[\w-]+\.)+ [a-z][\w-]*[a-z0-9]\b
    """,
    re.IGNORECASE | re.VERBOSE,
)


def cause_for_client(cause: str | None, code: CauseCode | None = None) -> str | None:
    """Hide a cause that is about the connection. Causes lose dotted host names, but not logins or short names."""
    return cause and (UNAVAILABLE if code is CauseCode.UNAVAILABLE else _ABOUT_THE_CONNECTION.sub(UNAVAILABLE, cause))


def reply_for_client(reply: str, own_domains: Collection[str]) -> str:
    """Return the reply to a mail without host names and IP addresses. `own_domains` are those of its addresses."""

    def mask(found: re.Match[str]) -> str:
        return found[0] if found["keep"] or found[0].lower() in own_domains else "[host]"

    return _HOST.sub(mask, _ABOUT_THE_CONNECTION.sub(UNAVAILABLE, reply))
