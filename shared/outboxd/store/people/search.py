"""Reads the rows that may hold a person. SQL only narrows them down, and `Person` then decides.

No index helps, because one would slow every post. So these statements read whole tables, and lock nothing.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, text

from outboxd.mail.content import Content, Feature
from outboxd.mail.person import Person
from outboxd.mail.redaction import IDENTIFIERS
from outboxd.store.db import rows_as, to_array
from outboxd.store.people.places import Place


class Row(NamedTuple):
    version: str  # Its ctid, which any change to the row makes stale.
    account_id: int | None
    message_id: str | None
    of_messages: bool
    values: dict[str, str]  # As JSON, without the nulls.


class Mail(NamedTuple):
    """All that a message's sender gave us."""

    id: str
    sender: str
    addresses: list[str]
    metadata: dict[str, str]
    user: str
    message_id_header: str
    content: Content | None


def _has_address(value: str) -> str:
    """Return a quick test and then a closer one. The C collation folds only ASCII, but several times faster."""
    return f'CASE WHEN lower({value} COLLATE "C") LIKE ANY(:likes) THEN {value} ~ :pattern END'


def _column_has_person(place: Place, column: str) -> str:
    value = f"CAST(t.{column} AS text)"
    conditions = [_has_address(value)] if column != "key" else []  # A key cannot hold an @.
    if column in _HOLD_IDENTIFIERS:
        conditions.append(f'CASE WHEN lower({value} COLLATE "C") LIKE :words THEN {value} ~ :disguised END')
    if place.typed:
        conditions.append(f"{value} ~ :names")
    return " OR ".join(conditions)


_HOLD_IDENTIFIERS = IDENTIFIERS | {"payload", "listed"}
_IN_ACCOUNT = "coalesce({account} = CAST(:account_id AS int), true)"

# A raw mail's headers, and a body that is not ASCII, are stored in base64.
_RAW_PARTS = " || ".join(
    f"""decode(split_part(split_part(document, '"{name}":"', 2), '"', 1), 'base64')"""
    for name in ("head", "other_body")
)
# In a long text, strpos finds a long piece faster than LIKE, and a short one slower. CASE keeps the quick tests first.
_IN_DOCUMENT = f"""CASE WHEN strpos(lower(document COLLATE "C"), :piece) > 0 OR document LIKE '%\\%40%'
    THEN {_has_address("document")}
END"""
_IN_CONTENTS = f"SELECT message_id FROM contents WHERE {_IN_DOCUMENT}"
_IN_ACCOUNTS_CONTENTS = f"""
    SELECT id FROM messages JOIN contents ON message_id = id WHERE account_id = :account_id AND {_IN_DOCUMENT}
"""
_IN_RAW_MAIL = f"""
    SELECT id FROM messages, LATERAL (
        SELECT encode({_RAW_PARTS}, 'escape') AS parts FROM contents WHERE message_id = id LIMIT 1
    ) raw
    WHERE needs & {Feature.RAW.value} > 0 AND {_IN_ACCOUNT.format(account="account_id")} AND {_has_address("parts")}
"""
_BY_USER = f"""
    SELECT id FROM messages WHERE scope_id > 0 AND scope_id = ANY(ARRAY(
        SELECT id FROM scopes WHERE {_IN_ACCOUNT.format(account="account_id")} AND {_has_address("user_name")}
    ))
"""

_MAILS = text("""
    SELECT id, sender, addresses, coalesce(metadata, '{}') AS metadata,
        coalesce((SELECT user_name FROM scopes WHERE id = scope_id), '') AS user,
        coalesce((SELECT header FROM message_id_headers WHERE message_id = id), '') AS message_id_header,
        (SELECT document FROM contents WHERE message_id = id) AS content
    FROM messages WHERE id = ANY(CAST(:ids AS uuid[])) ORDER BY id
""")


def allow_long_statements(connection: Connection) -> None:
    """Lift the time limits and let scans run in parallel, for a search of whole tables and the work that follows."""
    connection.execute(text("SET LOCAL statement_timeout = '1h'"))
    connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = '2min'"))
    # The planner guesses that half of all rows match, and so would not scan in parallel. Very few do.
    connection.execute(text("SET LOCAL parallel_tuple_cost = 0"))


def message_ids(connection: Connection, person: Person, account_id: int | None) -> set[str]:
    """Return the messages whose content, or whose token's user, may hold the address."""
    statements = (_IN_ACCOUNTS_CONTENTS if account_id else _IN_CONTENTS, _IN_RAW_MAIL, _BY_USER)
    parameters = _parameters(person, account_id)
    return {found for statement in statements for found in connection.scalars(text(statement), parameters)}


def tokens_reply_to(connection: Connection, person: Person, account_id: int | None) -> Sequence[str]:
    statement = f"""
        SELECT DISTINCT reply_to FROM credentials JOIN scopes s ON s.id = scope_id
        WHERE {_has_address("reply_to")} AND {_IN_ACCOUNT.format(account="s.account_id")}
    """
    return connection.scalars(text(statement), _parameters(person, account_id)).all()


def mails(connection: Connection, ids: Sequence[str]) -> list[Mail]:
    def mail(content: str | None, **fields: Any) -> Mail:
        return Mail(**fields, content=msgspec.json.decode(content, type=Content) if content else None)

    return rows_as(mail, connection.execute(_MAILS, {"ids": to_array(ids)}))


def rows(
    connection: Connection, place: Place, person: Person, account_id: int | None, ids: Collection[str] = ()
) -> list[Row]:
    """Return the rows that may hold the person, and those of these messages. Other accounts' rows are left out."""
    has_person = " OR ".join(_column_has_person(place, column) for column in place.columns)
    condition = f"({place.searched} AND ({has_person}) OR {place.of_messages if ids else 'false'})"
    return _read(connection, place, condition, _parameters(person, account_id) | {"ids": to_array(ids)})


def rows_of_messages(connection: Connection, place: Place, ids: Collection[str]) -> list[Row]:
    return _read(connection, place, place.of_messages, {"ids": to_array(ids), "account_id": None})


def _read(connection: Connection, place: Place, condition: str, parameters: dict[str, object]) -> list[Row]:
    values = ", ".join(f"'{column}', CAST(to_jsonb(t.{column}) AS text)" for column in place.columns)
    # The search is a step of its own, because a subquery beside it would keep it from running in parallel.
    statement = f"""
        WITH found AS MATERIALIZED (SELECT ctid FROM {place.table} t WHERE {condition})
        SELECT CAST(ctid AS text) AS version, {place.account} AS account_id, {place.message} AS message_id,
            coalesce({place.of_messages}, false) AS of_messages, json_strip_nulls(json_build_object({values})) AS values
        FROM {place.table} t
        WHERE ctid = ANY(ARRAY(SELECT ctid FROM found)) AND {_IN_ACCOUNT.format(account=place.account)}
    """
    return rows_as(Row, connection.execute(text(statement), parameters))


def _parameters(person: Person, account_id: int | None) -> dict[str, object]:
    names = [".+".join(map(_in_any_case, name.split())) for name in person.full_names]
    return {
        "account_id": account_id,
        "piece": _longest_piece([spelling for spelling in person.spellings if "@" in spelling]),
        "likes": sorted({_like(spelling) for spelling in person.spellings}),
        "pattern": "|".join(map(_in_any_case, person.spellings)),
        "words": _like(" ".join(person.address_words)),
        "disguised": ".{0,5}".join(map(_in_any_case, person.address_words)),
        "names": "|".join(names) or "$.",
    }


def _longest_piece(spellings: list[str]) -> str:
    """Return the longest run of plain ASCII that all the spellings share."""
    local_part = spellings[0].rpartition("@")[0]
    pieces = re.findall(r"[a-z0-9@.+_-]+", f"{spellings[0]} {local_part}@")
    return max((piece for piece in pieces if all(piece in one for one in spellings)), key=len, default="@")


def _like(wanted: str) -> str:
    """Return a LIKE pattern with a gap for whatever may be stored in another case or escaped."""
    return "%" + re.sub(r"[^a-z0-9@.+_%-]+", "%", wanted.replace("%", "_")) + "%"


def _in_any_case(wanted: str) -> str:
    """Return a regular expression that needs no locale. It allows the escapes of JSON, arrays and `encode`."""

    def one(character: str) -> str:
        forms = {form for form in (character, character.lower(), character.upper()) if len(form) == 1}
        either = "[" + "".join(f"\\U{ord(form):08x}" for form in sorted(forms)) + "]"
        if not character.isascii():
            return rf"(?:{either}|(?:\\[0-7]{{3}})+)"
        return rf"\\*{either}" if character in '"\\' else either

    return "".join(map(one, wanted))
