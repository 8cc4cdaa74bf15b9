"""From a provider's settings to the provider."""

from outboxd.config.providers import ProviderSettings, ResendSettings, SmtpSettings
from outboxd.mail.content import Feature
from outboxd_worker.providers.base import Provider


def always_lacks(settings: ProviderSettings) -> int:
    """Return the features that no provider of this kind has."""
    return 0 if isinstance(settings, SmtpSettings) else Feature.RAW.value


def open_provider(settings: ProviderSettings) -> Provider:
    """Build a provider, inside the running loop. Nothing connects until there is mail."""
    # Imported late, so that a worker loads only the libraries of the kinds it uses.
    match settings:
        case SmtpSettings():
            from outboxd_worker.providers.smtp.connection import SmtpProvider

            return SmtpProvider(settings)
        case ResendSettings():
            from outboxd_worker.providers.resend.connection import ResendProvider

            return ResendProvider(settings)
