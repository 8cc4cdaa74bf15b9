"""The base class of the local servers."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from outboxd_cli.local.child import Child
from outboxd_cli.local.ports import free_port, is_listening


class Server(ABC):
    """A server that runs for a `with` block. It can be stopped and restarted with the same port and data.

    Data and log go in `folder`; without one, in a temporary folder that is removed at the end of the block.
    If `port` is taken, a free one is used.
    """

    child: Child

    def __init__(self, folder: Path | None = None, port: int = 0) -> None:
        self._temporary = folder is None
        self.folder = (folder or Path(tempfile.mkdtemp(prefix="outboxd-"))).resolve()
        self.port = free_port(port)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._temporary:
            self._remove_data()

    def start(self) -> None:
        """Starts the server unless it is running, and waits until it answers."""
        if hasattr(self, "child") and self.child.process.poll() is None:
            return
        self.crash()  # Cleans up after a process that ended by itself.
        self.child = self._launch()
        self.child.wait_until(self._is_ready)

    def stop(self) -> None:
        if hasattr(self, "child"):
            self.child.stop()

    def crash(self) -> None:
        """Kills the server without a clean shutdown."""
        if hasattr(self, "child"):
            self.child.kill()

    @abstractmethod
    def _launch(self) -> Child: ...

    def _is_ready(self) -> bool:
        return is_listening(self.port)

    def _remove_data(self) -> None:
        shutil.rmtree(self.folder)
