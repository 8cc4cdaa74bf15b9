"""The commands that `outboxd dev` prints: one for each way in."""

import json
import shlex
import uuid

from outboxd.config.sources import DEFAULT_TABLE
from outboxd.mail.addresses import parse_address, parse_mailbox
from outboxd.store.identity.accounts import Account
from outboxd_cli.local.keys import RECIPIENT
from outboxd_cli.local.packages import service_programs
from outboxd_cli.local.ports import HOST


def post(account: Account, key: str, port: int) -> str:
    message = json.dumps({"to": _recipient(account), "subject": "Hello", "text": "Sent with curl."})
    headers = [f"Authorization: Bearer {key}", f"Idempotency-Key: {uuid.uuid4()}", "Content-Type: application/json"]
    options = " ".join(f"-H '{header}'" for header in headers)
    return f"curl -i http://{HOST}:{port}/v1/messages {options} -d {shlex.quote(message)}"


def smtp(account: Account, key: str, port: int) -> str:
    sender, recipient = shlex.quote(parse_address(account.sender)), shlex.quote(_recipient(account))
    options = f"--user dev:{key} --mail-from {sender} --mail-rcpt {recipient} --crlf --upload-file -"
    mail = r"To: %s\nSubject: Over SMTP\n\nSent with curl.\n"
    return f"printf '{mail}' {recipient} | curl -sS smtp://{HOST}:{port} {options}"


def insert(account: Account, database_url: str) -> str:
    message = json.dumps({"to": _recipient(account), "subject": "Your order", "text": "Sent with an INSERT."})
    statement = f"INSERT INTO {DEFAULT_TABLE} (key, message) VALUES ($$order:1042$$, $${message}$$)"
    return shlex.join([str(service_programs() / "psql"), database_url, "-c", statement])


def _recipient(account: Account) -> str:
    """Returns the account's notify address, which a user changes to their own before they send real mail."""
    return parse_mailbox(account.notify[0]).address if account.notify else RECIPIENT
