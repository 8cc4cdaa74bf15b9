"""What a mail says, as stored at acceptance. Every default is filled in, so every attempt sends the same bytes."""

from msgspec import Struct

# 2 names a file in its Content-Type too, and shows an invitation as a version of the body.
COMPOSER_VERSION = 2


class Mailbox(Struct, frozen=True, omit_defaults=True, gc=False):
    address: str  # The domain is lower-case ASCII (IDNA); the local part is quoted if SMTP needs that.
    name: str = ""


class Attachment(Struct, frozen=True, omit_defaults=True, gc=False):
    filename: str
    content_type: str
    base64: str  # Padded, with no line breaks.
    content_id: str | None = None  # Without angle brackets. Makes the file inline.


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

    @property
    def envelope_sender(self) -> str:
        return self.return_path or self.sender.address


def envelope(content: Content) -> list[str]:
    """Return every recipient once, ignoring case, in order and as first spelled."""
    addresses: dict[str, str] = {}
    for mailbox in (*content.to, *content.cc, *content.bcc):
        addresses.setdefault(mailbox.address.lower(), mailbox.address)
    return list(addresses.values())
