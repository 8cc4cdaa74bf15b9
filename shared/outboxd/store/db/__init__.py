"""Connections, transactions and the helpers that all SQL uses."""

from outboxd.store.db.engine import AsyncDatabase, Database
from outboxd.store.db.modes import MIGRATION, ONE_STATEMENT, SEARCH, transaction
from outboxd.store.db.sql import (
    UTF8_BYTES,
    db_now,
    lateral_join,
    literals,
    row_as,
    rows_as,
    to_array,
    to_bytes_array,
    to_json,
)
