"""Reads what follows DATA in whole chunks, within the limits of size, time and memory that an HTTP body has."""

import io
import re
import time
from collections.abc import Hashable

from outboxd.auth.principal import Principal
from outboxd.errors import OutboxdError, TooLarge
from outboxd.mail.raw import MAX_RAW
from outboxd_api.http.bodies import LARGE_BODY, READ_SECONDS, STALL_SECONDS, Upload, shares_of
from outboxd_api.http.shares import Share
from outboxd_api.smtp.channel import Channel
from outboxd_api.smtp.commands import TOO_LARGE
from outboxd_api.smtp.replies import Hangup

CRLF = b"\r\n"
# Nothing else ends a mail. If we took a bare line end too, one mail could smuggle another past the sender's server.
END = b"\r\n.\r\n"
MAX_STUFFED = MAX_RAW + MAX_RAW // 3 + len(CRLF)  # A line of three bytes can gain a dot.

_ROOMS = (LARGE_BODY // 8, LARGE_BODY, MAX_STUFFED)
# A client that sends bare LFs doubles the dots after them too.
_ADDED_DOT = re.compile(rb"\n(?:(?<=\r\n)\.|\.(?=\.))")


class MailData(Upload):
    def __init__(self, channel: Channel, principal: Principal, announced: int) -> None:
        super().__init__()
        self._channel, self._principal, self._announced = channel, principal, announced
        self._data = io.BytesIO()
        self._refusal: OutboxdError | None = None

    async def read(self) -> bytes:
        """Return the mail for `unstuff`. A refused mail is read to its end, since its client reads no reply before."""
        buffer, deadline = self._channel.buffer, time.monotonic() + READ_SECONDS
        buffer[:0] = CRLF  # The line end of DATA itself, so that the first line is like any other.
        while (end := buffer.find(END)) < 0:
            await self._take(len(buffer) - len(END) + 1)
            if END not in buffer:  # More may have come while we waited for room.
                await self._channel.read_more(min(deadline, time.monotonic() + STALL_SECONDS))
        await self._take(end + len(CRLF))
        del buffer[: len(END) - len(CRLF)]
        if self._refusal:
            raise self._refusal
        data, self._data = self._data.getvalue(), io.BytesIO()
        return data

    async def _take(self, count: int) -> None:
        """Move the start of the channel's buffer into the mail."""
        if count <= 0:
            return
        self.size += count
        if self.size > 2 * MAX_STUFFED:
            raise Hangup(f"552 5.3.4 {TOO_LARGE}")
        try:
            if self.size > MAX_STUFFED:
                raise TooLarge(TOO_LARGE)
            if self.size > self._room and not self._refusal:
                # An announced size leaves out the added dots.
                rooms = (self._announced + self._announced // 16, *_ROOMS)
                await self._reserve(next(room for room in rooms if room >= self.size))
        except OutboxdError as error:
            self._refusal, self._data = error, io.BytesIO()
        if not self._refusal:
            self._data.write(self._channel.buffer[:count])
        del self._channel.buffer[:count]

    def _shares(self, is_large: bool) -> list[tuple[Share, Hashable]]:
        return shares_of(self._principal, is_large)


def unstuff(data: bytes) -> bytes:
    """Return the mail as its sender wrote it, from what `MailData` read."""
    mail = _ADDED_DOT.sub(b"\n", data)[len(CRLF) :]
    if len(mail) > MAX_RAW:
        raise TooLarge(TOO_LARGE)
    return mail
