"""Accounts."""

from outboxd.services import accounts
from outboxd.services.accounts import AccountDefinition
from outboxd.services.saved import Saved
from outboxd.store.identity.accounts import Account
from outboxd_api.admin.access import AsAdmin, AsViewer, serves_limited_viewers
from outboxd_api.admin.api_router import ApiRouter

router = ApiRouter("Accounts")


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
