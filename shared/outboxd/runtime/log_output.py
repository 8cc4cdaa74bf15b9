"""Writes log lines. Those of one turn of the event loop share a system call, because there is one for each mail."""

import asyncio
import atexit
import select
import threading
from typing import BinaryIO


class LogOutput:
    """A logger for structlog. Warnings and errors, and lines from outside an event loop, are written at once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._lock = file, threading.Lock()
        self._held = bytearray()
        atexit.register(self._flush)

    def info(self, line: bytes) -> None:
        with self._lock:
            # A longer write to a pipe could be mixed with another process's.
            if len(self._held) + len(line) >= select.PIPE_BUF:
                self._write_held()
            is_first = not self._held
            self._held += line + b"\n"
        if is_first:
            try:
                asyncio.get_running_loop().call_soon(self._flush)
            except RuntimeError:
                self._flush()

    def error(self, line: bytes) -> None:
        self.info(line)
        self._flush()

    debug = info
    warning = critical = error

    def _flush(self) -> None:
        with self._lock:
            self._write_held()

    def _write_held(self) -> None:
        if self._held:
            held, self._held = self._held, bytearray()
            self._file.write(held)
            self._file.flush()
