"""PgBouncer on loopback, in transaction mode, in front of one database."""

import os
from urllib.parse import urlsplit

from outboxd_cli.local.child import Child
from outboxd_cli.local.ports import HOST
from outboxd_cli.local.server import Server
from tests.support.programs import find_program

CONFIG = """\
[databases]
pooled = host={to.hostname} port={to.port} dbname={database} user={to.username} {password}

[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {pool_size}
; A different server connection for each transaction, so that anything kept in a session goes wrong at once.
server_round_robin = 1
"""


class PgBouncer(Server):
    def __init__(self, database_url, pool_size=2):
        super().__init__()
        self._target, self._pool_size = urlsplit(database_url), pool_size

    @property
    def url(self):
        return f"postgresql://{self._target.username}@{HOST}:{self.port}/pooled"

    def _launch(self):
        to, config = self._target, self.folder / "pgbouncer.ini"
        login = {"to": to, "database": to.path[1:], "password": f"password={to.password}" if to.password else ""}
        config.write_text(CONFIG.format(host=HOST, port=self.port, pool_size=self._pool_size, **login))
        not_as_root = ["--user", "nobody"] if os.geteuid() == 0 else []
        return Child("PgBouncer", [find_program("pgbouncer"), *not_as_root, config], self.folder / "pgbouncer.log")
