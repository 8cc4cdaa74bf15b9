"""The system under test: two API processes and three workers, on a Postgres and a Valkey of their own."""

import asyncio
import contextlib
import io
import os
import signal

from outboxd_cli.local.ports import free_port, is_listening
from outboxd_cli.local.postgres import Postgres
from outboxd_cli.local.valkey import Valkey
from outboxd_migrations.migrate import migrate
from tests.drill.table import ApplicationTable
from tests.support.proxy import Proxy
from tests.support.site import Site
from tests.support.waiting import eventually

LEASE_SECONDS = 2
FAILOVER_SECONDS = 1
START_SECONDS = 60


class Service:
    """One place in the installation, and the process that fills it for now."""

    def __init__(self, site, deaths, *arguments, started_when, **settings):
        self._site, self._deaths, self._arguments, self._settings = site, deaths, arguments, settings
        self._started_when = started_when
        self.port = free_port()
        self.process = None

    async def start(self):
        """As an orchestrator does: a process that cannot reach Postgres at its start exits, and is started again."""
        while True:
            self.process = self._site.spawn(*self._arguments, self.port, port=self.port, **self._settings)
            await eventually(lambda: asyncio.to_thread(self._start_is_over), START_SECONDS)
            if self.process.popen.poll() is None:
                return
            if "Check database_url" not in self.process.output:
                raise RuntimeError(f"{self._arguments[0]} did not start: {self.process.output[-2000:]}")

    def _start_is_over(self):
        return self.process.popen.poll() is not None or self._started_when(self.process)

    def is_alive(self):
        if (status := self.process.popen.poll()) is not None:
            self._deaths.append(f"{self.process.log_path.name} ended with status {status}")
        return status is None

    def kill(self):
        was_alive = self.is_alive()
        self.process.kill()
        return was_alive

    async def stop(self):
        return self.is_alive() and await asyncio.to_thread(self.process.stop) == 0

    @contextlib.contextmanager
    def frozen(self):
        """Yields whether the kernel reports the process as stopped."""
        if not self.is_alive():
            yield False
            return
        self.process.freeze()
        try:
            change = os.waitid(os.P_PID, self.process.popen.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            yield change.si_status == signal.SIGSTOP
        finally:
            self.process.thaw()


class SiteFromSource(Site):
    """Its processes import from `source` first, where that is set."""

    source = None
    fork = False

    def environment(self, **settings):
        return super().environment(**settings) | ({"PYTHONPATH": str(self.source)} if self.source else {})

    def __exit__(self, *error):
        for process in self.processes:  # All of them, before anything that could fail.
            process.kill()
        with contextlib.redirect_stdout(io.StringIO()):  # The logs stay in the drill's folder.
            super().__exit__(*error)


class Stage:
    """Clients reach each API through a proxy, and so do the first API and the first worker reach Postgres."""

    def __init__(self, stack, relay, folder, source, deaths):
        self.relay = relay
        self.postgres = stack.enter_context(Postgres(settings={"fsync": "on"}))
        self.valkey = stack.enter_context(Valkey())
        self.api_link = stack.enter_context(Proxy(self.postgres.port))
        self.worker_link = stack.enter_context(Proxy(self.postgres.port))
        url = self.postgres.url
        migrate(url)
        self.table = ApplicationTable(url)
        timers = {"lease_seconds": LEASE_SECONDS, "failover_seconds": FAILOVER_SECONDS, "retry_cap_seconds": 1}
        site = SiteFromSource(url, folder, redis_url=self.valkey.url, sources=self.table.sources, **timers)
        self.site, site.source = stack.enter_context(site), source
        self.apis = [
            Service(site, deaths, "api", "--port", started_when=lambda api: api.answers(), database_url=route)
            for route in (self.api_link.route(url), url)
        ]
        self.workers = [
            Service(
                site,
                deaths,
                "worker",
                "--metrics-port",
                started_when=lambda worker: '"worker.started"' in worker.output,
                database_url=route,
                providers=relay.providers(worker=number),
            )
            for number, route in enumerate((self.worker_link.route(url), url, url))
        ]
        self.smtp = Service(site, deaths, "smtp", "--port", started_when=lambda smtp: is_listening(smtp.port))
        self.fronts = [stack.enter_context(Proxy(api.port)) for api in self.apis]

    @property
    def services(self):
        return [*self.apis, self.smtp, *self.workers]
