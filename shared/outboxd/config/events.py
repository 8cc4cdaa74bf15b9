"""The secret that proves a provider's events. The API needs only this, and not the settings for sending."""

import re
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, SecretStr, model_validator

from outboxd.auth import signatures


class ProviderEventSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, str_strip_whitespace=True)

    kind: Literal["resend", "ses", "postmark", "sendgrid", "mailgun"]
    secret: SecretStr
    old_secret: SecretStr | None = None

    def secrets(self) -> list[str]:
        return [secret.get_secret_value().strip() for secret in (self.secret, self.old_secret) if secret is not None]

    @model_validator(mode="after")
    def _secrets_fit_the_kind(self) -> Self:
        for secret in self.secrets():
            if self.kind == "resend" and not signatures.is_secret(secret):
                raise ValueError("the secret must be the webhook's signing secret, which starts with whsec_")
            if self.kind in ("ses", "postmark") and not re.fullmatch(r"[A-Za-z0-9_-]{32,200}", secret):
                raise ValueError("the secret must be 32 to 200 of A-Z a-z 0-9 _ -. Try `openssl rand -hex 24`")
            if self.kind == "mailgun" and not re.fullmatch(r"[!-~]{16,200}", secret):
                raise ValueError("the secret must be Mailgun's HTTP webhook signing key")
            if self.kind == "sendgrid":
                from outboxd.auth.event_signatures import sendgrid_key  # Imported here, to keep commands quick.

                sendgrid_key(secret)
        return self
