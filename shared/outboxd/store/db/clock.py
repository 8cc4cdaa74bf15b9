"""The database's clock. It is the only one that decisions use, so a skewed machine changes nothing."""

from datetime import datetime

from sqlalchemy import Connection, text

_NOW = text("SELECT now()")


def now(connection: Connection) -> datetime:
    moment: datetime = connection.execute(_NOW).scalar_one()
    return moment
