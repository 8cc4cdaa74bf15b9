"""The system under test: two API processes, three workers, SMTP and admin, on a Postgres and a Valkey of their own."""

import contextlib
import io

from outboxd.services import operators, streams, webhooks
from outboxd_cli.local.ports import free_port, is_listening
from outboxd_cli.local.valkey import Valkey
from outboxd_migrations.migrate import migrate
from tests.drill.checks.status import MAX_AGE_SECONDS
from tests.drill.databases import database_url
from tests.drill.history import ROUTED, SUBSCRIPTIONS, WITH_UNSUBSCRIBE
from tests.drill.receiver import Receiver
from tests.drill.service import Service
from tests.drill.table import ApplicationTable
from tests.support.proxy import Proxy
from tests.support.site import Site

LEASE_SECONDS = 2
FAILOVER_SECONDS = 1
WEBHOOK_TIMEOUT_SECONDS = 2
SETTINGS = {
    "public_url": "https://mail.example.com",
    "lease_seconds": LEASE_SECONDS,
    "failover_seconds": FAILOVER_SECONDS,
    "retry_cap_seconds": 1,
    "webhook_timeout_seconds": WEBHOOK_TIMEOUT_SECONDS,
}


class SiteFromSource(Site):
    """Its processes import from `source` first, where that is set."""

    source = None

    def environment(self, source=None, **settings):
        source = source or self.source
        return super().environment(**settings) | ({"PYTHONPATH": str(source)} if source else {})

    def __exit__(self, *error):
        with contextlib.redirect_stdout(io.StringIO()):  # The logs stay in the drill's folder.
            super().__exit__(*error)


class DatabaseLink:
    """A proxy in front of each server."""

    def __init__(self, stack, database):
        self._database = database
        self._proxies = {port: stack.enter_context(Proxy(port)) for port in database.ports}
        self.url = database_url(proxy.port for proxy in self._proxies.values())

    @property
    def to_primary(self):
        return self._proxies[self._database.primary.port]


class Stage:
    """Clients reach each API through a proxy, and so do the first API and the first worker reach Postgres."""

    def __init__(self, stack, drill, journal, folder, source):
        self.journal, self.deaths = journal, set()
        self.relay = drill.relay(stack, journal)
        self.receiver = stack.enter_context(Receiver(journal))
        self.database = database = drill.database(stack, folder)
        self.valkey = stack.enter_context(Valkey())
        self.api_link, self.worker_link = DatabaseLink(stack, database), DatabaseLink(stack, database)
        url = database_url(database.ports)
        migrate(url)
        self.table = ApplicationTable(database)
        site = SiteFromSource(url, folder, redis_url=self.valkey.url, sources=self.table.sources, **SETTINGS)
        self.site, site.source = stack.enter_context(site), source
        self._register(drill)

        self.apis = [self._server("api", database_url=route) for route in (self.api_link.url, url)]
        self.fronts = [stack.enter_context(Proxy(api.port)) for api in self.apis]
        self.smtp, self.admin = self._server("smtp"), self._server("admin")
        self.workers = [self._worker(number, route) for number, route in enumerate((self.worker_link.url, url, url))]
        watch = ("status", "--watch", "--json", "--max-age", f"{MAX_AGE_SECONDS}s")
        self.status = Service(site, self.deaths, *watch, started_when=lambda status: status.output)
        for service in self.services:
            stack.callback(service.close)

    @property
    def services(self):
        return [*self.apis, self.smtp, self.admin, *self.workers, self.status]

    def _register(self, drill):
        run = self.site.database.run
        self.keys = {"acme": self.site.key, "bulk": self.site.add_account("bulk")[1]}
        self.operator_key = run(operators.create, "drill", "ada", operators.Role("operator")).key
        for account, types in SUBSCRIPTIONS.items():
            endpoint = run(webhooks.add, "drill", account, self.receiver.url(account), types)
            self.receiver.secrets[account] = endpoint.secret
            run(streams.create, "drill", account, ROUTED, {"route": ["main"]})
            run(streams.create, "drill", account, WITH_UNSUBSCRIBE, {"unsubscribe": True})
            for stream, quota in drill.quotas.items():
                run(streams.create, "drill", account, stream, {"daily_quota": quota})

    def _server(self, command, **settings):
        port = free_port()
        arguments = (self.site, self.deaths, command, "--port", port)
        return Service(*arguments, port=port, started_when=lambda _: is_listening(port), **settings)

    def _worker(self, number, url):
        settings = {"database_url": url, "providers": self.relay.providers(worker=number)}
        arguments = (self.site, self.deaths, "worker")
        return Service(*arguments, started_when=lambda worker: '"worker.started"' in worker.output, **settings)
