"""The two systems measured, outboxd and the baseline. Each gets a fresh database and one API process."""

import contextlib
import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

import psycopg

from bench import load
from bench.lab import HERE, STALL_SECONDS, InvalidRun, Lab, Relay
from outboxd.store.db import Database
from outboxd_cli.local.child import Child
from outboxd_cli.local.deployment import Deployment
from outboxd_cli.local.keys import new_key
from outboxd_cli.local.ports import HOST, free_port, is_listening
from outboxd_migrations.migrate import migrate


class Side(ABC):
    MESSAGES_TABLE: ClassVar[str]
    api: load.Api

    def __init__(self, lab: Lab, folder: Path, database_url: str, accounts: int) -> None:
        # Use default settings, so that the developer's real providers never get mail.
        inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith("OUTBOXD_")}
        self.deployment = Deployment(folder, inherited | {"OUTBOXD_CONFIG": os.devnull})
        self.lab, self.database_url, self.accounts = lab, database_url, accounts

    @classmethod
    @contextlib.contextmanager
    def running(cls, lab: Lab, accounts: int = 1) -> Iterator[Self]:
        with tempfile.TemporaryDirectory(prefix="outboxd-bench-") as folder, lab.fresh_database() as database_url:
            side = cls(lab, Path(folder), database_url, accounts)
            with side.deployment:
                side.api = dataclasses.replace(side._start_api(), fields=lab.fields)
                yield side

    def count_messages(self) -> int:
        with psycopg.connect(self.database_url) as connection:
            [(count,)] = connection.execute(f"SELECT count(*) FROM {self.MESSAGES_TABLE}")
        return int(count)

    @abstractmethod
    def fill(self, mails: int) -> None: ...

    @abstractmethod
    def start_worker(self, relay: Relay) -> Child: ...

    @abstractmethod
    def _start_api(self) -> load.Api: ...


class Outboxd(Side):
    MESSAGES_TABLE = "outboxd.messages"

    def fill(self, mails: int) -> None:
        load.post_in_batches(self.api, mails)

    def start_worker(self, relay: Relay) -> Child:
        self.deployment.send_through("relay", relay.port)
        return self.deployment.start("worker")

    def run(self, *arguments: str) -> str:
        """Runs an `outboxd` command, and returns its output."""
        command = [sys.executable, "-m", "outboxd_cli", *arguments]
        done = subprocess.run(command, env=self.deployment.environment, capture_output=True, text=True, input="")
        if done.returncode and done.stderr:  # `status` also exits non-zero to report poor health.
            raise InvalidRun(f"outboxd {' '.join(arguments)} failed: {done.stderr}")
        return done.stdout

    def sql(self, statement: str) -> tuple[Any, ...]:
        with psycopg.connect(self.database_url, options="-c search_path=outboxd", autocommit=True) as connection:
            cursor = connection.execute(statement)
            return next(cursor) if cursor.description else ()

    def sql_until(self, condition: str) -> None:
        deadline = time.monotonic() + STALL_SECONDS
        while not self.sql(condition)[0]:
            if time.monotonic() > deadline:
                raise InvalidRun(f"Still false after {STALL_SECONDS} s: {condition}")
            time.sleep(0.1)

    def _start_api(self) -> load.Api:
        self.deployment.environment["OUTBOXD_DATABASE_URL"] = self.database_url
        self.deployment.environment["OUTBOXD_REDIS_URL"] = self.lab.redis_url
        migrate(self.database_url)
        with Database(self.database_url) as database:
            keys = [database.run(new_key, f"account-{number}") for number in range(self.accounts)]
        return load.Api(f"http://{HOST}:{self.deployment.serve('api')}", keys)


class Baseline(Side):
    MESSAGES_TABLE = "pgqueuer"

    def fill(self, mails: int) -> None:
        load.post_singly(self.api, mails)

    def start_worker(self, relay: Relay) -> Child:
        return self._start("worker", str(relay.port))

    def _start_api(self) -> load.Api:
        self._start("install").finish()
        port = free_port()
        self._start("api", str(port)).wait_until(lambda: is_listening(port))
        return load.Api(f"http://{HOST}:{port}")

    def _start(self, command: str, *arguments: str) -> Child:
        child = Child(
            f"The baseline's {command}",
            [sys.executable, HERE / "baseline.py", command, *arguments],
            self.deployment.folder / f"{command}.log",
            env=self.deployment.environment | {"BASELINE_DSN": self.database_url},
        )
        return self.deployment.enter_context(child)
