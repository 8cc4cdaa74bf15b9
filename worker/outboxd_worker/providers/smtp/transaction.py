"""One mail's SMTP transaction: its bytes, its commands, and each recipient's outcome so far."""

import re

from msgspec import Struct

from outboxd.config.providers import SmtpSettings
from outboxd.delivery.results import Blame, RecipientOutcome, Result
from outboxd.mail.composer import compose
from outboxd.mail.content import Feature
from outboxd_worker.providers.base import Mail, MailSource
from outboxd_worker.providers.replies import cannot_compose, failure
from outboxd_worker.providers.smtp.event_tags import ID, event_tags

BREAKS_A_COMMAND = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
DOT_STARTS_LINE = re.compile(rb"\n\.")  # Three times as fast as bytes.replace.
BAD_ADDRESS = failure(Result.REFUSED, "The address holds a control character", Blame.MAIL)
NEEDS_SMTPUTF8 = failure(Result.REFUSED, "An address is not ASCII, and the relay does not offer SMTPUTF8", Blame.MAIL)


class EhloExtensions(Struct, frozen=True, gc=False):
    """The extensions in a relay's EHLO reply."""

    pipelining: bool
    smtputf8: bool
    eight_bit: bool
    size: int | None  # Zero: SIZE is offered, with no stated limit.

    def lacking(self) -> int:
        return (0 if self.eight_bit else Feature.EIGHT_BIT.value) | (
            0 if self.smtputf8 else Feature.UTF8_ADDRESSES.value
        )


class SmtpTransaction:
    __slots__ = ("asked", "body", "mail", "outcomes")

    def __init__(self, mail: Mail, body: bytes) -> None:
        self.mail = mail
        self.body = body
        self.asked: range | list[int] = range(len(mail.envelope))  # The envelope's index for each RCPT.
        self.outcomes: dict[int, RecipientOutcome] = {}  # Recipients that were turned down singly, by index.

    def commands(self, extensions: EhloExtensions) -> list[str] | None:
        """Return MAIL, each RCPT, and DATA. If this relay cannot take the mail at all, end the mail and return None."""
        sender, recipients, size = self.mail.content.envelope_sender, self.mail.envelope, len(self.body)
        raw = self.mail.content.raw
        if raw and self.mail.needs & extensions.lacking():
            self.mail.pass_over(extensions.lacking())
            return None
        if extensions.size and size > extensions.size:
            words = f"The mail is {size} bytes, and the relay takes {extensions.size} at most"
            self.end(failure(Result.REFUSED, words, Blame.MAIL))
            return None
        options = "" if extensions.size is None else f" SIZE={size}"
        addresses = sender + "".join(recipients)
        if not (addresses.isascii() and addresses.isprintable() and self.body.isascii()):
            if not (recipients := self._sendable_recipients(extensions)):
                return None
            # An 8-bit body alone must not ask for SMTPUTF8, or the relay could pass it only to servers that offer that.
            if extensions.smtputf8 and not (raw and raw.head.isascii() and addresses.isascii()):
                options += " SMTPUTF8"
            if extensions.eight_bit and (raw or extensions.smtputf8):
                options += " BODY=8BITMIME"
        commands = [f"MAIL FROM:<{sender}>{options}\r\n"]
        for address in recipients:
            commands.append(f"RCPT TO:<{address}>\r\n")
        commands.append("DATA\r\n")
        return commands

    def _sendable_recipients(self, extensions: EhloExtensions) -> list[str]:
        envelope = self.mail.envelope
        for_all = _address_error(self.mail.content.envelope_sender, extensions)
        if not (for_all or extensions.smtputf8 or self.mail.content.raw or self.body.isascii()):
            for_all = NEEDS_SMTPUTF8  # Only an address in a header makes the composer leave ASCII.
        for index, address in enumerate(envelope):
            if error := for_all or _address_error(address, extensions):
                self.outcomes[index] = error
        self.asked = [index for index in range(len(envelope)) if index not in self.outcomes]
        if not self.asked:
            self.end_rejected()
        return [envelope[index] for index in self.asked]

    def stuffed(self, start: int, end: int) -> bytes:
        """Return a slice of the body, with a dot added to each line that begins with one."""
        piece = DOT_STARTS_LINE.sub(b"\n..", self.body[start:end])
        if piece[:1] == b"." and (start == 0 or self.body[start - 1 : start] == b"\n"):
            return b"." + piece
        return piece

    def all_rejected(self) -> bool:
        return len(self.outcomes) == len(self.mail.envelope)

    def start_over(self) -> None:
        self.asked, self.outcomes = range(len(self.mail.envelope)), {}

    def end(self, outcome: RecipientOutcome) -> None:
        """Report the mail. `outcome` is for each recipient that has none of its own."""
        outcomes = [outcome] * len(self.mail.envelope)
        if self.outcomes:
            for index, own in self.outcomes.items():
                outcomes[index] = own
        self.mail.report(outcomes)

    def end_rejected(self) -> None:
        self.mail.report([self.outcomes[index] for index in range(len(self.mail.envelope))])


def _address_error(address: str, extensions: EhloExtensions) -> RecipientOutcome | None:
    if BREAKS_A_COMMAND.search(address):
        return BAD_ADDRESS
    return None if extensions.smtputf8 or address.isascii() else NEEDS_SMTPUTF8


class SmtpTransactions:
    """Composes each mail from a source, with one provider's headers."""

    def __init__(self, source: MailSource, settings: SmtpSettings) -> None:
        self._source = source
        self._headers = settings.headers
        self._dedupe_header = settings.dedupe_header
        self._tags = event_tags(settings)

    def take(self) -> SmtpTransaction | None:
        while (mail := self._source.take()) is not None:
            headers = self._headers
            if self._dedupe_header:
                headers = headers | {self._dedupe_header: mail.dedupe_key}
            if self._tags:
                headers = headers | {name: tag.replace(ID, mail.notification_id) for name, tag in self._tags.items()}
            try:
                return SmtpTransaction(mail, compose(mail.content, mail.notification_id, headers))
            except Exception as error:
                mail.report([cannot_compose(error)] * len(mail.envelope))
        return None
