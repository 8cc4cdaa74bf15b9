"""One mail on its way to a relay: its bytes, its commands, and what each recipient has been told so far."""

import re

from msgspec import Struct

from outboxd.config.providers import SmtpSettings
from outboxd.delivery.results import Result, Verdict
from outboxd.mail.composer import compose
from outboxd_worker.providers.base import Feed, Mail
from outboxd_worker.providers.replies import cannot_compose, failure

BREAKS_A_COMMAND = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
BAD_ADDRESS = failure(Result.REFUSED, "The address holds a control character")
NEEDS_SMTPUTF8 = failure(Result.REFUSED, "An address is not ASCII, and the relay does not offer SMTPUTF8")


class Offers(Struct, frozen=True, gc=False):
    """The extensions in a relay's EHLO reply."""

    pipelining: bool
    smtputf8: bool
    eight_bit: bool
    size: int | None  # Zero: SIZE is offered, with no stated limit.


class Letter:
    __slots__ = ("asked", "body", "mail", "verdicts")

    def __init__(self, mail: Mail, body: bytes) -> None:
        self.mail = mail
        self.body = body
        self.asked: range | list[int] = range(len(mail.envelope))  # The envelope's index for each RCPT.
        self.verdicts: dict[int, Verdict] = {}  # Recipients that were turned down singly, by index.

    def commands(self, offers: Offers) -> list[str] | None:
        """MAIL, each RCPT, and DATA. If this relay cannot take the mail at all, report that and return None."""
        sender, recipients, size = self.mail.content.sender.address, self.mail.envelope, len(self.body)
        if offers.size and size > offers.size:
            self.end(failure(Result.REFUSED, f"The mail is {size} bytes, and the relay takes {offers.size} at most"))
            return None
        options = "" if offers.size is None else f" SIZE={size}"
        addresses = sender + "".join(recipients)
        if not (addresses.isascii() and addresses.isprintable() and self.body.isascii()):
            if not (recipients := self._carriable_recipients(offers)):
                return None
            if offers.smtputf8:
                options += " SMTPUTF8 BODY=8BITMIME" if offers.eight_bit else " SMTPUTF8"
        commands = [f"MAIL FROM:<{sender}>{options}\r\n"]
        for address in recipients:
            commands.append(f"RCPT TO:<{address}>\r\n")
        commands.append("DATA\r\n")
        return commands

    def _carriable_recipients(self, offers: Offers) -> list[str]:
        envelope = self.mail.envelope
        for_all = _obstacle(self.mail.content.sender.address, offers)
        if not (for_all or offers.smtputf8 or self.body.isascii()):
            for_all = NEEDS_SMTPUTF8  # Only an address in a header makes the composer leave ASCII.
        for index, address in enumerate(envelope):
            if obstacle := for_all or _obstacle(address, offers):
                self.verdicts[index] = obstacle
        self.asked = [index for index in range(len(envelope)) if index not in self.verdicts]
        if not self.asked:
            self.end_turned_down()
        return [envelope[index] for index in self.asked]

    def stuffed(self, start: int, end: int) -> bytes:
        """A slice of the body, with a dot added to each line that begins with one."""
        piece = self.body[start:end].replace(b"\n.", b"\n..")
        if piece[:1] == b"." and (start == 0 or self.body[start - 1 : start] == b"\n"):
            return b"." + piece
        return piece

    def all_turned_down(self) -> bool:
        return len(self.verdicts) == len(self.mail.envelope)

    def start_over(self) -> None:
        self.asked, self.verdicts = range(len(self.mail.envelope)), {}

    def end(self, verdict: Verdict) -> None:
        """Report the mail. `verdict` is for each recipient that has none of its own."""
        verdicts = [verdict] * len(self.mail.envelope)
        if self.verdicts:
            for index, own in self.verdicts.items():
                verdicts[index] = own
        self.mail.report(verdicts)

    def end_turned_down(self) -> None:
        self.mail.report([self.verdicts[index] for index in range(len(self.mail.envelope))])


def _obstacle(address: str, offers: Offers) -> Verdict | None:
    if BREAKS_A_COMMAND.search(address):
        return BAD_ADDRESS
    return None if offers.smtputf8 or address.isascii() else NEEDS_SMTPUTF8


class Letters:
    """A feed's mails, composed with one provider's headers."""

    def __init__(self, feed: Feed, settings: SmtpSettings) -> None:
        self._feed = feed
        self._headers = settings.headers
        self._dedupe_header = settings.dedupe_header
        self._ses_configuration_set = settings.ses_configuration_set

    def take(self) -> Letter | None:
        while (mail := self._feed.take()) is not None:
            headers = self._headers
            if self._dedupe_header:
                headers = headers | {self._dedupe_header: mail.dedupe_key}
            if self._ses_configuration_set:
                headers = headers | {
                    "X-SES-CONFIGURATION-SET": self._ses_configuration_set,
                    "X-SES-MESSAGE-TAGS": f"notification_id={mail.notification_id}",
                }
            try:
                return Letter(mail, compose(mail.content, mail.notification_id, headers))
            except Exception as error:
                mail.report([cannot_compose(error)] * len(mail.envelope))
        return None
