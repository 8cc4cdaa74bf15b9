"""The checks that `outboxd doctor` makes of the database and the settings. Each problem names its fix."""

import contextlib
import time
from collections.abc import Collection, Iterator
from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.config.providers import ProviderSettings
from outboxd.config.settings import Settings
from outboxd.errors import CannotCommit, DatabaseError, SchemaBehind
from outboxd.mail.allowlist import Allowlist
from outboxd.oncall import staging
from outboxd.oncall.formatting import counted, duration, mail_owner
from outboxd.store.db import Database, commit_probe, db_now, schema
from outboxd.store.identity import streams
from outboxd.store.queue import workers
from outboxd.store.reports import pg_health
from outboxd.store.reports.pg_health import PgHealth

LONG_TRANSACTION_SECONDS = 300
MAX_SKEW_SECONDS = 5
MANY_DEAD_ROWS = 100_000
LARGE_OUTBOX_BYTES, BYTES_A_ROW = 1024**3, 2000


class Finding(Struct):
    check: str
    level: Literal["ok", "note", "warning", "error"]
    text: str
    fix: str | None = None


def check_database(database: Database, providers: Collection[str] = ()) -> Iterator[Finding]:
    try:
        found, revision = database.run(pg_health.read), database.run(schema.current_revision)
        if revision >= schema.REVISION:
            database.run(commit_probe.probe)
            yield Finding("database", "ok", f"Postgres {found.version} answers, and a test write was committed.")
        yield from check_server(found)
        if revision < schema.REVISION:
            text = f"It is at revision {revision or 'none'}, and this release needs {schema.REVISION}."
            yield Finding("schema", "error", text, "Run `outboxd migrate`.")
            return
        if revision > schema.REVISION:
            yield Finding("schema", "note", f"Revision {revision} is newer than this release.", "Finish the upgrade.")
        else:
            yield Finding("schema", "ok", f"Revision {revision}.")
        yield database.run(_check_clock)
        if live := sum(worker.live for worker in database.run(workers.list_all)):
            yield Finding("workers", "ok", f"{counted(live, 'live worker')}.")
        else:
            yield Finding("workers", "warning", "No worker is running.", "Start one with `outboxd worker`.")
        yield from database.run(lambda connection: list(_check_routes(connection, providers)))
    except CannotCommit as error:
        yield Finding("database", "error", f"{error} {error.cause}", error.fix)
    except DatabaseError as error:
        fix = "Check database_url, and that the server is up and takes writes."
        yield Finding("database", "error", f"{error} {error.cause}", fix)


def check_allowlist(database: Database, own: Allowlist | None) -> Iterator[Finding]:
    running = []
    with contextlib.suppress(DatabaseError, SchemaBehind):  # `check_database` reports these.
        database.run(schema.require_current)
        running = database.run(workers.list_all)
    if allowed := staging.read(own, running):
        reminder = "Webhooks about these recipients still go to the endpoints in this database."
        yield Finding("staging", "note", f"{allowed.describe()} {reminder}")
        yield from (Finding("staging", "warning", one.text, one.advice.text) for one in staging.problems(allowed))


def check_server(found: PgHealth) -> Iterator[Finding]:
    yield from list(_durability(found)) or [Finding("durability", "ok", "Commits reach the disk before they return.")]
    yield from list(_vacuum_blockers(found)) or [Finding("transactions", "ok", "None is holding back vacuum.")]
    size = f"The outbox takes {found.outbox_bytes / 1024**2:,.0f} MB, with {found.outbox_dead_rows:,} dead rows."
    yield from list(_bloat(found, size)) or [Finding("bloat", "ok", size)]


def _check_routes(connection: Connection, providers: Collection[str]) -> Iterator[Finding]:
    """Find routes that name a provider which neither these settings nor a live worker has."""
    routes, everyone = streams.routes(connection), workers.list_all(connection)
    known = {*providers, *(name for worker in everyone if worker.live for name in worker.providers)}
    for account, stream, route in routes:
        if known and (missing := [name for name in route if name not in known]):
            text = f"The route of {mail_owner(account, stream)} names {', '.join(missing)}, which no worker has."
            command = f"streams update {account} {stream}" if stream else f"accounts update {account}"
            fix = f"Add [providers.{missing[0]}] to the workers' settings, or run `outboxd {command} --provider NAME`."
            yield Finding("routes", "warning", text, fix)


def check_dedupe(name: str, provider: ProviderSettings, settings: Settings) -> Iterator[Finding]:
    check = f"provider {name}"
    if not provider.dedupe_seconds:
        yield Finding(
            check,
            "note",
            "It does not dedupe, so resending after a lost reply can deliver a second copy.",
            "If it has a dedupe header, set dedupe_header and dedupe_seconds. "
            "To have a person decide instead, run `outboxd accounts update NAME --if-unsure hold`.",
        )
        return
    window, longest_wait = duration(provider.dedupe_seconds), settings.retry_cap_seconds + settings.lease_seconds
    if longest_wait > provider.dedupe_seconds / 2:
        yield Finding(
            check,
            "warning",
            f"It dedupes for {window}, but a retry can wait {duration(longest_wait)}. One that is late is held.",
            f"Keep retry_cap_seconds and lease_seconds together under {provider.dedupe_seconds / 2:g}.",
        )
    else:
        yield Finding(check, "ok", f"It dedupes for {window}, and a retry waits {duration(longest_wait)} at most.")


def _check_clock(connection: Connection) -> Finding:
    ahead = time.time() - db_now(connection).timestamp()
    if abs(ahead) <= MAX_SKEW_SECONDS:
        return Finding("clock", "ok", "This machine's clock agrees with the database's.")
    text = f"This machine's clock is {duration(abs(ahead))} {'ahead of' if ahead > 0 else 'behind'} the database's."
    fix = "Run NTP on both. Schedules and expiry follow the database, and a wrong clock breaks signatures and TLS."
    return Finding("clock", "warning", text, fix)


def _durability(found: PgHealth) -> Iterator[Finding]:
    for name in ("fsync", "synchronous_commit", "full_page_writes"):
        if found.settings[name] == "off":
            text = f"{name} is off, so a crash can lose mail that was accepted."
            fix = f"ALTER SYSTEM SET {name} = on; SELECT pg_reload_conf(); and remove any override on the role."
            yield Finding("durability", "warning", text, fix)
    synchronous = found.settings["synchronous_standby_names"] and found.settings["synchronous_commit"] != "local"
    if found.standbys and not synchronous:
        text = "Replication is asynchronous, so a failover can lose mail that was accepted."
        yield Finding("durability", "warning", text, "Set synchronous_standby_names, with synchronous_commit = on.")


def _vacuum_blockers(found: PgHealth) -> Iterator[Finding]:
    if found.oldest_transaction_seconds > LONG_TRANSACTION_SECONDS:
        yield Finding(
            "transactions",
            "warning",
            f"For {duration(found.oldest_transaction_seconds)}, {found.oldest_transaction} has held back vacuum.",
            "End it with pg_terminate_backend or ROLLBACK PREPARED. Claims slow down until then.",
        )
    for slot in found.stale_slots:
        fix = "Let its standby catch up, or drop it with pg_drop_replication_slot."
        yield Finding("transactions", "warning", f"The replication slot {slot} holds back vacuum.", fix)


def _bloat(found: PgHealth, size: str) -> Iterator[Finding]:
    if found.settings["autovacuum"] == "off":
        yield Finding("bloat", "warning", "autovacuum is off.", "ALTER SYSTEM SET autovacuum = on; then reload.")
    if found.outbox_dead_rows > max(MANY_DEAD_ROWS, found.outbox_live_rows):
        yield Finding("bloat", "warning", size, "End any long transaction, then run VACUUM outboxd.outbox.")
    elif found.outbox_bytes > max(LARGE_OUTBOX_BYTES, found.outbox_live_rows * BYTES_A_ROW):
        fix = "While the backlog is small, run VACUUM FULL outboxd.outbox. It blocks accepts and claims as it runs."
        yield Finding("bloat", "warning", size, fix)
