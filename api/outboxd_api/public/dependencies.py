"""What the public routes share for the life of the process."""

from typing import Annotated, NamedTuple

from fastapi import Depends, Request

from outboxd.auth.principal import Caller
from outboxd.services.batch_writer import Acceptor
from outboxd.store.db.engine import AsyncDatabase
from outboxd_api.public.auth_cache import Gatekeeper


class Services(NamedTuple):
    database: AsyncDatabase
    gatekeeper: Gatekeeper
    acceptor: Acceptor


def services(request: Request) -> Services:
    shared: Services = request.scope["state"]["services"]
    return shared


async def _database(request: Request) -> AsyncDatabase:
    return services(request).database


async def _caller(request: Request) -> Caller:
    return await services(request).gatekeeper.caller(request)


async def _key_holder(request: Request) -> Caller:
    return await services(request).gatekeeper.key_holder(request)


SharedDatabase = Annotated[AsyncDatabase, Depends(_database)]
AnyCaller = Annotated[Caller, Depends(_caller)]
KeyHolder = Annotated[Caller, Depends(_key_holder)]
