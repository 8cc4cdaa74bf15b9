"""The server's limits and parsing, in this process and over real sockets. Only the database is left out."""

import asyncio
import contextlib
import random
from base64 import b64encode
from types import SimpleNamespace

import pytest

from outboxd.errors import Unauthorized
from outboxd_api.smtp import mail_data, session
from outboxd_api.smtp.sessions import Sessions
from outboxd_api.smtp.submitter import Submitter
from outboxd_cli.local.ports import HOST
from tests.smtp.site import trusting
from tests.support.relay import server_tls

ENVELOPE = b"MAIL FROM:<a@example.com>\r\nRCPT TO:<b@example.org>\r\nDATA\r\n"


class Server:
    """A number is a password, and names its account. `token` is a browser token."""

    def __init__(self):
        self.bodies = []

    async def of_secret(self, secret):
        if not (secret.isdecimal() or secret == "token"):
            raise Unauthorized("Unknown.")
        return SimpleNamespace(account_id=secret, account="acme", scope_id=1, user=secret == "token")

    async def accept(self, submissions):
        self.bodies += [one.request.raw.body for one in submissions]
        return [SimpleNamespace(id=one.message_id, notification_id="") for one in submissions]

    @contextlib.asynccontextmanager
    async def running(self, tls=None):
        sessions, self.writers = Sessions(Submitter(self, self), tls, limit=8), []
        timeouts = asyncio.create_task(sessions.time_out_forever())
        async with await asyncio.get_running_loop().create_server(sessions.new_channel, HOST, 0) as listener:
            self.port = listener.sockets[0].getsockname()[1]
            yield self
            for writer in self.writers:
                writer.transport.abort()
            await sessions.drain(10)
        timeouts.cancel()

    async def connect(self, data=b""):
        reader, writer = await asyncio.open_connection(HOST, self.port)
        self.writers.append(writer)
        writer.write(data)
        return reader, writer


def login(password):
    return b"EHLO x\r\nAUTH PLAIN " + b64encode(f"\0\0{password}".encode()) + b"\r\n"


async def codes(reader, count=None):
    """The codes of the next replies, or of all until the server hangs up."""
    found = []
    while len(found) != count and (line := await reader.readline()):
        assert len(line) <= 512
        found += [int(line[:3])] if line[3:4] == b" " else []
    return found


@pytest.fixture
async def server():
    async with Server().running() as running:
        yield running


async def test_neither_strangers_nor_one_account_can_take_every_connection(server):
    async def last_reply(password):
        reader, _ = await server.connect(login(password))
        return (await codes(reader, 3))[-1]

    strangers = [(await server.connect())[0] for _ in range(8)]
    assert [await last_reply(1) for _ in range(3)] == [235, 235, 421]
    assert await codes(strangers[0]) == [220, 421]
    assert [await last_reply(account) for account in (2, 2, 3, 3, 4, 4, 5)] == [235] * 6 + [421]


async def test_a_silent_client_is_dropped_at_each_stage(server, monkeypatch):
    for module, name in [(session, "LOGIN_SECONDS"), (session, "IDLE_SECONDS"), (mail_data, "STALL_SECONDS")]:
        monkeypatch.setattr(module, name, 0.9)
    clients = [await server.connect(data) for data in (b"", login(1), login(2) + ENVELOPE + b"Half a mail")]
    assert [(await codes(reader))[-2:] for reader, _ in clients] == [[220, 421], [235, 421], [354, 421]]
    assert server.bodies == []


async def test_endless_commands_and_browser_tokens_are_refused(server):
    reader, _ = await server.connect(b"NOOP\r\n" * 30)
    assert await codes(reader) == [220, *[250] * 20, 421]
    reader, _ = await server.connect(login("token"))
    assert await codes(reader, 3) == [220, 250, 535]


async def test_what_follows_starttls_in_plain_text_is_dropped():
    async with Server().running(server_tls()) as server:
        reader, writer = await server.connect(b"STARTTLS\r\n" + login(1))
        assert await codes(reader, 2) == [220, 220]
        await writer.start_tls(trusting(), server_hostname=HOST)
        writer.write(b"MAIL FROM:<a@example.com>\r\n")
        assert await codes(reader, 1) == [530]


async def test_any_body_survives_any_split_into_packets(server):
    chance = random.Random(1)
    reader, writer = await server.connect(login(1))
    await codes(reader, 3)
    for _ in range(100):
        lines = [
            bytes(chance.choices(b"..a \xe9", k=chance.randrange(4))) + b"\r\n" for _ in range(chance.randrange(6))
        ]
        stuffed = b"".join(b"." * line.startswith(b".") + line for line in lines)
        wire = ENVELOPE + b"Subject: x\r\n\r\n" + stuffed + b".\r\n"
        while wire:
            writer.write(wire[: (cut := chance.randint(1, 8))])
            wire = wire[cut:]
            await asyncio.sleep(0)
        assert await codes(reader, 4) == [250, 250, 354, 250]
        assert server.bodies.pop() == b"".join(lines)


async def test_a_garbled_conversation_gets_only_well_formed_replies(server, monkeypatch, capsys):
    monkeypatch.setattr(session, "FAILED_LOGIN_DELAY_SECONDS", 0)
    chance = random.Random(1)
    pieces = [*b'< > @ : = " \\ , . \r \n \0 \xff \xc3\xa9 SIZE= BODY=8BITMIME * AUTH LOGIN'.split(b" "), b" ", b"\r\n"]
    sound = login(1) + ENVELOPE.replace(b">", b"> SIZE=9", 1) + b"From: A <a@example.com>\r\n\r\nHi\r\n.\r\nQUIT\r\n"
    seen = set()
    for _ in range(500):
        data = bytearray(sound)
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(data))
            data[at : at + chance.randrange(3)] = chance.choice(pieces)
        reader, writer = await server.connect(data)
        writer.write_eof()
        seen.update(await codes(reader))
        writer.close()
    assert {250, 500, 501, 503, 535, 554} <= seen
    assert 451 not in seen
    assert "smtp.session_failed" not in capsys.readouterr().out
