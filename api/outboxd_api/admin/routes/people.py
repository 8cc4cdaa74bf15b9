"""Erasing and exporting a person. The address travels in the body, because URLs end up in access logs."""

from typing import Annotated

from msgspec import Meta, Struct

from outboxd.errors import WrongState
from outboxd.oncall.formatting import counted
from outboxd.oncall.people import erasure, export
from outboxd.oncall.people.erasure import Erasure
from outboxd.oncall.people.export import Export
from outboxd_api.admin.access import AsAdmin
from outboxd_api.admin.api_router import ApiRouter

router = ApiRouter("People")


class PersonRequest(Struct, forbid_unknown_fields=True):
    recipient: Annotated[str, Meta(examples=["ada@example.org"])]


class ErasureRequest(PersonRequest):
    reason: str = ""  # A dry run needs none.
    dry_run: bool = False


@router.post("/accounts/{account}/erase")
def erase_person(context: AsAdmin, account: str, body: ErasureRequest) -> Erasure:
    """Erase a person from the account, for good. After a 409 with Retry-After, repeat it to erase the rest."""
    if body.dry_run:
        return erasure.preview(context, body.recipient, account)
    report = erasure.erase(context, body.recipient, account, body.reason)
    if report.being_sent:
        detail = f"All is erased but {counted(len(report.being_sent))} being sent now. Repeat this request."
        raise WrongState(detail, retry_after=1)
    return report


@router.post("/accounts/{account}/export")
def export_person(context: AsAdmin, account: str, body: PersonRequest) -> Export:
    """Return what the account has stored about a person."""
    return export.export(context, body.recipient, account)
