"""What a backup of the database holds."""

import subprocess

from outboxd_cli.local.packages import service_programs


def dump(database_url):
    command = [service_programs() / "pg_dump", "--data-only", "--encoding=UTF8", database_url]
    return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout


def tables_with(database_url, *words):
    """Returns the rows that hold any of the words, in any case, by table."""
    found, table = {}, None
    for line in dump(database_url).splitlines():
        if line.startswith("COPY "):
            table = line.split()[1].removeprefix("outboxd.")
        elif any(word.lower() in line.lower() for word in words):
            found.setdefault(table, []).append(line)
    return found
