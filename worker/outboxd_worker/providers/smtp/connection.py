"""The SMTP provider. A link keeps one session, and replaces it when it is stale or due for renewal."""

from outboxd.config.providers import SmtpSettings
from outboxd.delivery.results import Verdict
from outboxd_worker.providers.base import Feed
from outboxd_worker.providers.smtp.handshake import Handshake
from outboxd_worker.providers.smtp.session import Session
from outboxd_worker.providers.smtp.transaction import Letter, Letters


class SmtpProvider:
    def __init__(self, settings: SmtpSettings) -> None:
        self._settings = settings
        self._handshake = Handshake(settings)

    def link(self) -> "SmtpLink":
        return SmtpLink(self._settings, self._handshake)

    async def close(self) -> None:
        """Links own the connections, so nothing is left to close."""


class SmtpLink:
    def __init__(self, settings: SmtpSettings, handshake: Handshake) -> None:
        self._settings, self._handshake = settings, handshake
        self._session: Session | None = None

    async def deliver(self, feed: Feed) -> None:
        letters = Letters(feed, self._settings)
        try:
            while letter := self._take_unsent() or letters.take():
                if session := await self._session_for(letter):
                    await session.send(letter, letters)
        finally:
            if letter := self._take_unsent():
                letter.mail.give_back()

    async def check(self) -> Verdict | None:
        opened = await self._handshake.open()
        if isinstance(opened, Verdict):
            return opened
        await opened.quit()
        return None

    async def close(self) -> None:
        if self._session:
            await self._session.quit()

    def _take_unsent(self) -> Letter | None:
        if not (self._session and (letter := self._session.unsent)):
            return None
        self._session.unsent = None
        letter.start_over()
        return letter

    async def _session_for(self, letter: Letter) -> Session | None:
        """A session that can send. If there is none to be had, this ends the letter."""
        if self._session and self._session.can_send():
            return self._session
        try:
            await self.close()  # First, because relays count our connections.
            opened = await self._handshake.open()
        except BaseException:
            letter.mail.give_back()
            raise
        if isinstance(opened, Verdict):
            letter.end(opened)
            return None
        self._session = opened
        return opened
