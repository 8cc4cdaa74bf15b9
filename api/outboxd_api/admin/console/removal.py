"""The console's forms that export or erase a person, and that delete an account. Each asks before it changes data."""

from fastapi import APIRouter, Request, Response

from outboxd.errors import InvalidFields, WrongState, invalid
from outboxd.oncall import account_deletion
from outboxd.oncall.people import erasure, export
from outboxd_api.admin.access import Form, SignedIn, require_admin
from outboxd_api.admin.api_router import NO_STORE
from outboxd_api.admin.console.accounts import account_page
from outboxd_api.admin.console.rendering import PageRoute, redirect, render
from outboxd_api.http.responses import json_response

router = APIRouter(route_class=PageRoute)


@router.post("/accounts/{name}/export")
def export_person(request: Request, access: SignedIn, form: Form, name: str) -> Response:
    try:
        found = export.export(require_admin(access), form.get("recipient", ""), name)
    except InvalidFields as error:
        return account_page(request, access, name, error, "person")
    return json_response(found, headers=NO_STORE | {"Content-Disposition": 'attachment; filename="export.json"'})


@router.post("/accounts/{name}/erase")
def erase_person(request: Request, access: SignedIn, form: Form, name: str) -> Response:
    """Show the preview or, once its form brings a reason, erase."""
    # After an error, a field named `reason` would be kept in a URL. This one may hold the address.
    context, recipient, reason = require_admin(access), form.get("recipient", ""), form.get("why")
    try:
        if reason is None:
            report = erasure.preview(context, recipient, name)
        else:
            report = erasure.erase(context, recipient, name, reason)
    except (InvalidFields, WrongState) as error:
        return account_page(request, access, name, error, "person")
    return render(request, "erase", name=name, recipient=recipient, reason=reason, report=report)


@router.get("/accounts/{name}/delete")
def preview_deletion(request: Request, access: SignedIn, name: str) -> Response:
    return render(request, "delete_account", data=account_deletion.preview(require_admin(access), name))


@router.post("/accounts/{name}/delete")
def delete_account(request: Request, access: SignedIn, form: Form, name: str) -> Response:
    context = require_admin(access)
    try:
        if form.get("name", "").strip() != name:
            raise invalid("name", f"type {name} to confirm")
        account_deletion.delete(context, name, "cancel_waiting" in form, form.get("reason", "").strip() or None)
    except (InvalidFields, WrongState) as error:
        data = account_deletion.preview(context, name)
        return render(request, "delete_account", error, data=data)
    return redirect("/accounts")
