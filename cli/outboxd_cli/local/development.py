"""The steps of `outboxd dev`."""

import os
import secrets
import shlex
import time
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path

from outboxd.config.settings import DAY
from outboxd.store.db import Database
from outboxd.store.identity.accounts import Account, get_by_name
from outboxd_cli.local import keys, lines_to_paste, sample_source
from outboxd_cli.local.deployment import Deployment, call_api
from outboxd_cli.local.errors import LocalStackError
from outboxd_cli.local.isolation import Service, isolate
from outboxd_cli.local.mailpit import Mailpit
from outboxd_cli.local.ports import HOST, free_port
from outboxd_cli.local.postgres import Postgres
from outboxd_cli.local.state import locked_state_folder, remembered_ports, save_secret, save_shell_variables
from outboxd_cli.local.valkey import Valkey
from outboxd_migrations.migrate import migrate

ACCOUNT = "dev"
DATABASE_URL = "OUTBOXD_DATABASE_URL"
SHELL_SETTINGS = (DATABASE_URL, "OUTBOXD_REDIS_URL", "OUTBOXD_PUBLIC_URL")
FROM_SETTINGS = "from your settings"
FIRST_MESSAGE_SECONDS = 20


def develop(wanted: Collection[Service]) -> None:
    """Runs the whole service until it is interrupted or one of its processes ends.

    Only the `wanted` services are taken from the settings. The others are started here.
    """
    settings = isolate(wanted)
    with locked_state_folder() as folder, Deployment(folder, os.environ) as deployment:
        ports = remembered_ports(folder)
        if Service.DATABASE in wanted:
            _show("Postgres", FROM_SETTINGS)
        else:
            _start_postgres(deployment, ports["postgres"])
        if Service.REDIS in wanted:
            _show("Redis", FROM_SETTINGS)
        else:
            _start_valkey(deployment, ports["valkey"])
        if Service.PROVIDERS in wanted:
            _show("Provider", f"{', '.join(settings.providers)}, {FROM_SETTINGS}")
        else:
            _start_inbox(deployment, ports["inbox"], ports["smtp"])
        database_url = settings.database_url if Service.DATABASE in wanted else deployment.environment[DATABASE_URL]
        migrate(database_url)
        with Database(database_url, prepared_statements=settings.prepared_statements) as database:
            key = _ensure_key(database, folder / "api-key")
            console_key = _ensure_console_key(database, folder / "console-key")
            account = database.run(get_by_name, ACCOUNT)
        if Service.DATABASE not in wanted:  # The sample's table has no place in the user's own database.
            sample_source.add(deployment, database_url, ACCOUNT)
        api_port, smtp_port = _start_outboxd(deployment, ports, account, key, console_key)
        _send_first_message(deployment, api_port, key)
        _print("\nSend another. Repeat it, and you get the same receipt and no second mail:\n")
        _print(lines_to_paste.post(account, key, api_port))
        _print(f"\nOr send one over SMTP:\n\n{lines_to_paste.smtp(account, key, smtp_port)}")
        if Service.DATABASE not in wanted:
            _print(f"\nOr insert a row, as an application would:\n\n{lines_to_paste.insert(account, database_url)}")
        _print("\nReady. Ctrl-C stops everything.")
        while True:
            deployment.check()
            time.sleep(0.5)


def _start_postgres(deployment: Deployment, port: int) -> None:
    password_file = deployment.folder / "postgres-password"
    if not password_file.exists():
        save_secret(password_file, secrets.token_hex(12))
    postgres = deployment.add(Postgres(deployment.folder, port, password=password_file.read_text()))
    deployment.environment[DATABASE_URL] = postgres.url
    _show("Postgres", f"{DATABASE_URL}={postgres.url}")


def _start_valkey(deployment: Deployment, port: int) -> None:
    valkey = deployment.add(Valkey(deployment.folder, port))
    deployment.environment["OUTBOXD_REDIS_URL"] = valkey.url
    _show("Valkey", f"OUTBOXD_REDIS_URL={valkey.url}")


def _start_inbox(deployment: Deployment, port: int, smtp_port: int) -> None:
    mailpit = deployment.add(Mailpit(deployment.folder, port, smtp_port))
    deployment.send_through("mailpit", mailpit.smtp_port)
    _show("Inbox", mailpit.url)


def _start_outboxd(
    deployment: Deployment, ports: Mapping[str, int], account: Account, key: str, console_key: str
) -> tuple[int, int]:
    """Starts outboxd's processes, and returns the ports of the API and of SMTP."""
    deployment.start("worker")
    api_port = free_port(ports["api"])
    deployment.environment.setdefault("OUTBOXD_PUBLIC_URL", f"http://{HOST}:{api_port}")
    api_port = deployment.serve("api", api_port)
    _show("API", f"http://{HOST}:{api_port}")
    smtp_port = deployment.serve("smtp", ports["submission"])
    _show("SMTP", f"{HOST}:{smtp_port}  The password is the API key: {key}")
    _show("Form", f"http://{HOST}:{api_port}/static/support.html#user=you&token={_mint_token(api_port, key)}")
    admin_url = f"http://{HOST}:{deployment.serve('admin', ports['admin'])}"
    _show("Console", f"{admin_url}  Sign in with: {console_key}")
    _show("Logs", str(deployment.folder))
    variables = {name: value for name, value in deployment.environment.items() if name in SHELL_SETTINGS}
    variables |= {"API_URL": f"http://{HOST}:{api_port}", "API_KEY": key, "SMTP_PORT": str(smtp_port)}
    variables |= {"MAIL_FROM": account.sender, "ADMIN_URL": admin_url, "ADMIN_KEY": console_key}
    file = save_shell_variables(deployment.folder, variables)
    _show("Shell", f". {shlex.quote(str(file))}  # Run this in another terminal, then try: outboxd status")
    return api_port, smtp_port


def _ensure_key(database: Database, key_file: Path) -> str:
    """Returns the saved API key, or a new one if that was revoked or belongs to another database."""
    if not key_file.exists() or not database.run(keys.is_valid_key, key_file.read_text()):
        save_secret(key_file, database.run(keys.new_key, ACCOUNT))
    return key_file.read_text()


def _ensure_console_key(database: Database, key_file: Path) -> str:
    if not key_file.exists() or not database.run(keys.is_valid_console_key, key_file.read_text()):
        save_secret(key_file, database.run(keys.new_console_key))
    return key_file.read_text()


def _mint_token(api_port: int, key: str) -> str:
    status, answer = call_api(api_port, key, "/v1/tokens", {"user": "you", "expires_in": DAY})
    if status != 201:
        raise LocalStackError(f"The API answered the request for a token with {status}: {answer.get('detail')}")
    return str(answer["token"])


def _send_first_message(deployment: Deployment, api_port: int, key: str) -> None:
    message = {"subject": "outboxd is running", "text": "This mail went through the API, Postgres and a worker."}
    status, answer = call_api(api_port, key, "/v1/messages", message, uuid.uuid4().hex)
    if status != 201:
        raise LocalStackError(f"The API answered the first message with {status}: {answer.get('detail')}")
    deadline = time.monotonic() + FIRST_MESSAGE_SECONDS
    while True:
        state = call_api(api_port, key, f"/v1/messages/{answer['id']}")[1].get("state")
        if state not in {"queued", "sending"} or time.monotonic() > deadline:
            break
        deployment.check()
        time.sleep(0.05)
    if state == "sent":
        _print(f"\nThe first message was sent: {answer['id']}")
    else:
        _print(f"\nThe first message is {state}, not sent. To see why: outboxd explain {answer['id']}")


def _show(name: str, where: str) -> None:
    _print(f"{name:<10}{where}")


def _print(text: str) -> None:
    print(text, flush=True)  # Rich would wrap the lines that users paste.
