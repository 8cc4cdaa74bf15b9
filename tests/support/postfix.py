"""A private Postfix on loopback that demands STARTTLS. Every transport is `discard`, so no mail can leave it."""

import os
import re
import shutil
import subprocess
from datetime import datetime
from pathlib import Path

from outboxd_cli.local.child import Child
from outboxd_cli.local.ports import HOST
from outboxd_cli.local.server import Server
from tests.support.programs import find_program
from tests.support.relay import authority, ca_file
from tests.support.waiting import wait_until

MAIN = """\
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file_prefixes = {folder}
maillog_file = {folder}/mail.log
myhostname = relay.test
mydestination =
mynetworks = {host}/32
inet_interfaces = {host}
inet_protocols = ipv4
alias_maps =
alias_database =
default_transport = discard
relay_transport = discard
local_transport = discard
virtual_transport = discard
smtpd_peername_lookup = no
smtpd_tls_security_level = encrypt
smtpd_tls_chain_files = {folder}/server.pem
smtpd_recipient_restrictions = check_recipient_access regexp:{folder}/recipients
in_flow_delay = 0
# Short queue IDs come round again within a run.
enable_long_queue_ids = yes
import_environment = MAIL_CONFIG TZ=UTC LANG=C
"""

# There is no `smtp` client among these, so nothing could connect out even if a transport named it.
MASTER = """\
{host}:{port} inet n - n - - smtpd
cleanup  unix       n - n -     0 cleanup
qmgr     unix       n - n 300   1 qmgr
tlsmgr   unix       - - n 1000? 1 tlsmgr
rewrite  unix       - - n -     - trivial-rewrite
bounce   unix       - - n -     0 bounce
defer    unix       - - n -     0 bounce
trace    unix       - - n -     0 bounce
proxymap unix       - - n -     - proxymap
anvil    unix       - - n -     1 anvil
discard  unix       - - n -     - discard
postlog  unix-dgram n - n -     1 postlogd
"""

QUEUED = re.compile(r"^(.{15}) .*postfix/cleanup\[\d+\]: (\w+): message-id=<(.*)>", re.MULTILINE)
DELIVERED = re.compile(r"postfix/discard\[\d+\]: (\w+): to=<(.*?)>.* status=sent")
REFUSED = re.compile(r"reject: RCPT from \S+ 550 5\.1\.1 <(.*?)>")


def obstacle():
    """Why Postfix cannot run here, if it cannot."""
    if not find_program("postconf"):
        return "Postfix is not installed."
    return "Postfix starts only as root." if os.geteuid() else None


class Postfix(Server):
    """It refuses the recipients whose addresses begin with `unknown_users`."""

    def __init__(self, unknown_users="gone."):
        super().__init__()
        self._unknown_users = unknown_users

    def settings(self, **overrides):
        """A `[providers.X]` table that reaches it."""
        return {"kind": "smtp", "host": HOST, "port": self.port, "tls": "starttls", "ca_file": ca_file()} | overrides

    def deliveries(self):
        """Once its queue is empty: the second at which each copy was queued, its recipient and its Message-ID."""
        queues = [self.folder / "queue" / name for name in ("incoming", "active", "deferred")]
        wait_until(lambda: not any(path.is_file() for queue in queues for path in queue.rglob("*")))
        wait_until(lambda: self._log().count("(queue active)") == self._log().count(": removed"))
        log = self._log()
        year = datetime.now().astimezone().year
        queued = {
            queue_id: (datetime.strptime(f"{year} {at} Z", "%Y %b %d %H:%M:%S %z").timestamp(), message_id)
            for at, queue_id, message_id in QUEUED.findall(log)
        }
        return [(queued[queue_id][0], address, queued[queue_id][1]) for queue_id, address in DELIVERED.findall(log)]

    def refused(self):
        return set(REFUSED.findall(self._log()))

    def _log(self):
        return (self.folder / "mail.log").read_text()

    def _main_cf(self):
        return MAIN.format(folder=self.folder, host=HOST)

    def _master_cf(self):
        return MASTER.format(host=HOST, port=self.port)

    def _launch(self):
        folder = self.folder
        folder.chmod(0o755)
        for name in ("etc", "queue", "data"):
            (folder / name).mkdir(exist_ok=True)
        shutil.chown(folder / "data", "postfix")
        (folder / "etc/main.cf").write_text(self._main_cf())
        (folder / "etc/master.cf").write_text(self._master_cf())
        (folder / "recipients").write_text(f"/^{re.escape(self._unknown_users)}/ 550 5.1.1 User unknown\n")
        authority()[0].issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")

        log, etc = folder / "postfix.log", folder / "etc"
        Child("postfix check", [find_program("postfix"), "-c", etc, "check"], log).finish()  # It makes the queues.
        daemons = subprocess.check_output([find_program("postconf"), "-c", etc, "-h", "daemon_directory"], text=True)
        # In the foreground, so that it is our child. When told to stop, it ends its own process group.
        return Child("Postfix", [Path(daemons.strip(), "master"), "-c", etc, "-d"], log)


class ForwardingPostfix(Postfix):
    """Takes plain SMTP, and passes all of it to one port on loopback. `parameters` are added to its main.cf."""

    def __init__(self, next_port, **parameters):
        super().__init__()
        transports = ("default_transport", "relay_transport", "local_transport", "virtual_transport")
        self._parameters = {
            **dict.fromkeys(transports, f"smtp:[{HOST}]:{next_port}"),
            "smtpd_tls_security_level": "none",
            "smtpd_recipient_restrictions": "",
            "smtp_dns_support_level": "disabled",
            **parameters,
        }

    def _main_cf(self):
        usual = dict(re.findall(r"^(\w+) = ?(.*)", super()._main_cf(), re.MULTILINE))
        return "".join(f"{name} = {value}\n" for name, value in (usual | self._parameters).items())

    def _master_cf(self):
        return super()._master_cf() + "smtp unix - - n - - smtp\nscache unix - - n - 1 scache\n"
