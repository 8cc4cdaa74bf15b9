"""Mail transactions on one open connection.

Each reply calls the next step directly, with no task switch. Two mails can be under way: `_open`, which has had
no dot and so has certainly not been sent, and `_awaiting_reply`, which may have been. With PIPELINING (RFC 2920) one
write carries a body and the next envelope, so a mail costs one round trip.
"""

import asyncio
import re
from collections.abc import Sequence
from time import monotonic

from outboxd.config.providers import SmtpSettings
from outboxd.delivery.results import SPLIT_ENVELOPE, Blame, RecipientOutcome, Result
from outboxd_worker.providers.replies import failure
from outboxd_worker.providers.smtp.classify import Stage, classify_acceptance, classify_refusal, reply_text
from outboxd_worker.providers.smtp.protocol import ReplyProtocol
from outboxd_worker.providers.smtp.transaction import EhloExtensions, SmtpTransaction, SmtpTransactions

CHUNK = 262_144
QUIT_SECONDS = 2.0
EXIM_MAILS = 10
EXIM_ACCEPTANCE = re.compile(rb"250 OK id=\w{6}-\w{6,11}-\w{2,4}\b")


def _reply_starts(codes: range) -> frozenset[bytes]:
    return frozenset(b"%d%s" % (code, mark) for code in codes for mark in (b" ", b"-", b"\r", b""))


ACCEPTED = _reply_starts(range(200, 300))
GO_AHEAD = _reply_starts(range(354, 355))
REJECTED = _reply_starts(range(400, 600))


class Session(ReplyProtocol):
    _transactions: SmtpTransactions

    def __init__(
        self, transport: asyncio.Transport, extensions: EhloExtensions, settings: SmtpSettings, secrets: Sequence[str]
    ):
        waits = settings.timeout_seconds, settings.dot_timeout_seconds, settings.idle_seconds, QUIT_SECONDS
        super().__init__(transport, min(waits))
        self._extensions, self._settings, self._secrets = extensions, settings, secrets
        self._pipelining = extensions.pipelining
        self._mails_left = settings.renew_after_mails
        self._renew_at = monotonic() + settings.renew_after_seconds
        self._reused = False  # After one mail, a failure before the dot may only mean that the connection is stale.
        self._quitting = False
        self._done: asyncio.Future[None] | None = None
        self._open: SmtpTransaction | None = None
        self._awaiting_reply: SmtpTransaction | None = None
        self._commands: list[str] = []
        self._answered = 0  # How many of `_commands`.
        self._mail_refusal: RecipientOutcome | None = None
        self._last_acceptance = b"", RecipientOutcome(Result.SENT)
        self._may_be_exim = "renew_after_mails" not in settings.model_fields_set
        # The connection failed before this mail's dot, so it is tried on a new one.
        self.unsent: SmtpTransaction | None = None

    @property
    def is_open(self) -> bool:
        return not (self._quitting or self.closed.is_set())

    def can_send(self) -> bool:
        return self.is_open and not (self._reused and monotonic() >= self._renew_at)

    async def send(self, first: SmtpTransaction, transactions: SmtpTransactions) -> None:
        """Send `first`, then more until there are none or the connection ends."""
        self._transactions = transactions
        self._done = done = self._loop.create_future()
        self._progress_at = monotonic()
        try:
            self._begin(self._opening(first) or self._next_opening())
            await done
        except BaseException:
            self._stop()
            raise

    async def quit(self) -> None:
        if self._done:
            self._stop()
        elif self.is_open:
            self._say_quit()
        await self.closed.wait()

    # The envelope.

    def _opening(self, transaction: SmtpTransaction) -> bytes:
        """Make `transaction` the open mail and return its first write, or nothing if the relay cannot take it."""
        if (commands := transaction.commands(self._extensions)) is None:
            return b""
        self._open, self._commands, self._answered, self._mail_refusal = transaction, commands, 0, None
        self._mails_left -= 1
        return ("".join(commands) if self._pipelining else commands[0]).encode()

    def _next_opening(self) -> bytes:
        while self._mails_left and self._progress_at < self._renew_at and (transaction := self._transactions.take()):
            if opening := self._opening(transaction):
                return opening
        return b""

    def _begin(self, opening: bytes) -> None:
        if opening:
            self._on_reply = self._envelope_reply
            self._write(opening)
            return
        self._on_reply, self._reused = self._unexpected, True
        if not self._mails_left:
            self._say_quit()
        self._finish()

    def _envelope_reply(self, reply: bytes) -> None:
        """Handle the reply to MAIL or to a RCPT."""
        if reply[:4] not in ACCEPTED and not self._survives_refusal(reply):
            return
        self._answered = answered = self._answered + 1
        if answered == len(self._commands) - 1:
            self._on_reply = self._data_reply
        if not self._pipelining:
            self._write(self._commands[answered].encode())

    def _survives_refusal(self, reply: bytes) -> bool:
        """Record a refusal of MAIL or RCPT, and return whether the transaction goes on."""
        transaction = self._open
        assert transaction
        if self._mail_refusal and reply[:4] in REJECTED:
            return True  # Pipelined commands behind a refused MAIL say nothing of their own.
        if not (outcome := self._classify(Stage.RCPT if self._answered else Stage.MAIL, reply)):
            return False
        if self._answered:
            transaction.outcomes[transaction.asked[self._answered - 1]] = outcome
        else:
            self._mail_refusal = outcome
            transaction.outcomes = dict.fromkeys(transaction.asked, outcome) | transaction.outcomes
        if self._pipelining or not transaction.all_rejected():
            return True
        self._reset(outcome)
        return False

    def _data_reply(self, reply: bytes) -> None:
        transaction = self._open
        assert transaction
        if transaction.outcomes and transaction.all_rejected():
            if reply[:4] in REJECTED:
                self._reset(None)
            else:  # The relay wants a body for nobody. Hanging up is the one answer that cannot deliver anything.
                self._broken("The relay accepted DATA with no recipient")
        elif reply[:4] not in GO_AHEAD:
            if outcome := self._classify(Stage.DATA, reply):
                self._reset(outcome)
        elif transaction.outcomes and self._settings.dedupe_header:
            self._end_open(SPLIT_ENVELOPE)
            self._stop()
        elif len(transaction.body) <= CHUNK:
            self._write_dot(transaction.stuffed(0, CHUNK))
        else:
            self._on_reply = self._early_reply
            self._upload(transaction, 0)

    def _reset(self, outcome: RecipientOutcome | None) -> None:
        self._end_open(outcome)
        self._on_reply, self._reused = self._reset_reply, True
        self._write(b"RSET\r\n")

    def _reset_reply(self, reply: bytes) -> None:
        if reply[:4] in ACCEPTED:
            self._begin(self._next_opening())
        else:
            self._unexpected(reply)

    # The body.

    def _upload(self, transaction: SmtpTransaction, start: int) -> None:
        if start >= len(transaction.body):
            self._write_dot(b"")
        else:
            transaction.mail.note_progress()
            self._write(transaction.stuffed(start, start + CHUNK))
            self._once_writable(lambda: self._upload(transaction, start + CHUNK))

    def _early_reply(self, reply: bytes) -> None:
        if outcome := self._classify(Stage.DATA, reply):
            self._end_open(outcome)
            self._stop()

    def _write_dot(self, rest_of_body: bytes) -> None:
        transaction = self._open
        assert transaction
        transaction.body = b""  # So that two large bodies are never held at once.
        # Composing the next mail takes time, so do it first. Nothing slow may come between `may_send` and the dot.
        try:
            self._open = None
            opening = self._next_opening() if self._pipelining else b""
            allowed = transaction.mail.may_send()
        except BaseException:
            transaction.mail.give_back()
            raise
        if allowed:
            self._awaiting_reply, self._on_reply = transaction, self._dot_reply
            self._write(b"".join((rest_of_body, b".\r\n", opening)))
        else:
            transaction.mail.give_back()
            self.unsent, self._open = self._open, None
            self._stop()  # SMTP has no other way out of DATA.

    def _dot_reply(self, reply: bytes) -> None:
        transaction = self._awaiting_reply
        assert transaction
        if reply == self._last_acceptance[0] and reply:
            outcome = self._last_acceptance[1]
        elif reply[:4] in ACCEPTED:
            outcome = classify_acceptance(reply, self._secrets)
            self._last_acceptance = reply, outcome
            if self._may_be_exim:
                self._limit_if_exim(reply)
        elif reply[:4] in REJECTED:
            outcome = classify_refusal(Stage.DATA, reply_text(reply), self._secrets)
        else:
            return self._unexpected(reply)
        self._awaiting_reply, self._reused = None, True
        transaction.end(outcome)
        if outcome.result is Result.UNAVAILABLE:
            self._stop()
        elif self._open:
            self._on_reply = self._envelope_reply
        else:
            self._begin(self._next_opening())
        return None

    def _limit_if_exim(self, acceptance: bytes) -> None:
        """Renew early at Exim, which by default leaves all but a connection's first ten mails for its queue run."""
        self._may_be_exim = False
        if EXIM_ACCEPTANCE.match(acceptance):
            self._mails_left = max(0, EXIM_MAILS - (self._settings.renew_after_mails - self._mails_left))

    # Endings.

    def _classify(self, stage: Stage, reply: bytes) -> RecipientOutcome | None:
        """Classify a refusal that came before the dot. Return None if it has ended the whole session."""
        transaction = self._open
        assert transaction
        if reply[:4] not in REJECTED:
            self._unexpected(reply)
            return None
        outcome = classify_refusal(stage, reply_text(reply), self._secrets)
        unavailable = outcome.result is Result.UNAVAILABLE
        # 451 4.4.2 is how some relays hang up on an idle client. It can cross with our MAIL.
        hung_up = reply.startswith(b"421") or (stage is Stage.MAIL and reply.startswith(b"451 4.4.2"))
        if not outcome.hint and (unavailable or hung_up) and self._reused:
            self._broken(outcome.reply)
        elif not outcome.hint and hung_up and transaction.outcomes:
            # The relay hung up over this mail's bad recipients, and is otherwise healthy.
            self._end_open(RecipientOutcome(Result.DEFERRED, outcome.reply, outcome.cause, blame=Blame.RECIPIENT))
            self._stop()
        elif unavailable or hung_up:
            self._end_open(outcome)
            self._stop()
        else:
            return outcome
        return None

    def _unexpected(self, reply: bytes) -> None:
        self._broken(f'The relay answered out of turn: "{reply_text(reply)}"')

    def _broken(self, how: str) -> None:
        if transaction := self._awaiting_reply:
            self._awaiting_reply = None
            transaction.end(failure(Result.UNKNOWN, f"After the final dot: {how}", secrets=self._secrets))
            self.unsent, self._open = self._open, None
        elif self._open and self._reused and not self._open.all_rejected():
            self.unsent, self._open = self._open, None
        elif self._open:
            self._end_open(failure(Result.DEFERRED, f"Before the final dot: {how}", secrets=self._secrets))
        self._stop()

    def _end_open(self, outcome: RecipientOutcome | None) -> None:
        transaction = self._open
        assert transaction
        self._open, transaction.body = None, b""
        if outcome:
            transaction.end(outcome)
        else:
            transaction.end_rejected()

    def _stop(self) -> None:
        """Hang up, and end whatever is still under way."""
        self._abort()
        awaiting_reply, unsent_body, self._awaiting_reply, self._open = self._awaiting_reply, self._open, None, None
        if awaiting_reply:
            awaiting_reply.end(failure(Result.UNKNOWN, "After the final dot: The worker stopped waiting"))
        if unsent_body:
            unsent_body.mail.give_back()
        self._finish()

    def _finish(self) -> None:
        done, self._done = self._done, None
        if done and not done.done():
            done.set_result(None)

    def _crashed(self, error: Exception) -> None:
        self._abort()
        if self._done and not self._done.done():
            self._done.set_exception(error)  # `send` ends the mails, and raises it.

    def _say_quit(self) -> None:
        self._quitting, self._progress_at, self._on_reply = True, monotonic(), self._unexpected
        self._write(b"QUIT\r\n")

    def _timeout(self) -> float:
        if self._quitting:
            return QUIT_SECONDS
        if self._awaiting_reply:
            return self._settings.dot_timeout_seconds
        return self._settings.timeout_seconds if self._done else self._settings.idle_seconds

    def _timed_out(self) -> None:
        if self._done or self._quitting:
            self._broken("The relay did not answer in time")
        else:
            self._say_quit()
