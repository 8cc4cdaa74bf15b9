"""The part of `outboxd doctor` that asks OAuth issuers."""

from outboxd.config.issuers import IssuerSettings, SsoSettings
from outboxd.errors import OutboxdError
from outboxd.net import code_flow, discovery
from outboxd.net.discovery import IssuerRefused, Metadata
from outboxd.oncall.doctor import Finding
from outboxd.oncall.formatting import counted


async def check_issuer(table: str, settings: IssuerSettings) -> Finding:
    try:
        metadata = await discovery.discover(settings)
        if not (keys := await discovery.fetch_keys(settings, metadata)):
            return Finding(table, "error", "The issuer publishes no usable key.", "Give it an RSA, EC or Ed25519 key.")
        text = f"The issuer answers, and publishes {counted(len(keys), 'key')}."
        if not isinstance(settings, SsoSettings):
            return Finding(table, "ok", text)
        discovery.checked_endpoint("sign-in page", metadata.authorization_endpoint)
        if await _refuses_client(settings, metadata):
            fix = f"In [{table}]: Check client_id and client_secret, and that the client may use the code flow."
            return Finding(table, "error", "The issuer refuses the console's client.", fix)
    except OutboxdError as error:
        fix = f"In [{table}]: Check issuer, and that this machine may reach it. For a private authority, set ca_file."
        return Finding(table, "error", str(error), fix)
    return Finding(table, "ok", f"{text} It must allow the redirect to {settings.console_url}{code_flow.CALLBACK_PATH}")


async def _refuses_client(settings: SsoSettings, metadata: Metadata) -> bool:
    """Redeem a code that does not exist. An issuer that knows the client objects only to the code."""
    try:
        await code_flow.redeem(settings, metadata, code_flow.Attempt.new(), "outboxd-doctor")
    except IssuerRefused as refusal:
        if refusal.http_status not in (400, 401, 403):
            raise
        return refusal.http_status == 401 or refusal.oauth_error in ("invalid_client", "unauthorized_client")
    return False
