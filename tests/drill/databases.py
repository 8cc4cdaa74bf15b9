"""The Postgres under a drill: one server, one on a small disk, or a primary with a synchronous standby."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import psycopg

from outboxd_cli.local.packages import service_programs
from outboxd_cli.local.ports import HOST
from outboxd_cli.local.postgres import SUPERUSER, Postgres
from tests.support.waiting import wait_until

SETTINGS = {"fsync": "on", "log_lock_waits": "on"}
SMALL_DISK = "400m"
# Unmounts once the drill closes the pipe, which the kernel does even if the drill is killed.
UNMOUNT_AT_EXIT = 'read -r _; umount --lazy "$0"'


def database_url(ports, name="postgres"):
    hosts = ",".join(f"{HOST}:{port}" for port in ports)
    return f"postgresql://{SUPERUSER}@{hosts}/{name}"


class OneServer:
    def __init__(self, stack, logs):
        self._stack, self._logs = stack, logs
        self.servers = []
        self.primary = self._first_server()

    @property
    def ports(self):
        return [server.port for server in self.servers]

    def connect(self):
        url = database_url(self.ports)
        return psycopg.connect(url, autocommit=True, target_session_attrs="read-write", connect_timeout=5)

    def value_of(self, query, *parameters):
        with self.connect() as connection:
            return connection.execute(query, parameters).fetchone()[0]

    def count_in_log(self, text):
        return self.primary.child.log.read_text(errors="replace").count(text)

    def _first_server(self):
        return self._start(Postgres(settings=SETTINGS))

    def _start(self, server):
        self.servers.append(self._stack.enter_context(server))
        self._stack.callback(shutil.copy, server.child.log, self._logs / f"postgres-{server.port}.log")
        return server


class OnSmallDisk(OneServer):
    """Its tables, WAL and temporary files are all on a small tmpfs. Mounting that needs root."""

    @staticmethod
    def obstacle():
        with tempfile.TemporaryDirectory() as folder:
            try:
                with _mounted(Path(folder)):
                    return None
            except (OSError, subprocess.CalledProcessError):
                return "A tmpfs cannot be mounted here. That needs Linux and root."

    @contextlib.contextmanager
    def full(self):
        """A thread keeps taking whatever room Postgres frees."""
        ballast, over = self._disk / "ballast", threading.Event()

        def fill():
            with ballast.open("wb", buffering=0) as file:
                while not over.is_set():
                    try:
                        file.write(bytes(2**20))
                    except OSError:
                        over.wait(0.1)

        filler = threading.Thread(target=fill)
        filler.start()
        try:
            yield
        finally:
            over.set()
            filler.join()
            ballast.unlink()

    def start_if_stopped(self):
        def takes_writes():
            self.primary.start()
            with contextlib.suppress(psycopg.OperationalError):
                return self.value_of("SELECT pg_current_xact_id()")

        wait_until(takes_writes, 60)

    def _first_server(self):
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="outboxd-")))
        folder.chmod(0o711)
        self._disk = folder / "postgres"
        self._disk.mkdir()
        self._stack.enter_context(_mounted(self._disk))
        return self._start(Postgres(folder, settings=SETTINGS | {"min_wal_size": "32MB", "max_wal_size": "64MB"}))


@contextlib.contextmanager
def _mounted(folder):
    options = f"size={SMALL_DISK},mode=700,uid={pwd.getpwnam('nobody').pw_uid}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True, capture_output=True)
    with subprocess.Popen(["/bin/sh", "-c", UNMOUNT_AT_EXIT, folder], stdin=subprocess.PIPE, start_new_session=True):
        yield


class WithStandby(OneServer):
    """Two servers with streaming replication. Every commit waits for the standby."""

    def __init__(self, stack, logs):
        super().__init__(stack, logs)
        self.standby = Postgres(settings=self.primary.settings)
        stack.callback(shutil.rmtree, self.standby.folder, ignore_errors=True)
        self._clone()
        self._start(self.standby)
        self._synchronize()
        self._frozen = stack.enter_context(contextlib.ExitStack())

    def cut_replication(self):
        """Freezes the process that sends WAL to the standby."""
        sender = self.value_of("SELECT pid FROM pg_stat_replication WHERE sync_state = 'sync'")
        os.kill(sender, signal.SIGSTOP)
        self._frozen.callback(os.kill, sender, signal.SIGKILL)

    def crash_primary(self):
        """The frozen sender dies with the WAL that it has not sent."""
        self.primary.child.process.send_signal(signal.SIGQUIT)
        self._frozen.close()
        self.primary.crash()

    def promote(self):
        """The new primary takes writes alone until `replace_standby`, as it does under Patroni's default."""
        with psycopg.connect(self.standby.url, autocommit=True) as standby:
            _wait_for_standbys(standby, "")
            [promoted] = standby.execute("SELECT pg_promote(wait_seconds => 120)").fetchone()
        self.primary, self.standby = self.standby, self.primary
        return promoted

    def replace_standby(self):
        self._clone()
        self.standby.start()
        self._synchronize()

    def _first_server(self):
        return self._start(Postgres(settings=SETTINGS | {"wal_keep_size": "1GB", "shared_buffers": "512MB"}))

    def _clone(self):
        home, owner = self.standby.folder / "postgres", (self.primary.folder / "postgres").stat()
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(0o700)
        command = [service_programs() / "pg_basebackup", "--dbname", self.primary.url, "--pgdata", home / "data"]
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        subprocess.run([*command, *options], check=True, env={})
        for path in (home, *home.rglob("*")):
            os.chown(path, owner.st_uid, owner.st_gid)

    def _synchronize(self):
        """Returns once the standby has every commit that did not wait for it."""
        with self.connect() as primary:

            def standby_is(condition, *parameters):
                return primary.execute(f"SELECT 1 FROM pg_stat_replication WHERE {condition}", parameters).fetchone()

            wait_until(lambda: standby_is("state = 'streaming'"), 120)
            _wait_for_standbys(primary, "*")
            wait_until(lambda: standby_is("sync_state = 'sync'"), 120)
            [written] = primary.execute("SELECT pg_current_wal_flush_lsn()").fetchone()
            wait_until(lambda: standby_is("flush_lsn >= %s", written), 120)


def _wait_for_standbys(connection, names):
    connection.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
    connection.execute("SELECT pg_reload_conf()")
