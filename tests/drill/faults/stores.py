"""Faults of Postgres and Redis."""

import asyncio
import signal
import tempfile
from pathlib import Path

import redis

from outboxd.store.db import schema
from outboxd.store.db.modes import INDEX_ONLY
from tests.drill.faults.registry import ALL, WITH_OUTAGES, fault, past_a_lease, until_mail_is_stuck
from tests.drill.senders import PATIENT
from tests.drill.source import Edit, copy_source
from tests.drill.stage import LEASE_SECONDS

END_SESSIONS = """
    SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
"""
REVISION = """
from alembic import op

revision = "{revision}"
down_revision = "{previous}"


def upgrade():
    op.execute("ALTER TABLE messages ADD COLUMN added_{revision} int NOT NULL DEFAULT 0")
    op.execute("CREATE INDEX added_{revision} ON messages (added_{revision}, accepted_at)")
"""
STANDBY_IS_BEHIND = "SELECT bool_or(sent_lsn < pg_current_wal_flush_lsn()) FROM pg_stat_replication"
INDEX_IS_VALID = "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(%s)"


@fault("postgres", weight=2)
async def crash_postgres_past_a_lease(stage, traffic, chance):
    database, recovery = stage.database, "automatic recovery in progress"
    before = database.count_in_log(recovery)
    await asyncio.to_thread(database.primary.crash)
    await past_a_lease(chance)
    await asyncio.to_thread(database.primary.start)
    await asyncio.sleep(2 * LEASE_SECONDS)  # No lease lapses so soon after a restart, and other faults need them to.
    return database.count_in_log(recovery) > before


@fault("postgres", (*WITH_OUTAGES, "disk"), weight=6)
async def end_every_session(stage, traffic, chance):
    return await asyncio.to_thread(stage.database.value_of, END_SESSIONS)


async def fail_over(stage, traffic, cut_seconds):
    """First the standby is cut off, so that the primary has commits to lose."""
    database = stage.database
    await asyncio.to_thread(database.cut_replication)
    posting = asyncio.gather(*(traffic.post(traffic.bait(), PATIENT) for _ in range(3)))
    await asyncio.sleep(cut_seconds)
    had_more = await asyncio.to_thread(database.value_of, STANDBY_IS_BEHIND)
    await asyncio.to_thread(database.crash_primary)
    promoted = await asyncio.to_thread(database.promote)
    await asyncio.to_thread(database.replace_standby)
    await posting
    return promoted and had_more


@fault("postgres", ("main",))
async def fail_over_to_the_standby(stage, traffic, chance):
    return await fail_over(stage, traffic, chance.uniform(1, 3))


@fault("postgres", ("main",), weight=0.3)
async def fail_over_after_commits_time_out(stage, traffic, chance):
    """A commit whose wait for the standby is cancelled becomes visible on the primary, and is lost all the same."""
    return await fail_over(stage, traffic, INDEX_ONLY.deadline_seconds + 3)


@fault("postgres", ("main",))
async def migrate_under_load(stage, traffic, chance):
    """Runs `outboxd migrate` of a later release, which adds a column and an index to the table of messages."""
    value_of = stage.database.value_of
    revision = f"{int(await asyncio.to_thread(value_of, 'SELECT version_num FROM outboxd.alembic_version')) + 1:04}"
    before = traffic.senders.confirmed
    with tempfile.TemporaryDirectory() as folder:
        await asyncio.to_thread(_write_release, Path(folder), revision)
        await asyncio.to_thread(stage.site.cli, "migrate", source=folder)
    stage.journal.note("migrated", revision=revision, messages=before, accepted=traffic.senders.confirmed - before)
    return await asyncio.to_thread(value_of, INDEX_IS_VALID, f"outboxd.added_{revision}")


def _write_release(folder, revision):
    copy_source(folder, [Edit("outboxd/store/db/schema.py", f'= "{schema.REVISION}"', f'= "{revision}"')])
    for number in range(int(schema.REVISION) + 1, int(revision) + 1):
        script = REVISION.format(revision=f"{number:04}", previous=f"{number - 1:04}")
        (folder / f"outboxd_migrations/versions/{number:04}_drill.py").write_text(script)


@fault("postgres", ("disk",), weight=12)
async def fill_the_disk(stage, traffic, chance):
    """Postgres fails writes that need room. If it needs room for WAL it stops, and is started once there is some."""
    database, no_room = stage.database, "No space left on device"
    before = database.count_in_log(no_room)
    with database.full():
        await until_mail_is_stuck()
    await asyncio.to_thread(database.start_if_stopped)
    return database.count_in_log(no_room) > before


@fault("redis", ALL, weight=12)
async def stop_redis(stage, traffic, chance):
    stage.valkey.crash()
    status = stage.valkey.child.process.returncode
    await past_a_lease(chance)
    await asyncio.to_thread(stage.valkey.start)
    return status == -signal.SIGKILL


@fault("redis", weight=12)
async def wipe_redis(stage, traffic, chance):
    with redis.Redis.from_url(stage.valkey.url) as client:
        client.set("canary", 1)
        client.flushall()
        client.client_kill_filter(_type="pubsub")
        return not client.exists("canary")
