"""Edited copies of outboxd's source, which a process runs when PYTHONPATH names them."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

PACKAGES = ("outboxd", "outboxd_api", "outboxd_worker", "outboxd_migrations", "outboxd_cli")


class Edit(NamedTuple):
    file: str
    old: str
    new: str


def copy_source(folder, edits):
    for package in PACKAGES:
        shutil.copytree(Path(find_spec(package).origin).parent, folder / package)
    for file, old, new in edits:
        source = (folder / file).read_text()
        if source.count(old) != 1:
            raise LookupError(f"{file} has {source.count(old)} of {old!r}, not one. Update the edit.")
        (folder / file).write_text(source.replace(old, new))
