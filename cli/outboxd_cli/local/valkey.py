"""A local Valkey."""

from outboxd_cli.local.child import Child
from outboxd_cli.local.packages import service_programs
from outboxd_cli.local.ports import HOST
from outboxd_cli.local.server import Server


class Valkey(Server):
    """A Valkey server without persistence. It restarts empty, which is safe: all durable state is in Postgres."""

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}/0"

    def _launch(self) -> Child:
        command = [str(service_programs() / "valkey-server"), "--bind", HOST, "--port", str(self.port), "--save", ""]
        return Child("Valkey", command, self.folder / "valkey.log", cwd=self.folder)
