"""A private Exim on loopback with its stock limits. Its one router discards all mail, so none can leave it."""

import re
import shutil

from outboxd_cli.local.child import Child
from outboxd_cli.local.ports import HOST
from outboxd_cli.local.server import Server
from tests.support.programs import find_program

CONFIGURATION = """\
primary_hostname = relay.test
exim_path = {program}
deliver_drop_privilege = true
spool_directory = {folder}/spool
log_file_path = {folder}/spool/%slog
pid_file_path = {folder}/spool/pid
local_interfaces = {host}
daemon_smtp_ports = {port}
tls_advertise_hosts =
keep_environment =
acl_smtp_rcpt = accept

begin routers
discard:
  driver = redirect
  data = :blackhole:
"""


class Exim(Server):
    """It never runs its queue, so a mail that it does not deliver at once stays there."""

    def settings(self, **overrides):
        return {"kind": "smtp", "host": HOST, "port": self.port, "tls": "none"} | overrides

    def count(self, pattern):
        return len(re.findall(pattern, (self.folder / "spool/mainlog").read_text()))

    def _launch(self):
        folder, program = self.folder, find_program("exim4")
        folder.chmod(0o755)
        (folder / "spool").mkdir(exist_ok=True)
        shutil.chown(folder / "spool", "Debian-exim", "Debian-exim")
        (folder / "exim.conf").write_text(
            CONFIGURATION.format(folder=folder, host=HOST, port=self.port, program=program)
        )
        return Child("Exim", [program, "-C", folder / "exim.conf", "-bdf"], folder / "exim.log")
