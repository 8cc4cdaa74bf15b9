"""Accounts."""

import contextlib

from msgspec import Struct

from outboxd.errors import NotFound
from outboxd.oncall import account_deletion
from outboxd.services import accounts
from outboxd.services.accounts import AccountDefinition
from outboxd.services.saved import Saved
from outboxd.store.identity.account_deletion import AccountData
from outboxd.store.identity.accounts import Account
from outboxd_api.admin.access import AsAdmin, AsViewer, serves_limited_viewers
from outboxd_api.admin.api_router import ApiRouter

router = ApiRouter("Accounts")


class DeletionOptions(Struct, forbid_unknown_fields=True):
    cancel_waiting: bool = False
    reason: str | None = None


@router.get("/accounts")
@serves_limited_viewers
def list_accounts(context: AsViewer) -> list[Account]:
    return context.database.run(context.accounts)


@router.get("/accounts/{name}")
@serves_limited_viewers
def get_account(context: AsViewer, name: str) -> Account:
    return context.database.run(context.account, name)


@router.put("/accounts/{name}")
def put_account(context: AsAdmin, name: str, body: AccountDefinition) -> Saved[Account]:
    """Create the account, or replace all of its settings. A repeat changes nothing."""
    return context.database.run(accounts.put, context.actor, name, body)


@router.get("/accounts/{name}/deletion")
def preview_deletion(context: AsAdmin, name: str) -> AccountData:
    """Count what deleting the account would remove."""
    return account_deletion.preview(context, name)


@router.delete("/accounts/{name}")
def delete_account(context: AsAdmin, name: str, query: DeletionOptions) -> None:
    """Delete the account and all its data. Mail still to send gets 409, unless `cancel_waiting`. Safe to repeat."""
    with contextlib.suppress(NotFound):
        account_deletion.delete(context, name, query.cancel_waiting, query.reason)
