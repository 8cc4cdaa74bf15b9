"""The MIME tree: mixed(alternative(text, related(html, inline files), invitation), attached files).

A level with only one part is left out.
"""

import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Iterator

from outboxd.mail import media_types
from outboxd.mail.composer.encodings import base64_lines, is_7bit, is_mostly_printable, quoted_printable, to_crlf, to_lf
from outboxd.mail.composer.header_lines import disposition_header, name_parameter
from outboxd.mail.content import Attachment, Content

Part = Iterable[bytes]  # Headers, an empty line and a body, in pieces.

MAX_INVITATION = 1024 * 1024  # Base64 digits. An invitation is in the mail twice, so a larger one is only attached.

_STARTS_WITH_HEADER = re.compile(rb"[!-9;-~]{1,76}:")


def body(content: Content, boundary: str) -> Part:
    """Return the MIME body. `boundary` must start with `=_`, which neither base64 nor quoted-printable can produce."""
    text, html = content.text, content.html
    if not content.attachments and (text is None or html is None):
        subtype, only = ("plain", text or "") if html is None else ("html", html)
        # A mail ends with a line break. In a multipart, the closing boundary brings it.
        return _text(subtype, only if only.endswith("\n") else f"{only}\n", None)

    inline: list[Part] = []
    attached: list[Part] = []
    invitation = _invitation(content)
    for file in content.attachments:
        # As text/calendar, the attached copy would be shown as a second invitation.
        content_type = "application/ics" if file is invitation else file.content_type
        part = _file(file, content_type, boundary, with_name=content.composer >= 2)
        (inline if file.content_id and html is not None else attached).append(part)
    versions = [] if text is None else [_text("plain", text, boundary)]
    if html is not None:
        related = [_text("html", html, boundary), *inline]
        versions.append(_multipart('related; type="text/html"', f"{boundary}.r", related))
    if invitation:
        head = f"Content-Type: {invitation.content_type}\r\nContent-Transfer-Encoding: base64\r\n\r\n"
        versions.append((head.encode(), *base64_lines(invitation.base64)))
    return _multipart("mixed", f"{boundary}.m", [_multipart("alternative", f"{boundary}.a", versions), *attached])


def _invitation(content: Content) -> Attachment | None:
    """Return the calendar file to show as a version of the body, which is where readers look for an invitation."""
    if content.composer < 2:
        return None
    found = [file for file in content.attachments if media_types.is_invitation(file.content_type)]
    return found[0] if len(found) == 1 and len(found[0].base64) <= MAX_INVITATION else None


def _multipart(subtype: str, boundary: str, parts: list[Part]) -> Iterator[bytes]:
    if len(parts) == 1:
        yield from parts[0]
        return
    yield f'Content-Type: multipart/{subtype};\r\n boundary="{boundary}"\r\n'.encode()
    for part in parts:
        yield f"\r\n--{boundary}\r\n".encode()
        yield from part
    yield f"\r\n--{boundary}--\r\n".encode()


def _text(subtype: str, text: str, boundary: str | None) -> Part:
    data = to_lf(text.encode())
    pieces: Iterable[bytes]
    if is_7bit(data) and not (boundary and boundary in text):
        encoding, pieces = "7bit", (to_crlf(data),)
    elif is_mostly_printable(data):  # Spam filters dislike seeing such text in base64.
        encoding, pieces = "quoted-printable", (quoted_printable(data),)
    else:
        encoding, pieces = "base64", base64_lines(b2a_base64(to_crlf(data), newline=False).decode())
    head = f"Content-Type: text/{subtype}; charset=utf-8\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n"
    return (head.encode(), *pieces)


def _file(file: Attachment, content_type: str, boundary: str, with_name: bool) -> Iterator[bytes]:
    encoding = "base64"
    pieces: Iterable[bytes] = base64_lines(file.base64)
    # MIME forbids base64 for these types. What cannot go as it is goes as plain bytes, under its own file name.
    if content_type.startswith(("message/", "multipart/")):
        if mail := _enclosed_mail(file, boundary):
            encoding, pieces = "7bit", (mail,)
        else:
            content_type = "application/octet-stream"
    if with_name:
        content_type += name_parameter(file.filename)
    head = f"Content-Type: {content_type}\r\nContent-Transfer-Encoding: {encoding}\r\n"
    if file.content_id:
        head += f"Content-ID: <{file.content_id}>\r\n"
    head += disposition_header("inline" if file.content_id else "attachment", file.filename)
    yield f"{head}\r\n".encode()
    yield from pieces


def _enclosed_mail(file: Attachment, boundary: str) -> bytes | None:
    if file.content_type.partition(";")[0] != "message/rfc822":
        return None
    mail = to_lf(a2b_base64(file.base64))
    if _STARTS_WITH_HEADER.match(mail) and is_7bit(mail) and boundary.encode() not in mail:
        return to_crlf(mail)
    return None
