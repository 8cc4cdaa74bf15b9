"""Creates, changes and deletes streams."""

from typing import TypedDict

from sqlalchemy import Connection

from outboxd.auth.principal import PriorityName
from outboxd.errors import NotFound, WrongState, checked_field
from outboxd.mail.stream_names import parse_stream_name
from outboxd.services.accounts import parse_provider_name
from outboxd.store import audit
from outboxd.store.identity import accounts, streams
from outboxd.store.identity.streams import Stream


class StreamSettings(TypedDict, total=False):
    priority: PriorityName
    route: list[str]
    daily_quota: int | None
    unsubscribe: bool


DEFAULTS = StreamSettings(priority="normal", route=[], daily_quota=None, unsubscribe=False)


def get(connection: Connection, account: str, name: str) -> Stream:
    name = checked_field("stream", parse_stream_name, name)
    if stream := streams.find(connection, accounts.get_by_name(connection, account).id, name):
        return stream
    raise NotFound(f"Account {account} has no stream named {name}. See `outboxd streams list`.")


def list_streams(connection: Connection, account: str | None = None) -> list[Stream]:
    return streams.list_all(connection, accounts.get_by_name(connection, account).id if account else None)


def create(connection: Connection, actor: str, account: str, name: str, settings: StreamSettings) -> Stream:
    account_id, name = _lock(connection, account), checked_field("name", parse_stream_name, name)
    if streams.find(connection, account_id, name):
        raise WrongState(f"Account {account} has a stream named {name}. Change it with `outboxd streams update`.")
    values = DEFAULTS | _normalize(settings)
    streams.save(connection, account_id, name, values)
    audit.record(connection, actor, "stream.create", detail={"account": account, "stream": name, **values})
    return get(connection, account, name)


def update(connection: Connection, actor: str, account: str, name: str, settings: StreamSettings) -> Stream:
    """Replace the settings that are given, and leave the others. A new route applies to waiting mail too."""
    account_id, stream = _lock(connection, account), get(connection, account, name)
    current = {field: getattr(stream, field) for field in DEFAULTS}
    if changes := {field: value for field, value in _normalize(settings).items() if value != current[field]}:
        streams.save(connection, account_id, stream.name, current | changes)
        audit.record(connection, actor, "stream.update", detail={"account": account, "stream": stream.name} | changes)
    return get(connection, account, name)


def delete(connection: Connection, actor: str, account: str, name: str) -> None:
    """Refuse new mail for a stream. The mail that it has is still sent, on its route."""
    account_id, stream = _lock(connection, account), get(connection, account, name)
    streams.delete(connection, account_id, stream.name)
    audit.record(connection, actor, "stream.delete", detail={"account": account, "stream": stream.name})


def _lock(connection: Connection, account: str) -> int:
    account_id = accounts.get_by_name(connection, account).id
    streams.lock_for_change(connection, account_id)
    return account_id


def _normalize(settings: StreamSettings) -> StreamSettings:
    if "route" not in settings:
        return settings
    names = [checked_field("route", parse_provider_name, name) for name in settings["route"]]
    return settings | {"route": list(dict.fromkeys(names))}
