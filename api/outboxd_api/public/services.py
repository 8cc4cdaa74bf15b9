"""What the public routes share for the life of the process."""

from typing import Annotated, NamedTuple

from fastapi import Depends, Request

from outboxd.callers import Caller
from outboxd.store.database import AsyncDatabase
from outboxd_api.public.acceptor import Acceptor
from outboxd_api.public.gatekeeper import Gatekeeper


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
