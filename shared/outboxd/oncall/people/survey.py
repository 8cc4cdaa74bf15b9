"""Finds the messages that name a person, and learns the person's display names from them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Connection

from outboxd.errors import invalid, require_text
from outboxd.mail import redaction
from outboxd.mail.addresses import parse_mailbox
from outboxd.mail.content import Mailbox
from outboxd.mail.person import Person
from outboxd.mail.readable import mailboxes_in, texts_in
from outboxd.runtime.chunks import chunks
from outboxd.store.db import SEARCH, transaction
from outboxd.store.identity import accounts
from outboxd.store.identity.accounts import Account
from outboxd.store.people import places, search
from outboxd.store.people.places import Place
from outboxd.store.people.search import Mail, Row

MAILS_AT_ONCE = 25  # Each may have 30 MB.


class Survey(NamedTuple):
    person: Person
    account: Account | None  # None for all.
    named: frozenset[str]  # Messages in which the sender wrote the address, in any field.
    quoting: frozenset[str]  # Other messages, whose history has the person.

    @property
    def account_id(self) -> int | None:
        return self.account.id if self.account else None


def parse_person(recipient: str) -> Person:
    try:
        return Person.parse(require_text("recipient", recipient))
    except ValueError as error:
        raise invalid("recipient", str(error)) from None


@transaction(SEARCH)
def survey(connection: Connection, person: Person, account: Account | None) -> Survey:
    """Search all that is stored. It locks nothing."""
    search.allow_long_statements(connection)
    account_id = account.id if account else None
    candidates = search.message_ids(connection, person, account_id)
    candidates |= _messages_holding(connection, places.ASKED_FOR, person, account_id)
    named = set()
    for mail in read_mails(connection, candidates):
        mailboxes = [Mailbox(address) for address in (mail.sender, *mail.addresses)]
        person = person.known_from([*mailboxes, *(mailboxes_in(mail.content) if mail.content else ())])
        texts = [mail.user, mail.message_id_header, *mail.metadata, *mail.metadata.values()]
        texts += [mail.sender, *mail.addresses, *(texts_in(mail.content) if mail.content else ())]
        if any(map(person.is_in, texts)):
            named.add(mail.id)
    listed = [one for owner in accounts_in(connection, account) for one in owner.notify]
    person = person.known_from(map(parse_mailbox, [*listed, *search.tokens_reply_to(connection, person, account_id)]))
    quoting = _messages_holding(connection, places.HAPPENED, person, account_id)
    for place in places.ASKED_FOR:  # A key may have the address in a form that names nobody for certain.
        rows = search.rows_of_messages(connection, place, candidates - named)
        quoting |= {str(row.message_id) for row in rows if holds(place, row, person)}
    return Survey(person, account, frozenset(named), frozenset(quoting - named))


def read_mails(connection: Connection, message_ids: Iterable[str]) -> Iterator[Mail]:
    for batch in chunks(sorted(message_ids), MAILS_AT_ONCE):
        yield from search.mails(connection, batch)


def accounts_in(connection: Connection, account: Account | None) -> list[Account]:
    return accounts.list_all(connection, [account.name] if account else None)


def holds(place: Place, row: Row, person: Person) -> bool:
    return any(redaction.holds(person, column, value, place.typed) for column, value in row.values.items())


def _messages_holding(
    connection: Connection, searched: Iterable[Place], person: Person, account_id: int | None
) -> set[str]:
    rows = [(place, row) for place in searched for row in search.rows(connection, place, person, account_id)]
    return {row.message_id for place, row in rows if row.message_id and holds(place, row, person)}
