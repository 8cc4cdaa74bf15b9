"""A local Mailpit: an SMTP server that stores mail and shows it in a web inbox."""

from pathlib import Path

from outboxd_cli.local.child import Child
from outboxd_cli.local.packages import service_programs
from outboxd_cli.local.ports import HOST, free_port, is_listening
from outboxd_cli.local.server import Server


class Mailpit(Server):
    def __init__(self, folder: Path | None = None, port: int = 0, smtp_port: int = 0) -> None:
        super().__init__(folder, port)
        self.smtp_host, self.smtp_port = HOST, free_port(smtp_port)

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def _launch(self) -> Child:
        command = [
            str(service_programs() / "mailpit"),
            f"--listen={HOST}:{self.port}",
            f"--smtp={HOST}:{self.smtp_port}",
            f"--database={self.folder / 'mailpit.db'}",
            "--disable-version-check",
            "--smtp-disable-rdns",
        ]
        # The environment is empty because an MP_* variable could make it relay mail to real recipients.
        return Child("Mailpit", command, self.folder / "mailpit.log", env={})

    def _is_ready(self) -> bool:
        return is_listening(self.port) and is_listening(self.smtp_port)
