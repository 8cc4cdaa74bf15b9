"""What the public routes share for the life of the process."""

from typing import Annotated, NamedTuple

from fastapi import Depends, Request

from outboxd.auth.principal import Principal
from outboxd.errors import Forbidden
from outboxd.services.batch_writer import BatchWriter
from outboxd.store.db import AsyncDatabase
from outboxd_api.public.auth_cache import AuthCache
from outboxd_api.public.caller_database import CallerDatabase
from outboxd_api.public.pacing import AccountPacer


class Services(NamedTuple):
    database: AsyncDatabase
    auth_cache: AuthCache
    batch_writer: BatchWriter
    pacer: AccountPacer


def services(request: Request) -> Services:
    shared: Services = request.scope["state"]["services"]
    return shared


async def _principal(request: Request) -> Principal:
    return await services(request).auth_cache.principal(request)


async def _api_key_principal(request: Request) -> Principal:
    return await services(request).auth_cache.api_key_principal(request)


async def _full_key_principal(request: Request) -> Principal:
    principal = await _api_key_principal(request)
    if principal.send_only:
        raise Forbidden("This API key can only post messages, read their receipts and mint browser tokens.")
    return principal


AnyAuth = Annotated[Principal, Depends(_principal)]
SendingKeyAuth = Annotated[Principal, Depends(_api_key_principal)]
ApiKeyAuth = Annotated[Principal, Depends(_full_key_principal)]


async def _database(request: Request, principal: AnyAuth) -> CallerDatabase:
    return CallerDatabase(services(request).database, principal)


SharedDatabase = Annotated[CallerDatabase, Depends(_database)]
