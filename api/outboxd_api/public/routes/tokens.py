"""Short-lived tokens that let a browser post for one user."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, Field

from outboxd.mail import spellings
from outboxd.mail.addresses import format_mailbox
from outboxd.mail.strict_json import parse_json
from outboxd.mail.validation import EMPTY_IS_NULL, MailboxField, OneLine, RequestBody, validate
from outboxd.services import keys
from outboxd.services.keys import NewToken
from outboxd_api.http.bodies import Body
from outboxd_api.http.responses import json_response
from outboxd_api.public import openapi
from outboxd_api.public.dependencies import SendingKeyAuth, SharedDatabase

router = APIRouter(tags=["Browsers"])


class TokenRequest(RequestBody):
    user: Annotated[OneLine, Field(min_length=1, max_length=200), BeforeValidator(spellings.as_text)] = Field(
        description="Your own lasting ID for the user. It is the token's scope, and the mail names it.",
        examples=["customer-1042"],
    )
    reply_to: Annotated[MailboxField | None, EMPTY_IS_NULL] = Field(
        None, description="The user's address.", examples=["ada@example.com"]
    )
    expires_in: Annotated[int, Field(ge=1, le=86_400), BeforeValidator(spellings.as_whole_number)] = Field(
        900, description="Seconds."
    )


@router.post(
    "/v1/tokens",
    status_code=201,
    responses=openapi.answer(NewToken, "The token. It is shown only here.", 201)
    | openapi.problems(400, 403, 408, 413, 422),
    openapi_extra=openapi.body(TokenRequest),
)
async def mint_token(request: Request, principal: SendingKeyAuth, database: SharedDatabase) -> Response:
    """Mints a token that can send `text` and `subject` to the account's notify addresses, and read its receipts.

    Tokens of one user share a scope, so a retry under a renewed token is still a retry. They end when the key does.
    """
    with Body(request, 16 * 1024) as body:
        wanted = validate(TokenRequest, await body.parse(parse_json))
    reply_to = format_mailbox(wanted.reply_to) if wanted.reply_to else None

    token = await database.run(keys.mint_token, principal.secret_hash, wanted.user, reply_to, wanted.expires_in)
    return json_response(token, 201, {"Cache-Control": "no-store"})
