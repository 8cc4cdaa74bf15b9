"""A child process that cannot outlive its parent."""

import contextlib
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from outboxd_cli.local.errors import LocalStackError

# Kills the child's process group when the parent dies: the kernel then closes the pipe, and `read` returns.
WATCHDOG = 'read -r _; kill -s "$0" -- "-$1"'


class Child:
    """Starts `command` in a new session, so that Ctrl-C reaches only the parent, which stops its children in order.

    Output is appended to `log`. Other keywords go to `subprocess.Popen`.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        *,
        stop_signal: signal.Signals = signal.SIGTERM,
        kill_signal: signal.Signals = signal.SIGKILL,
        **options: Any,
    ) -> None:
        self.name, self.log = name, log
        self._stop_signal, self._kill_signal = stop_signal, kill_signal
        with log.open("ab") as output:
            self._log_start = output.tell()
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
            )
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCHDOG, kill_signal.name.removeprefix("SIG"), str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def check(self) -> None:
        """Raises an error with the log's last lines if the process has ended."""
        if self.process.poll() is not None:
            raise self._failure(f"stopped with status {self.process.returncode}")

    def wait_until(self, ready: Callable[[], object], timeout: float = 60) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {timeout:g} s")
            time.sleep(0.02)

    def finish(self) -> None:
        """Waits for a command that ends by itself, and raises if it failed."""
        with self:
            if self.process.wait():
                self.check()

    def stop(self, timeout: float = 30) -> None:
        """Sends the stop signal, and kills the process if it has not ended within `timeout`."""
        try:
            self.process.send_signal(self._stop_signal)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        self.process.send_signal(self._kill_signal)
        self.process.wait()
        if self._watchdog.returncode is None:
            self._watchdog.kill()
            self._watchdog.communicate()

    def _failure(self, what: str) -> LocalStackError:
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            last_lines = b"".join(log.readlines()[-15:]).decode(errors="replace").rstrip()
        return LocalStackError(f"{self.name} {what}. The end of {self.log}:\n{last_lines}")
