"""A process of the system under test, which faults kill and freeze."""

import asyncio
import contextlib
import subprocess

from outboxd_cli.local.child import WATCHDOG
from tests.support.waiting import eventually

START_SECONDS = 120
FORK_SERVER_GONE = 255  # The status that multiprocessing then gives to a process that is still running.


class Service:
    """One place in the installation, and the process that fills it for now."""

    def __init__(self, site, deaths, *arguments, port=None, started_when, **settings):
        self._site, self._deaths, self._arguments, self._settings = site, deaths, arguments, settings
        self._started_when = started_when
        self.port, self.process, self._watchdog = port, None, None

    async def start(self):
        """As an orchestrator does: a process that cannot reach Postgres at its start exits, and is started again."""
        while True:
            self.close()
            self.process = self._site.spawn(*self._arguments, port=self.port, **self._settings)
            watchdog = ["/bin/sh", "-c", WATCHDOG, "KILL", str(self.process.popen.pid)]
            self._watchdog = subprocess.Popen(
                watchdog, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
            )
            await eventually(self._start_is_over, START_SECONDS)
            if self.process.popen.poll() is None:
                return
            if "database" not in self.process.output.lower():
                raise RuntimeError(f"{self._arguments[0]} did not start: {self.process.output[-2000:]}")
            await asyncio.sleep(0.5)

    def close(self):
        """Kills the process through its watchdog, which also does so if the drill itself is killed."""
        watchdog, self._watchdog = self._watchdog, None
        if watchdog:
            if self.process.popen.poll() not in (None, FORK_SERVER_GONE):
                watchdog.kill()  # The process has ended, and its ID may be another's by now.
            watchdog.communicate()
            self.process.kill()

    def _start_is_over(self):
        return self.process.popen.poll() is not None or self._started_when(self.process)

    def is_alive(self):
        if (status := self.process.popen.poll()) is not None:
            self._deaths.add(f"{self.process.log_path.name} ended with status {status}")
        return status is None

    async def kill(self):
        was_alive = self.is_alive()
        await asyncio.to_thread(self.close)
        return was_alive

    async def kill_and_start(self):
        killed = await self.kill()
        await self.start()
        return killed

    async def stop(self):
        """Asks for a drain, which must end cleanly."""
        if self.is_alive():
            try:
                status = await asyncio.to_thread(self.process.stop)
            except (AssertionError, subprocess.TimeoutExpired):
                status = "no exit"
            if status != 0:
                self._deaths.add(f"{self.process.log_path.name} did not stop cleanly: {status}")
        self.close()

    @contextlib.asynccontextmanager
    async def frozen(self):
        """Yields whether the kernel reports the process as stopped."""
        if not self.is_alive():
            yield False
            return
        self.process.freeze()
        try:
            command = ["ps", "-o", "state=", "-p", str(self.process.popen.pid)]
            yield await eventually(lambda: subprocess.check_output(command).startswith(b"T"))
        finally:
            self.process.thaw()
