"""The part of `outboxd doctor` that connects to providers. It sends no mail."""

import time

from outboxd.config.providers import ProviderSettings, SmtpSettings
from outboxd.delivery.results import Hint, RecipientOutcome
from outboxd.errors import OutboxdError
from outboxd.oncall.doctor import Finding
from outboxd_worker.providers.registry import open_provider

SLOW_SECONDS = 5
TLS_PROBE_SECONDS = 3

_FIXES: dict[Hint | None, str] = {
    Hint.BAD_CERTIFICATE: "Check host against the certificate's name. For a private authority, set ca_file.",
    Hint.TLS_FAILED: "Match tls to the port: usually starttls on 587, and implicit on 465.",
    Hint.OLD_TLS: "Have the relay offer TLS 1.2 or later, with an ECDHE cipher.",
    Hint.NO_GREETING: "The relay is slow to greet, often over a reverse DNS lookup. Fix that, or raise "
    "connect_timeout_seconds and failover_seconds.",
    Hint.NO_LOGIN_METHOD: "Turn on basic authentication at the relay, or let it trust this host and set no username.",
    Hint.UNREACHABLE: "Check the host and port, and that this machine may reach them.",
    Hint.LOGIN_FAILED: "Check the credentials, then restart the workers.",
    Hint.THROTTLED: "Wait, lower connections and rate_per_second, or raise the provider's limit.",
}


async def check_provider(name: str, settings: ProviderSettings) -> list[Finding]:
    check, table, began = f"provider {name}", f"[providers.{name}]", time.monotonic()
    try:
        fault = await _connect(settings)
    except OutboxdError as error:
        return [Finding(check, "error", str(error), f"Correct {table}.")]
    seconds = time.monotonic() - began

    if fault and fault.hint is Hint.NO_GREETING and await _expects_tls_at_once(settings):
        findings = [Finding(check, "error", "This port expects TLS at once.", f'In {table}: Set tls = "implicit".')]
    elif fault:
        fix = _FIXES.get(fault.hint, "Compare the settings with what the provider asks for.")
        findings = [Finding(check, "error", fault.reply, f"In {table}: {fix}")]
    elif seconds > SLOW_SECONDS:
        text = f"It took {seconds:.0f} s to connect, greet us and log in, and each new connection waits as long."
        findings = [Finding(check, "warning", text, _FIXES[Hint.NO_GREETING])]
    else:
        findings = [Finding(check, "ok", _describe(settings))]
    if isinstance(settings, SmtpSettings) and settings.username and settings.tls == "none":
        fix = f'In {table}: Set tls = "starttls" or "implicit".'
        findings.append(Finding(check, "warning", "The password is sent in clear, without TLS.", fix))
    return findings


async def _connect(settings: ProviderSettings) -> RecipientOutcome | None:
    provider = open_provider(settings)
    try:
        return await provider.connection().check()
    finally:
        await provider.close()


async def _expects_tls_at_once(settings: ProviderSettings) -> bool:
    """Tell such a port from a slow relay, since neither greets us."""
    if not isinstance(settings, SmtpSettings) or settings.tls == "implicit":
        return False
    changes = {
        "tls": "implicit",
        "username": None,
        "oauth_token_url": None,
        "connect_timeout_seconds": min(TLS_PROBE_SECONDS, settings.connect_timeout_seconds),
    }
    fault = await _connect(settings.model_copy(update=changes))
    return fault is None or fault.hint in (Hint.BAD_CERTIFICATE, Hint.OLD_TLS)


def _describe(settings: ProviderSettings) -> str:
    if not isinstance(settings, SmtpSettings):
        return "It answers, and accepts the API key."
    tls = "without TLS" if settings.tls == "none" else "with verified TLS"
    return f"Connected {tls}{', and logged in' if settings.username else '; no login is set'}."
