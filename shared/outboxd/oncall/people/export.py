"""Gathers what is stored about one person. Blind copies, and what became of others' copies, are left out."""

import json
import re
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.errors import NotFound, require_text
from outboxd.mail.addresses import parse_address
from outboxd.mail.content import Content
from outboxd.mail.person import Person
from outboxd.mail.readable import readable
from outboxd.oncall.context import AdminContext
from outboxd.oncall.people.survey import Survey, accounts_in, holds, parse_person, read_mails, survey
from outboxd.store import audit, event_replies, suppressions
from outboxd.store.db import SEARCH, db_now, transaction
from outboxd.store.people import places, search
from outboxd.store.people.search import Mail
from outboxd.store.reports import messages
from outboxd.store.reports.messages import RecipientView
from outboxd.store.suppressions import Suppression, SuppressionFilter

Role = Literal["recipient", "author", "mentioned"]

_ANY_ADDRESS = re.compile(r"(?<![\w.+'-])[\w.+'-]+@[\w.-]+")


class ExportedAttempt(Struct):
    at: datetime
    result: str
    reply: str


class ExportedMessage(Struct, kw_only=True):
    """Mail that only mentions the person is someone else's, so it has nothing after `accepted_at`."""

    id: str
    account: str
    role: Role
    accepted_at: datetime
    sender: str | None = None
    recipient: RecipientView | None = None  # What became of the person's copy.
    attempts: list[ExportedAttempt] = []
    reported: str | None = None  # What the provider said in its last event.
    metadata: dict[str, str] = {}
    content: Content | None = None  # None if it is sensitive or erased.


class ExportedSuppression(Struct):
    account: str
    suppression: Suppression


class ExportedRecord(Struct):
    table: str
    values: dict[str, Any]


class Export(Struct, kw_only=True):
    recipient: str
    names: list[str]
    exported_at: datetime
    messages: list[ExportedMessage]
    suppressions: list[ExportedSuppression]
    default_recipient_of: list[str]
    other_records: list[ExportedRecord]  # Tokens, webhooks, audit entries and so on.


def export(context: AdminContext, recipient: str, account: str | None) -> Export:
    """Return the person's data, and record in the audit trail who read it."""
    person, run = parse_person(recipient), context.database.run
    owner = None if account is None else run(context.account, require_text("account", account))
    return run(_export, context.actor, run(survey, person, owner))


@transaction(SEARCH)
def _export(connection: Connection, actor: str, found: Survey) -> Export:
    search.allow_long_statements(connection)
    person, owners = found.person, accounts_in(connection, found.account)
    mails = read_mails(connection, found.named | found.quoting)
    exported = Export(
        recipient=person.address,
        names=sorted(person.names),
        exported_at=db_now(connection),
        messages=[message for mail in mails if (message := _message(connection, person, mail))],
        suppressions=[
            ExportedSuppression(owner.name, entry)
            for owner in owners
            for entry in suppressions.search(connection, SuppressionFilter(owner.id, person.address))
        ],
        default_recipient_of=[
            owner.name for owner in owners if any(person.has_address(parse_address(one)) for one in owner.notify)
        ],
        other_records=_other_records(connection, found),
    )
    detail = {"messages": len(exported.messages)} | ({"account": found.account.name} if found.account else {})
    audit.record(connection, actor, "person.export", detail=detail)
    return exported


def _message(connection: Connection, person: Person, mail: Mail) -> ExportedMessage | None:
    try:
        view = messages.view(connection, mail.id)
    except NotFound:
        return None  # It has just been pruned.
    content = mail.content and readable(mail.content)
    own = next((one for one in view.recipients if person.has_address(one.address)), None)
    authors = [mail.sender, mail.user, *(one.address for one in (content.reply_to if content else ()))]
    role: Role = "recipient" if own else "author" if any(map(person.has_address, authors)) else "mentioned"
    message = ExportedMessage(id=view.id, account=view.account, role=role, accepted_at=view.accepted_at)
    if role == "mentioned":
        return message
    message.sender, message.recipient, message.metadata = view.sender, own, view.metadata
    if own:
        own.cause = _without_others(own.cause, person)
        message.reported = event_replies.read(connection, [mail.id]).get(mail.id, {}).get(own.address)
        message.attempts = [
            ExportedAttempt(tried.finished_at, one.result, _without_others(one.reply or tried.reply, person))
            for tried in view.attempts
            for one in tried.recipients
            if one.address == own.address
        ]
    if content and not view.sensitive:
        message.content = structs.replace(content, bcc=[one for one in content.bcc if person.has_address(one.address)])
    return message


def _other_records(connection: Connection, found: Survey) -> list[ExportedRecord]:
    person, records = found.person, []
    for place in places.OTHERS:
        place = place._replace(typed=False)  # A name alone may be a namesake's.
        for row in search.rows(connection, place, person, found.account_id):
            # A row of no account, such as a run, may tell one account about another.
            if holds(place, row, person) and found.account_id in (None, row.account_id):
                values = {name: _without_others(json.loads(one), person) for name, one in row.values.items()}
                records.append(ExportedRecord(place.table, values))
    return records


def _without_others(value: Any, person: Person) -> Any:
    """Return a JSON value with everyone else's address hidden."""
    match value:
        case str():
            return _ANY_ADDRESS.sub(lambda found: found[0] if person.is_in(found[0]) else "[someone else]", value)
        case list():
            return [_without_others(one, person) for one in value]
        case dict():
            return {_without_others(name, person): _without_others(one, person) for name, one in value.items()}
    return value
