"""The open connections of one process: their number, their timeouts and their drain."""

import asyncio
import ssl
import time
from typing import NoReturn

from prometheus_client import Gauge

from outboxd.runtime.logs import describe_error, log
from outboxd_api.smtp.channel import Channel, timed_out
from outboxd_api.smtp.replies import Hangup
from outboxd_api.smtp.session import Session
from outboxd_api.smtp.submitter import Submitter

ACCOUNTS_TO_FILL = 4  # One account may hold this part of the connections.

_BUSY = "421 4.3.2 Too many connections. Connect again."
_STOPPING = "421 4.3.2 This server is stopping. Connect again."
_OPEN = Gauge("outboxd_smtp_connections", "Open connections.")


class Sessions:
    def __init__(self, submitter: Submitter, tls: ssl.SSLContext | None, limit: int) -> None:
        self._submitter, self._tls, self._limit = submitter, tls, limit
        self._open: dict[Session, asyncio.Task[None]] = {}  # Oldest first.
        self._draining = False

    def new_channel(self) -> Channel:
        return Channel(self._begin)

    async def time_out_forever(self) -> NoReturn:
        while True:
            await asyncio.sleep(1)
            now = time.monotonic()
            for session in self._open:
                if session.channel.deadline < now:
                    session.channel.interrupt(timed_out())

    async def drain(self, seconds: float) -> None:
        """Close idle connections now, and each of the others once its mail is answered."""
        self._draining = True
        for session in self._open:
            session.end(Hangup(_STOPPING))
        if self._open:
            await asyncio.wait(self._open.values(), timeout=seconds)

    def _begin(self, channel: Channel) -> None:
        if self._draining or (len(self._open) >= self._limit and not self._make_room()):
            channel.reply(_STOPPING if self._draining else _BUSY)
            return channel.close()
        session = Session(channel, self._submitter, self._tls, self._has_room)
        self._open[session] = asyncio.create_task(self._run(session))
        return _OPEN.set(len(self._open))

    async def _run(self, session: Session) -> None:
        try:
            await session.run()
        except Exception as error:
            log.error("smtp.session_failed", **describe_error(error))
        finally:
            self._open.pop(session, None)
            _OPEN.set(len(self._open))

    def _make_room(self) -> bool:
        """Close the oldest connection that has not logged in, so that strangers cannot keep clients out."""
        stranger = next((session for session in self._open if session.account_id is None), None)
        if stranger:
            stranger.channel.reply(_BUSY)
            stranger.channel.close()
            self._open.pop(stranger).cancel()
        return stranger is not None

    def _has_room(self, account_id: int) -> bool:
        return sum(session.account_id == account_id for session in self._open) < self._limit // ACCOUNTS_TO_FILL
