"""Whether a server's refusal proves that a mailbox does not exist."""

import re

from outboxd.delivery.results import CauseCode

SUPPRESSING = (CauseCode.NO_SUCH_MAILBOX, CauseCode.COMPLAINT)
MAX_REPLY_LENGTH = 500

_NO_MAILBOX_CODES = {"5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10"}
_NO_MAILBOX_WORDS = re.compile(
    r"user unknown|unknown (user|recipient)|no such (user|mailbox|recipient)"
    r"|(user|mailbox|recipient|account) (does not exist|not found)|user doesn't have an? \S+ account|\(#5\.1\.1\)",
    re.IGNORECASE,
)
_ABOUT_SOMETHING_ELSE = re.compile(
    r"policy|spam|block|black ?list|denied|reputation|not (allowed|authori[sz]ed|permitted)"
    r"|\bsender\b|\bfrom address|\bmail from\b|preferences"
    r"|quota|\bfull\b|storage|too many|\brate\b|\blimit|throttl|temporar|try again later",
    re.IGNORECASE,
)
_CODES = re.compile(r"(?:(\d{3})[ -]#?)?([245]\.\d{1,3}\.\d{1,3}\b)?")


def proves_no_mailbox(reply: str) -> bool:
    """Return whether a reply, which starts with its codes, says that the mailbox does not exist.

    Strip addresses from it first, so that a crafted address cannot match these patterns.
    """
    codes = _CODES.match(reply)
    if not codes or _ABOUT_SOMETHING_ELSE.search(reply):
        return False
    if codes[2] in _NO_MAILBOX_CODES and codes[1] != "552":  # 552 means "full", in whatever language follows.
        return True
    says_no_more = codes[2] in (None, "5.0.0", *_NO_MAILBOX_CODES) and (codes[1] or "").startswith("55")
    return says_no_more and bool(_NO_MAILBOX_WORDS.search(reply))


def clean_reply(reply: str) -> str:
    """Return a provider's text as one short, printable line, without the words that hold an address or a link."""
    words = "".join(char if char.isprintable() else " " for char in reply[: 4 * MAX_REPLY_LENGTH]).split()
    return " ".join(word for word in words if "@" not in word and "://" not in word)[:MAX_REPLY_LENGTH]
