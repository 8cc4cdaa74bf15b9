"""The Python client for outboxd. A send returns Confirmed, Rejected, or Unconfirmed, which is safe to retry."""

from outboxd_client.async_client import AsyncClient
from outboxd_client.budget import Budget
from outboxd_client.drafts import Draft, DraftStore, MemoryDrafts
from outboxd_client.keys import key_from_name
from outboxd_client.message import Attachment, Message, attachment
from outboxd_client.results import (
    ApiError,
    Confirmed,
    Problem,
    Receipt,
    Rejected,
    Result,
    Suppression,
    Token,
    Unconfirmed,
)
from outboxd_client.sqlite_drafts import SqliteDrafts
from outboxd_client.sync_client import Client
from outboxd_client.table import enqueue

__all__ = [
    "ApiError",
    "AsyncClient",
    "Attachment",
    "Budget",
    "Client",
    "Confirmed",
    "Draft",
    "DraftStore",
    "MemoryDrafts",
    "Message",
    "Problem",
    "Receipt",
    "Rejected",
    "Result",
    "SqliteDrafts",
    "Suppression",
    "Token",
    "Unconfirmed",
    "attachment",
    "enqueue",
    "key_from_name",
]
