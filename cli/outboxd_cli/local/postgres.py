"""A local Postgres."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from outboxd_cli.local.child import Child
from outboxd_cli.local.packages import service_programs
from outboxd_cli.local.ports import HOST
from outboxd_cli.local.server import Server

SUPERUSER = "postgres"
LOCALE_OPTIONS = ["--encoding=UTF8", "--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
FALLBACK_FOLDER = Path("/var/lib/outboxd-local")


class Postgres(Server):
    """A Postgres server. `settings` apply at each start. Without a `password`, any local user may log in."""

    def __init__(
        self,
        folder: Path | None = None,
        port: int = 0,
        *,
        settings: Mapping[str, object] | None = None,
        password: str | None = None,
    ) -> None:
        super().__init__(folder, port)
        self.settings = dict(settings or {})
        self._password = password
        self._home = self.folder / "postgres"
        self._log = self.folder / "postgres.log"
        if self._temporary:
            self.folder.chmod(0o711)

    @property
    def url(self) -> str:
        login = f"{SUPERUSER}:{self._password}" if self._password else SUPERUSER
        return f"postgresql://{login}@{HOST}:{self.port}/postgres"

    def _launch(self) -> Child:
        if not self._home.exists():
            self._make_home()
        data = self._home.resolve() / "data"
        if not data.exists():
            self._create_cluster(data)
        settings = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""} | self.settings
        return Child(
            "Postgres",
            [service_programs() / "postgres", "-D", data, *(f"--{name}={value}" for name, value in settings.items())],
            self._log,
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to disconnect.
            kill_signal=signal.SIGQUIT,  # Skips the checkpoint as SIGKILL does, but also ends the backends.
            **_owner_options(),
        )

    def _is_ready(self) -> bool:
        probe = [str(service_programs() / "pg_isready"), "-q", "-h", HOST, "-p", str(self.port), "-U", SUPERUSER]
        return subprocess.run(probe, env={}).returncode == 0

    def _make_home(self) -> None:
        if subprocess.run(["test", "-x", self.folder], **_owner_options()).returncode == 0:
            self._home.mkdir(0o700)
        else:
            FALLBACK_FOLDER.mkdir(parents=True, exist_ok=True)
            FALLBACK_FOLDER.chmod(0o711)
            self._home.unlink(missing_ok=True)
            self._home.symlink_to(tempfile.mkdtemp(dir=FALLBACK_FOLDER))
        _chown_to_owner(self._home)

    def _create_cluster(self, data: Path) -> None:
        unfinished = data.with_name("unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        command: list[str | Path] = [service_programs() / "initdb", "-D", unfinished, "--username", SUPERUSER]
        command += [*LOCALE_OPTIONS, "--no-sync"] if self._temporary else LOCALE_OPTIONS
        with tempfile.NamedTemporaryFile("w", dir=data.parent) as password_file:
            if self._password:
                print(self._password, file=password_file, flush=True)
                _chown_to_owner(Path(password_file.name))
                command += ["--auth=scram-sha-256", "--pwfile", password_file.name]
            Child("initdb", command, self._log, **_owner_options()).finish()
        unfinished.rename(data)

    def _remove_data(self) -> None:
        shutil.rmtree(self._home.resolve(), ignore_errors=True)
        super()._remove_data()


def _owner_options() -> dict[str, Any]:
    """Returns `subprocess` options that drop root, which Postgres refuses to run as, and any PG* variables."""
    options: dict[str, Any] = {"cwd": "/", "env": {"PATH": os.defpath, "LC_ALL": "C"}}
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    return options


def _chown_to_owner(path: Path) -> None:
    owner = _owner_options()
    os.chown(path, owner.get("user", -1), owner.get("group", -1))
