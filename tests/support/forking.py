"""Starts `outboxd` processes by forking one that has done the imports, which are most of a short test's time.

Each is a real process with its own environment, signals and exit code.
"""

import contextlib
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path

from tests.support.waiting import TIMEOUT_SECONDS, wait_until

# These take effect only as Python starts, or as a library is imported.
NEED_A_NEW_PYTHON = {"PYTHONPATH", "LD_PRELOAD", "SSL_CERT_FILE", "--processes"}

_INHERITED = dict(os.environ)
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["typer", "rich.table", "aiohttp", "aiosmtplib", "dramatiq.brokers.redis", "outboxd_worker.process"]
    + ["outboxd_cli.main", "outboxd_cli.processes", "outboxd_migrations.migrate"]
    + [f"outboxd_api.{server}" for server in ("public.app", "admin.app", "smtp.server", "http.serving")]
)
_lock = threading.Lock()  # multiprocessing loses an exit code that two threads ask for at once.


def start(arguments, environment, stdout, stderr, stdin=os.devnull, fork=True):
    """Runs `outboxd ARGUMENTS` in a process group of its own, on these files. Returns a Popen, or its like."""
    arguments = [str(one) for one in arguments]
    for path in (stdout, stderr):
        path.write_bytes(b"")
    changed = {name for name, value in environment.items() if _INHERITED.get(name) != value}
    if fork and NEED_A_NEW_PYTHON.isdisjoint([*arguments, *changed]):
        return Forked(arguments, environment, (stdin, stdout, stderr))
    with Path(stdin).open() as source, stdout.open("a") as out, stderr.open("a") as err:
        command = [sys.executable, "-m", "outboxd_cli", *arguments]
        return subprocess.Popen(command, env=environment, stdin=source, stdout=out, stderr=err, process_group=0)


class Forked:
    def __init__(self, *what):
        self._process = _context.Process(target=_run, args=what)
        with _lock:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _lock:
            return self._process.exitcode

    def wait(self, timeout=TIMEOUT_SECONDS):
        wait_until(lambda: self.poll() is not None, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, environment, paths):
    os.setpgid(0, 0)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(paths):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if descriptor else os.O_RDONLY), descriptor)
    sys.stdin, sys.argv = os.fdopen(0), ["outboxd", *arguments]
    runpy.run_module("outboxd_cli", run_name="__main__")
