"""Runs a statement or a command as the role that a URL names."""

import json

import psycopg
from typer.testing import CliRunner

from outboxd_cli.main import build
from tests.support.site import as_environment


def execute(url, statement):
    with psycopg.connect(url, options="-c search_path=outboxd") as connection:
        connection.execute(statement)


def command(url, *arguments, **settings):
    """In this process, to spare the start of one."""
    environment = as_environment({"database_url": url} | settings)
    done = CliRunner().invoke(build([arguments[0]]), arguments, env=environment, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout) if "--json" in arguments else done.stdout
