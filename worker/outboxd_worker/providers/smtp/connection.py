"""The SMTP provider. A connection keeps one session, and replaces it when it is stale or due for renewal."""

from outboxd.config.providers import SmtpSettings
from outboxd.delivery.results import RecipientOutcome
from outboxd_worker.providers.base import MailSource
from outboxd_worker.providers.smtp.handshake import Handshake
from outboxd_worker.providers.smtp.session import Session
from outboxd_worker.providers.smtp.transaction import SmtpTransaction, SmtpTransactions


class SmtpProvider:
    def __init__(self, settings: SmtpSettings) -> None:
        self._settings = settings
        self._handshake = Handshake(settings)

    def connection(self) -> "SmtpConnection":
        return SmtpConnection(self._settings, self._handshake)

    async def close(self) -> None:
        """Do nothing: each connection closes its own session."""


class SmtpConnection:
    def __init__(self, settings: SmtpSettings, handshake: Handshake) -> None:
        self._settings, self._handshake = settings, handshake
        self._session: Session | None = None

    @property
    def is_open(self) -> bool:
        return bool(self._session and self._session.is_open)

    async def open(self) -> RecipientOutcome | None:
        await self.close()  # First, because relays count our connections.
        opened = await self._handshake.open()
        if isinstance(opened, RecipientOutcome):
            return opened
        self._session = opened
        return None

    async def deliver(self, source: MailSource) -> None:
        transactions = SmtpTransactions(source, self._settings)
        try:
            while transaction := self._take_unsent() or transactions.take():
                if session := await self._session_for(transaction):
                    await session.send(transaction, transactions)
        finally:
            if transaction := self._take_unsent():
                transaction.mail.give_back()

    async def check(self) -> RecipientOutcome | None:
        fault = await self.open()
        await self.close()
        return fault

    async def close(self) -> None:
        if self._session:
            await self._session.quit()

    def _take_unsent(self) -> SmtpTransaction | None:
        if not (self._session and (transaction := self._session.unsent)):
            return None
        self._session.unsent = None
        transaction.start_over()
        return transaction

    async def _session_for(self, transaction: SmtpTransaction) -> Session | None:
        """Return a session that can send. If none can be opened, report that for the mail and return None."""
        if self._session and self._session.can_send():
            return self._session
        try:
            fault = await self.open()
        except BaseException:
            transaction.mail.give_back()
            raise
        if fault:
            transaction.end(fault)
        return None if fault else self._session
