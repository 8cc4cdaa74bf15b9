"""Makes the secrets that the console's forms create."""

import hmac
from secrets import token_hex

from fastapi import Request
from starlette.datastructures import QueryParams

from outboxd.errors import require_text
from outboxd_api.admin.access import COOKIE


def new_nonce() -> str:
    return token_hex(16)


def entropy(request: Request, form: QueryParams) -> bytes:
    """Return 256 secret bits, which are the same each time this form is sent in this session.

    So a double click or a reload shows the secret that was stored, and makes no second one.
    """
    nonce = require_text("nonce", form.get("nonce", ""))
    return hmac.digest(request.cookies[COOKIE].encode(), f"secret {nonce}".encode(), "sha256")
