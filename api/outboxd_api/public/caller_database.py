"""The database as one caller may use it: a few connections at a time, so that the rest stay free for others."""

from collections.abc import Callable

from sqlalchemy import Connection

from outboxd.auth.principal import Principal
from outboxd.store.db import SEARCH, AsyncDatabase
from outboxd.store.db.engine import Arguments, Returned
from outboxd_api.http.shares import Share

_SEARCHES = Share(2, 100, "This account has too many searches under way. Send fewer at once.")
_CALLS = Share(2, 200, "This account has too many requests under way. Send fewer at once.")
_USERS_CALLS = Share(1, 10, "This user has too many requests under way.")
_PAGES_CALLS = Share(1, 200, "This account's pages have too many requests under way.")


class CallerDatabase:
    def __init__(self, database: AsyncDatabase, principal: Principal) -> None:
        self._database, self._principal = database, principal

    async def run(self, work: Callable[[Connection, *Arguments], Returned], *arguments: *Arguments) -> Returned:
        account = self._principal.account_id
        if self._principal.user:
            async with _USERS_CALLS.hold(self._principal.scope_id), _PAGES_CALLS.hold(account):
                return await self._database.run(work, *arguments)
        async with (_SEARCHES if getattr(work, "mode", None) is SEARCH else _CALLS).hold(account):
            return await self._database.run(work, *arguments)
