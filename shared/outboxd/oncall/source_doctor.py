"""The checks that `outboxd doctor` makes of each source. They change no row."""

import asyncio
import contextlib
from collections.abc import Mapping

from outboxd.config.sources import SourceSettings
from outboxd.errors import DatabaseError, NotFound, SchemaBehind, SourceUnavailable
from outboxd.oncall.doctor import Finding
from outboxd.oncall.formatting import counted
from outboxd.store.db import Database, schema
from outboxd.store.identity import accounts
from outboxd.store.sources.connection import SourceConnection
from outboxd.store.sources.table import Table


def check_sources(database: Database, sources: Mapping[str, SourceSettings]) -> list[Finding]:
    async def check_tables() -> list[Finding]:
        return await asyncio.gather(*(_check_table(f"source {name}", source) for name, source in sources.items()))

    found = asyncio.run(check_tables())
    for name, source in sources.items():
        try:
            with contextlib.suppress(DatabaseError, SchemaBehind):  # Other checks report these.
                database.run(schema.require_current)
                database.run(accounts.get_by_name, source.account)
        except NotFound as error:
            fix = f"Create it, or change sources.{name}.account."
            found.append(Finding(f"source {name}", "error", str(error), fix))
    return found


async def _check_table(check: str, source: SourceSettings) -> Finding:
    table, connection = Table(source.table), SourceConnection(source.database_url)
    try:
        async with connection.transaction() as link:
            if missing := ", ".join(await table.missing_rights(link)):
                fix = f"As the table's owner: GRANT {missing} ON {source.table} TO the role in its database_url."
                return Finding(check, "error", f"Its role lacks {missing} on {source.table}.", fix)
            survey, has_policies = await table.survey(link), await table.has_row_security(link)
    except SourceUnavailable as error:
        fix = "Check its database_url, its table and its role's rights, and that its server takes writes."
        return Finding(check, "error", str(error), fix)
    finally:
        await connection.close()
    if has_policies:
        fix = "Make sure that a policy lets its role select, update and delete every row."
        return Finding(check, "warning", f"{source.table} has row security. A hidden row is never sent.", fix)
    text = f"{source.table} holds {counted(survey.backlog, 'waiting row')} and {survey.rejected:,} rejected."
    if survey.rejected:
        return Finding(check, "warning", text, "Read their `problem` column. Correct each and clear it, or delete it.")
    return Finding(check, "ok", text)
