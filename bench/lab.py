"""The databases and the relay that outboxd and the baseline are measured on."""

import contextlib
import json
import socket
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

import psycopg

from outboxd.errors import OutboxdError
from outboxd_cli.local.child import Child
from outboxd_cli.local.ports import HOST, free_port, is_listening

HERE = Path(__file__).parent
POSTGRES_SETTINGS = {"fsync": "on", "shared_buffers": "1GB", "max_wal_size": "8GB"}
STALL_SECONDS = 60


class InvalidRun(OutboxdError):
    """The measurement is invalid, because a message was refused, lost or duplicated."""


@dataclass(frozen=True, eq=False)
class Lab:
    """The servers and the scale factor for one round of measurements."""

    postgres_url: str
    redis_url: str
    scale: float
    database_ms: int = 0  # Added to each round trip.
    fields: Mapping[str, object] | None = None  # Of each message, in place of 1 kB of text.

    def mails(self, usual: int) -> int:
        return max(20, round(usual * self.scale))

    def seconds(self, usual: int) -> int:
        return max(1, round(usual * self.scale))

    @contextlib.contextmanager
    def fresh_database(self) -> Iterator[str]:
        name = f"bench_{uuid.uuid4().hex}"
        with psycopg.connect(self.postgres_url, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
            admin.execute("CHECKPOINT")  # Flush the pages that earlier measurements dirtied.
            try:
                with _delayed(urlsplit(self.postgres_url)._replace(path=f"/{name}"), self.database_ms) as url:
                    yield url.geturl()
            finally:
                admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextlib.contextmanager
def _delayed(url: SplitResult, round_trip_ms: int) -> Iterator[SplitResult]:
    if not round_trip_ms:
        yield url
        return
    port = free_port()
    command = [sys.executable, str(HERE / "delay.py"), str(port), str(url.port), str(round_trip_ms)]
    with tempfile.TemporaryDirectory() as folder, Child("The delay", command, Path(folder) / "delay.log") as delay:
        delay.wait_until(lambda: is_listening(port))
        yield url._replace(netloc=f"{url.netloc.rpartition(':')[0]}:{port}")


class Relay(contextlib.ExitStack):
    """Runs relay.py and reads its tally."""

    def __init__(self, round_trip_ms: int = 0, pipelining: bool = True) -> None:
        super().__init__()
        self.port = free_port()
        command = [sys.executable, str(HERE / "relay.py"), str(self.port), str(round_trip_ms)]
        command += [] if pipelining else ["--no-pipelining"]
        log = Path(self.enter_context(tempfile.TemporaryDirectory())) / "relay.log"
        self.enter_context(Child("The relay", command, log)).wait_until(lambda: is_listening(self.port))

    def tally(self) -> dict[str, float]:
        return dict(json.loads(self._send_command(b"STAT")))

    def forget(self) -> None:
        self._send_command(b"ZERO")

    def wait_for(self, mails: int, check_senders: Callable[[], None]) -> None:
        arrived, progressed_at = 0.0, time.monotonic()
        while (now_arrived := self.tally()["distinct"]) < mails:
            check_senders()
            if now_arrived > arrived:
                arrived, progressed_at = now_arrived, time.monotonic()
            if time.monotonic() - progressed_at > STALL_SECONDS:
                raise InvalidRun(f"{arrived:,.0f} of {mails:,} mails arrived, and then none for {STALL_SECONDS} s.")
            time.sleep(0.25)

    def verified_tally(self, mails: int) -> dict[str, float]:
        tally = self.tally()
        if not tally["count"] == tally["distinct"] == mails:
            raise InvalidRun(f"Expected {mails:,} mails, and got {tally['count']:,} with {tally['distinct']:,} IDs.")
        return tally

    def _send_command(self, command: bytes) -> bytes:
        with socket.create_connection((HOST, self.port), timeout=30) as link, link.makefile("rb") as replies:
            replies.readline()
            link.sendall(command + b"\r\n")
            return replies.readline()
