"""What the local servers have in common."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from outboxd_cli.local.child import Child
from outboxd_cli.local.ports import free_port, is_listening


class Server(ABC):
    """Runs inside a `with` block, and may be stopped and started there on the same port and data.

    Data and log go in `folder`; without one, in a temporary folder that is removed at the end of the block.
    `port` is a wish: if it is taken, a free one is used.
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
        """Returns once the server answers. Does nothing to one that is running."""
        if hasattr(self, "child") and self.child.process.poll() is None:
            return
        self.crash()  # Lets go of a process that ended by itself.
        self.child = self._launch()
        self.child.wait_until(self._is_ready)

    def stop(self) -> None:
        if hasattr(self, "child"):
            self.child.stop()

    def crash(self) -> None:
        """Ends the server with no chance to save anything."""
        if hasattr(self, "child"):
            self.child.kill()

    @abstractmethod
    def _launch(self) -> Child: ...

    def _is_ready(self) -> bool:
        return is_listening(self.port)

    def _remove_data(self) -> None:
        shutil.rmtree(self.folder)
