"""Shows raw MIME as the fields of any other mail, for people to read and for searches. It is never sent this way."""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress

from msgspec import structs

from outboxd.mail import encoded_words, mime
from outboxd.mail.content import Attachment, Content, Mailbox

MAX_READ = 2 * 1024 * 1024

_SHOWN_ELSEWHERE = {"from", "to", "cc", "reply-to", "subject", "mime-version"}


def readable(content: Content) -> Content:
    """Return the content with its text, HTML, headers and files. Only inline files keep their bytes."""
    if not content.raw:
        return content
    fields, _ = mime.split(content.raw.head)
    bodies: dict[str, list[str]] = {"text/plain": [], "text/html": []}
    files = []
    for part in mime.parts(fields, content.raw.body):
        if part.content_type in bodies and not part.filename:
            bodies[part.content_type].append(part._replace(data=part.data[:MAX_READ]).text())
        else:
            inline = b64encode(part.data).decode() if part.content_id else ""
            files.append(Attachment(part.filename or "(no name)", part.content_type, inline, part.content_id))
    to, cc, reply_to = (_mailboxes(fields, name) for name in ("to", "cc", "reply-to"))
    named = {mailbox.address.lower() for mailbox in to + cc}
    return structs.replace(
        content,
        raw=None,
        text="\n".join(bodies["text/plain"]).replace("\r\n", "\n") or None,
        html="\n".join(bodies["text/html"]) or None,
        to=to,
        cc=cc,
        bcc=[mailbox for mailbox in content.to if mailbox.address.lower() not in named],
        reply_to=reply_to,
        headers={
            field.line[: len(field.name)].decode(): encoded_words.decode(field.value)
            for field in fields
            if field.name not in _SHOWN_ELSEWHERE and not field.name.startswith("content-")
        },
        attachments=files,
    )


def mailboxes_in(content: Content) -> Iterator[Mailbox]:
    """Yield the mailboxes of a mail's envelope and of all its headers."""
    yield from (content.sender, *content.to, *content.cc, *content.bcc, *content.reply_to)
    raw_fields = mime.split(content.raw.head)[0] if content.raw else []
    for value in (*content.headers.values(), *(field.value for field in raw_fields)):
        with suppress(ValueError):  # Most headers are no lists of addresses.
            yield from mime.mailboxes(value) if "@" in value else ()


def texts_in(content: Content) -> Iterator[str]:
    """Yield all that a mail says, but for what is inside its files."""
    if content.raw:
        yield from (part.decode(errors="replace") for part in (content.raw.head, content.raw.body))
    shown = readable(content)
    yield from (text for mailbox in mailboxes_in(content) for text in (mailbox.address, mailbox.name))
    yield from (shown.subject, shown.text or "", shown.html or "", shown.envelope_sender, *shown.headers.values())
    yield from (text for file in shown.attachments for text in (file.filename, file.content_id or ""))


def _mailboxes(fields: list[mime.HeaderField], name: str) -> list[Mailbox]:
    with suppress(ValueError):  # With an explicit envelope, these headers were never checked.
        return mime.mailboxes(mime.value_of(fields, name))
    return []
