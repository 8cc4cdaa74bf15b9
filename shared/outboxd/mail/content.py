"""What a mail says, as stored at acceptance. Every default is filled in, so every attempt sends the same bytes."""

from enum import IntFlag

from msgspec import Struct

# 2 names a file in its Content-Type too, and shows an invitation as a version of the body.
# 3 adds the headers for `unsubscribe_url`.
COMPOSER_VERSION = 3
MAX_STORED_AS_TEXT = 4 * 1024 * 1024  # JSON takes six bytes for a control character, so a larger body might not fit.


class Mailbox(Struct, frozen=True, omit_defaults=True, gc=False):
    address: str  # The domain is lower-case ASCII (IDNA); the local part is quoted if SMTP needs that.
    name: str = ""


class Attachment(Struct, frozen=True, omit_defaults=True, gc=False):
    filename: str
    content_type: str
    base64: str  # Padded, with no line breaks.
    content_id: str | None = None  # Without angle brackets. Makes the file inline.


class RawMime(Struct, frozen=True, omit_defaults=True, gc=False):
    """A mail as its caller composed it, in lines that end in CRLF."""

    head: bytes  # Without the headers that we remove.
    missing: list[str] = []  # The headers that the composer must add, in lower case.
    # The body is in one of these. JSON holds bytes as base64, which is a third larger and compresses badly.
    ascii_body: str = ""
    other_body: bytes = b""

    @classmethod
    def of(cls, head: bytes, missing: list[str], body: bytes) -> "RawMime":
        if len(body) <= MAX_STORED_AS_TEXT and body.isascii():
            return cls(head, missing, ascii_body=body.decode())
        return cls(head, missing, other_body=body)

    @property
    def body(self) -> bytes:
        return self.other_body or self.ascii_body.encode()


class Feature(IntFlag):
    """What a provider may lack, and some raw mail needs. The values are stored."""

    RAW = 1
    EIGHT_BIT = 2
    UTF8_ADDRESSES = 4


class Content(Struct, frozen=True, omit_defaults=True, gc=False):
    composer: int
    date: int  # Unix time.
    sender: Mailbox
    subject: str
    text: str | None = None
    html: str | None = None
    to: list[Mailbox] = []
    cc: list[Mailbox] = []
    bcc: list[Mailbox] = []
    reply_to: list[Mailbox] = []
    headers: dict[str, str] = {}
    attachments: list[Attachment] = []
    return_path: str | None = None  # The envelope sender, if it is not the sender's address.
    written_by_person: bool = False  # It is not marked Auto-Submitted.
    unsubscribe_url: str | None = None
    raw: RawMime | None = None  # If set, this is the mail, and `to` is its whole envelope.

    @property
    def envelope_sender(self) -> str:
        return self.return_path or self.sender.address


def envelope(content: Content) -> list[str]:
    """Return every recipient once, ignoring case, in order and as first spelled."""
    addresses: dict[str, str] = {}
    for mailbox in (*content.to, *content.cc, *content.bcc):
        addresses.setdefault(mailbox.address.lower(), mailbox.address)
    return list(addresses.values())


def features_needed(content: Content) -> int:
    """Return the features that a provider needs to carry this mail. Any provider can carry what we compose."""
    if not content.raw:
        return 0
    needs = Feature.RAW.value
    if not (content.raw.other_body.isascii() and content.raw.head.isascii()):
        needs |= Feature.EIGHT_BIT.value
    if not "".join([content.envelope_sender, *envelope(content)]).isascii():
        needs |= Feature.UTF8_ADDRESSES.value
    return needs
