"""A light SMTP load generator: kept connections, each with one mail under way, and its commands pipelined."""

import asyncio
import random
from base64 import b64encode
from collections.abc import Iterator
from itertools import count

import uvloop

from bench.lab import InvalidRun
from outboxd_cli.local.keys import RECIPIENT, SENDER
from outboxd_cli.local.ports import HOST

ENVELOPE = f"MAIL FROM:<{SENDER}>\r\nRCPT TO:<{RECIPIENT}>\r\nDATA\r\n".encode()
HEAD = (
    f"From: {SENDER}\r\nTo: {RECIPIENT}\r\nSubject: Your order\r\nDate: Mon, 4 Jan 2027 09:00:00 +0000\r\n"
    "Message-ID: <%d@example.com>\r\n\r\n"
).encode()


def html(size: int) -> bytes:
    """Return a body that makes a mail of `size` bytes: an invoice's table, which Postgres can compress."""
    number = random.Random(1).randrange
    rows = (f'<tr><td class="item">Item {number(10**6)}</td><td class="sum">{number(10**4)}</td></tr>' for _ in count())
    return _body(rows, size)


def attachment(size: int) -> bytes:
    """Like `html`, but random bytes in base64, which it cannot."""
    chance = random.Random(1)
    return _body((b64encode(chance.randbytes(57)).decode() for _ in count()), size)


def _body(lines: Iterator[str], size: int) -> bytes:
    body = bytearray()
    while len(HEAD) + len(body) < size:
        body += f"{next(lines)}\r\n".encode()
    return bytes(body)


def send(port: int, password: str | None, numbers: range, body: bytes, connections: int) -> None:
    """Send a mail for each number, and return once all have been accepted."""

    async def send_all() -> None:
        waiting = iter(numbers)
        await asyncio.gather(*(_keep_sending(port, password, waiting, body) for _ in range(connections)))

    uvloop.run(send_all())


async def _keep_sending(port: int, password: str | None, numbers: Iterator[int], body: bytes) -> None:
    reader, writer = await asyncio.open_connection(HOST, port)

    async def exchange(data: bytes, *codes: bytes) -> None:
        writer.write(data)
        for code in codes:
            while (line := await reader.readline())[3:4] == b"-":
                pass
            if not line.startswith(code):
                raise InvalidRun(f"The server answered {line!r}.")

    await exchange(b"", b"220")
    await exchange(b"EHLO load.test\r\n", b"250")
    if password:
        await exchange(b"AUTH PLAIN " + b64encode(f"\0\0{password}".encode()) + b"\r\n", b"235")
    for number in numbers:
        await exchange(ENVELOPE, b"250", b"250", b"354")
        await exchange(HEAD % number + body + b".\r\n", b"250")
    await exchange(b"QUIT\r\n", b"221")
    writer.close()
