"""Creates, changes and deletes streams."""

from typing import Annotated, TypedDict, cast

from msgspec import Meta, Struct, structs
from sqlalchemy import Connection

from outboxd.auth.principal import PriorityName
from outboxd.errors import NotFound, WrongState, checked_field
from outboxd.mail.stream_names import parse_stream_name
from outboxd.services.accounts import parse_provider_name
from outboxd.services.saved import Saved
from outboxd.store import audit
from outboxd.store.identity import accounts, streams
from outboxd.store.identity.streams import Stream


class StreamSettings(TypedDict, total=False):
    priority: PriorityName
    route: list[str]
    daily_quota: int | None
    unsubscribe: bool


class StreamDefinition(Struct, forbid_unknown_fields=True):
    """All of a stream's settings. One that is left out takes its default."""

    priority: PriorityName = "normal"
    route: list[str] = []
    daily_quota: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    unsubscribe: bool = False

    def settings(self) -> StreamSettings:
        return cast(StreamSettings, structs.asdict(self))


def get(connection: Connection, account: str, name: str) -> Stream:
    name = checked_field("name", parse_stream_name, name)
    if stream := streams.find(connection, accounts.get_by_name(connection, account).id, name):
        return stream
    raise not_found(account, name)


def not_found(account: str, name: str) -> NotFound:
    return NotFound(f"{account} has no stream named {name}. See `outboxd streams list`.")


def list_streams(connection: Connection, account: str | None = None) -> list[Stream]:
    return streams.list_all(connection, accounts.get_by_name(connection, account).id if account else None)


def put(connection: Connection, actor: str, account: str, name: str, definition: StreamDefinition) -> Saved[Stream]:
    """Create a stream, or make it match the definition. If it matches already, nothing is written."""
    is_new = _find_locked(connection, account, name) is None
    save = create if is_new else update
    return Saved(save(connection, actor, account, name, definition.settings()), created=is_new)


def create(connection: Connection, actor: str, account: str, name: str, settings: StreamSettings) -> Stream:
    if stream := _find_locked(connection, account, name):
        raise WrongState(f"{account} has a stream named {stream.name}. Change it with `outboxd streams update`.")
    name, values = parse_stream_name(name), structs.asdict(StreamDefinition(**_normalize(settings)))
    streams.save(connection, account, name, values)
    audit.record(connection, actor, "stream.create", detail={"account": account, "stream": name} | values)
    return get(connection, account, name)


def update(connection: Connection, actor: str, account: str, name: str, settings: StreamSettings) -> Stream:
    """Replace the settings that are given, and leave the others. A new route applies to waiting mail too."""
    accounts.lock(connection, account)
    stream = get(connection, account, name)
    current = {field: getattr(stream, field) for field in StreamDefinition.__struct_fields__}
    if changes := {field: value for field, value in _normalize(settings).items() if value != current[field]}:
        streams.save(connection, account, stream.name, current | changes)
        audit.record(connection, actor, "stream.update", detail={"account": account, "stream": stream.name} | changes)
    return get(connection, account, name)


def delete(connection: Connection, actor: str, account: str, name: str) -> bool:
    """Refuse new mail for a stream, and return whether it existed. The mail that it has is still sent, on its route."""
    if stream := _find_locked(connection, account, name):
        streams.delete(connection, account, stream.name)
        audit.record(connection, actor, "stream.delete", detail={"account": account, "stream": stream.name})
    return stream is not None


def _find_locked(connection: Connection, account: str, name: str) -> Stream | None:
    """Lock the account, which orders all changes to its streams, and then look for the stream."""
    account_id = accounts.lock(connection, account).id
    return streams.find(connection, account_id, checked_field("name", parse_stream_name, name))


def _normalize(settings: StreamSettings) -> StreamSettings:
    if "route" not in settings:
        return settings
    names = [checked_field("route", parse_provider_name, name) for name in settings["route"]]
    return settings | {"route": list(dict.fromkeys(names))}
