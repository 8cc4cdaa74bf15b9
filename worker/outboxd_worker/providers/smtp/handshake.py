"""Opens a session with aiosmtplib: TCP, TLS, EHLO and one try at logging in."""

import asyncio
import socket
import ssl
from base64 import b64encode
from typing import TYPE_CHECKING, cast

from aiosmtplib import (
    SMTP,
    SMTPConnectTimeoutError,
    SMTPException,
    SMTPHeloError,
    SMTPResponseException,
    SMTPTimeoutError,
)
from aiosmtplib.auth import auth_plain_encode, auth_xoauth2_encode
from msgspec import structs

from outboxd.config.providers import SmtpSettings
from outboxd.delivery.results import Hint, RecipientOutcome
from outboxd.net.errors import CannotConnect, no_common_tls
from outboxd.net.tls import tls_context
from outboxd_worker.providers.replies import cannot_connect
from outboxd_worker.providers.smtp.classify import Stage, classify_refusal
from outboxd_worker.providers.smtp.session import Session
from outboxd_worker.providers.smtp.transaction import EhloExtensions

if TYPE_CHECKING:
    from outboxd_worker.providers.smtp.oauth import RelayTokens


class Handshake:
    def __init__(self, settings: SmtpSettings) -> None:
        self._settings = settings
        self._tls = None if settings.tls == "none" else tls_context(settings.ca_file)
        self._tokens: RelayTokens | None = None
        if settings.oauth_token_url:
            from outboxd_worker.providers.smtp import oauth  # It loads aiohttp.

            self._tokens = oauth.RelayTokens(settings)

    async def open(self) -> Session | RecipientOutcome:
        settings = self._settings
        secrets: list[str] = []
        client = SMTP(
            hostname=settings.host,
            port=settings.port,
            use_tls=settings.tls == "implicit",
            start_tls=False,
            tls_context=self._tls,
            local_hostname="localhost",  # Replaced before EHLO. With none, aiosmtplib would ask DNS for one.
            timeout=None,
        )
        session = None
        try:
            token = await self._tokens.get() if self._tokens else None
            deadline = asyncio.get_running_loop().time() + settings.connect_timeout_seconds
            await self._connect(client)
            async with asyncio.timeout_at(deadline):
                client.local_hostname = settings.ehlo_name or _own_name(client)
                await self._greet(client)
                if settings.username:
                    await self._log_in(client, settings.username, token, secrets)
            if not client.is_connected:
                raise CannotConnect("The relay hung up after the greeting", Hint.UNREACHABLE)
            session = Session(cast(asyncio.Transport, client.transport), self._extensions(client), settings, secrets)
            return session
        except SMTPResponseException as error:
            words = f"{error.code} {error.message}" if error.code > 0 else f"This is not SMTP: {error.message}"
            outcome = classify_refusal(Stage.SESSION, words, secrets)
            # There are secrets once the login has begun.
            return structs.replace(outcome, hint=outcome.hint or Hint.LOGIN_FAILED) if secrets else outcome
        except (CannotConnect, SMTPException, OSError, ValueError) as error:
            return cannot_connect(error, secrets)
        finally:
            if session is None and client.transport:
                cast(asyncio.Transport, client.transport).abort()

    async def _connect(self, client: SMTP) -> None:
        seconds = self._settings.connect_timeout_seconds
        try:
            await client.connect(timeout=seconds)
        except SMTPConnectTimeoutError as error:
            if isinstance(error.__cause__, SMTPTimeoutError):  # Otherwise TCP or TLS did not connect.
                raise CannotConnect(
                    f"Connected, but the relay sent no greeting in {seconds:g} s", Hint.NO_GREETING
                ) from None
            raise

    async def _greet(self, client: SMTP) -> None:
        try:
            await client.ehlo()
        except SMTPHeloError as error:
            if error.code < 500 or self._settings.tls == "starttls" or self._settings.username:
                raise
            await client.helo()
        if self._settings.tls == "starttls":
            if not client.supports_extension("starttls"):
                text = 'The relay does not offer STARTTLS. Check the port, and the setting "tls"'
                raise CannotConnect(text, Hint.TLS_FAILED)
            try:
                await client.starttls()
            except ConnectionError as error:
                if isinstance(error.__cause__, ssl.SSLError):
                    raise
                # Many servers hang up, with no alert, on a client that they share no cipher with.
                raise no_common_tls("the relay hung up") from None
            await client.ehlo()

    async def _log_in(self, client: SMTP, username: str, token: str | None, secrets: list[str]) -> None:
        """Log in with one method. `client.login` tries them all, so a wrong password would be several failures."""
        offered = client.server_auth_methods
        if self._tokens and token:
            secrets += auth_xoauth2_encode(username, token).decode(), token
            if "xoauth2" not in offered:
                raise CannotConnect("The relay does not offer AUTH XOAUTH2", Hint.LOGIN_FAILED)
            try:
                await client.auth_xoauth2(username, token)
            except SMTPResponseException as error:
                if error.code >= 500:
                    self._tokens.forget(token)
                raise
        elif self._settings.password:
            password = self._settings.password.get_secret_value()
            secrets += auth_plain_encode(username, password).decode(), b64encode(password.encode()).decode(), password
            if "plain" in offered:
                await client.auth_plain(username, password)
            elif "login" in offered:
                await client.auth_login(username, password)
            elif offered:
                text = (
                    f"The relay offers only AUTH {' '.join(sorted(set(offered))).upper()}, and we need PLAIN or LOGIN"
                )
                raise CannotConnect(text, Hint.NO_LOGIN_METHOD)
            else:
                raise CannotConnect(
                    'The relay offers no login on this connection. Check the setting "tls"', Hint.TLS_FAILED
                )

    def _extensions(self, client: SMTP) -> EhloExtensions:
        size = client.esmtp_extensions.get("size")
        return EhloExtensions(
            pipelining=self._settings.pipelining and client.supports_extension("pipelining"),
            smtputf8=client.supports_extension("smtputf8"),
            eight_bit=client.supports_extension("8bitmime"),
            size=None if size is None else int(size) if size.strip().isdecimal() else 0,
        )


def _own_name(client: SMTP) -> str:
    """Return our name for EHLO. Strict relays refuse a name with no dot, so give our address then (RFC 5321, 4.1.4)."""
    name = socket.gethostname()
    if "." in name and name.isascii():
        return name
    address = client.get_transport_info("sockname")[0].partition("%")[0]
    return f"[IPv6:{address}]" if ":" in address else f"[{address}]"
