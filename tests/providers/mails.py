"""The worker's side of the provider interface, for tests."""

import random
from base64 import b64encode
from collections import deque
from uuid import uuid4

from outboxd.mail.content import COMPOSER_VERSION, Attachment, Content, Mailbox


def mailboxes(addresses):
    return [Mailbox(address) if isinstance(address, str) else address for address in addresses]


def attachment(size):
    return Attachment("data.bin", "application/octet-stream", b64encode(random.Random(1).randbytes(size)).decode())


class Mail:
    def __init__(self, *to, cc=(), bcc=(), envelope=None, allowed=True, **fields):
        defaults = {
            "composer": COMPOSER_VERSION,
            "date": 1_800_000_000,
            "sender": Mailbox("shop@example.com", "The Shop"),
            "subject": "Your order",
            "text": "It has shipped.\n",
        }
        to = mailboxes(to or ([] if cc or bcc else ["ann@example.org"]))
        self.content = content = Content(to=to, cc=mailboxes(cc), bcc=mailboxes(bcc), **defaults | fields)
        self.envelope = envelope or [mailbox.address for mailbox in content.to + content.cc + content.bcc]
        self.notification_id = self.dedupe_key = str(uuid4())
        self.allowed = allowed
        self.endings = []

    def may_send(self):
        return self.allowed

    def note_progress(self):
        pass

    def report(self, outcomes):
        assert len(outcomes) == len(self.envelope)
        self.endings.append(list(outcomes))

    def give_back(self):
        self.endings.append(None)

    def again(self):
        self.endings.clear()
        return self

    @property
    def outcomes(self):
        [outcomes] = self.endings  # Each mail is ended exactly once.
        return outcomes

    @property
    def outcome(self):
        [outcome] = set(self.outcomes)
        return outcome

    @property
    def summary(self):
        return "given back" if self.outcomes is None else " ".join(outcome.result for outcome in self.outcomes)


class MailSource:
    def __init__(self, *mails):
        self.waiting = deque(mails)

    def take(self):
        return self.waiting.popleft() if self.waiting else None


async def send(link, *mails):
    """Deliver the mails, and return how each ended."""
    await link.deliver(MailSource(*mails))
    return [mail.summary for mail in mails]
