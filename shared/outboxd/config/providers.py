"""The settings of each kind of provider. An error names the setting and never repeats its value."""

import contextlib
import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    StringConstraints,
    Tag,
    field_validator,
    model_validator,
)

from outboxd.config.urls import parse_secure_url
from outboxd.mail.headers import check_header_syntax, is_ours

PROVIDER_NAME = r"^[a-z0-9_-]{1,40}$"
DEFAULT_PORTS = {"starttls": 587, "implicit": 465, "none": 25}

Service = Literal["postmark", "sendgrid", "mailgun"]
SERVICE_DOMAINS: dict[str, Service] = {
    "postmarkapp.com": "postmark",
    "sendgrid.net": "sendgrid",
    "mailgun.org": "mailgun",
}
# These carry our ID to their service, inside a JSON object that `headers` may add to.
JSON_HEADERS = {"sendgrid": "X-SMTPAPI", "mailgun": "X-Mailgun-Variables"}


def _trimmed(name: str, value: Any) -> Any:
    """Strip white space, such as the newline that ends a file. A password keeps its spaces."""
    if not isinstance(value, str):
        return value
    if name in ("kind", "tls", "service"):  # Providers' own pages write SMTP and STARTTLS.
        return value.strip().lower()
    return value.rstrip("\r\n") if name == "password" else value.strip()


def _shaped(pattern: str, advice: str) -> AfterValidator:
    def check(value: str | SecretStr) -> str | SecretStr:
        if not re.fullmatch(pattern, value.get_secret_value() if isinstance(value, SecretStr) else value):
            raise ValueError(advice)
        return value

    return AfterValidator(check)


def _writable(headers: dict[str, str]) -> dict[str, str]:
    checked = check_header_syntax(headers)
    if name := next(filter(is_ours, checked), None):
        raise ValueError(f"{name} is reserved: outboxd writes it itself")
    return checked


Secret = Annotated[SecretStr, _shaped(r"[^\0\r\n]+", "must be one line of text")]
Text = Annotated[str, StringConstraints(min_length=1)]
Url = Annotated[Text, AfterValidator(parse_secure_url)]
Host = Annotated[
    Text,
    _shaped(
        r"[\w.-]+|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*",
        "must be a host name or an IP address, with no scheme or port",
    ),
]


class CommonSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    order: int = 1
    dedicated: bool = False
    connections: PositiveInt = 10
    rate_per_second: PositiveFloat | None = None
    dedupe_seconds: PositiveFloat | None = None
    headers: Annotated[dict[str, str], AfterValidator(_writable)] = Field({}, repr=False)
    ca_file: Path | None = None
    connect_timeout_seconds: PositiveFloat = 20
    timeout_seconds: PositiveFloat = 60

    @model_validator(mode="before")
    @classmethod
    def _trim(cls, table: Any) -> Any:
        return {name: _trimmed(name, value) for name, value in table.items()} if isinstance(table, dict) else table


class SmtpSettings(CommonSettings):
    kind: Literal["smtp"] = "smtp"
    host: Host
    port: int = Field(587, ge=1, le=65_535)
    tls: Literal["starttls", "implicit", "none"] = "starttls"
    ehlo_name: Annotated[Text, _shaped(r"[!-~]{1,255}", "must be a host name in ASCII")] | None = None

    username: Text | None = Field(None, repr=False)  # At Postmark it is the secret too.
    password: Secret | None = None
    oauth_token_url: Url | None = None
    oauth_client_id: Text | None = None
    oauth_client_secret: Secret | None = None
    oauth_scope: Text = "https://outlook.office365.com/.default"

    dedupe_header: Text | None = None
    service: Service | None = None
    ses_configuration_set: (
        Annotated[Text, _shaped(r"[A-Za-z0-9_-]{1,64}", "must be 1 to 64 of A-Z a-z 0-9 _ -")] | None
    ) = None

    pipelining: bool = True
    dot_timeout_seconds: PositiveFloat = 600  # RFC 5321, 4.5.3.2.6: giving up sooner makes duplicates.
    idle_seconds: PositiveFloat = 30
    renew_after_mails: PositiveInt = 1000
    renew_after_seconds: PositiveFloat = 300

    @model_validator(mode="before")
    @classmethod
    def _port_follows_tls(cls, table: Any) -> Any:
        if isinstance(table, dict) and (port := DEFAULT_PORTS.get(_trimmed("tls", str(table.get("tls", ""))))):
            return {"port": port} | table
        return table

    @field_validator("dedupe_header")
    @classmethod
    def _dedupe_header_can_be_written(cls, name: str | None) -> str | None:
        if name:
            _writable({name: "key"})
        return name

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        self._require_together("dedupe_header", "dedupe_seconds")
        self._require_together("oauth_token_url", "oauth_client_id", "oauth_client_secret")
        if self.password and self.oauth_token_url:
            raise ValueError("set either password or the oauth_ settings, not both")
        self._require_together("username", "oauth_token_url" if self.oauth_token_url else "password")
        if name := JSON_HEADERS.get(self.known_service() or ""):
            self.json_header(name)
        return self

    def known_service(self) -> Service | None:
        return self.service or SERVICE_DOMAINS.get(".".join(self.host.lower().rstrip(".").split(".")[-2:]))

    def json_header(self, name: str) -> dict[str, Any]:
        """Return the JSON object in one of `headers`, or an empty one if that header is not set."""
        given = next((value for key, value in self.headers.items() if key.lower() == name.lower()), "{}")
        with contextlib.suppress(ValueError):
            if isinstance(found := json.loads(given), dict) and isinstance(found.get("unique_args", {}), dict):
                return found
        raise ValueError(f"the header {name} must be a JSON object, and so must any unique_args in it")

    def identity(self) -> str:
        """Name the service and its way of deduping. A pinned mail is sent only where this is the same."""
        return f"smtp {self.host.lower()}:{self.port} {(self.dedupe_header or '').lower()}".strip()

    def _require_together(self, *names: str) -> None:
        missing = [name for name in names if getattr(self, name) is None]
        if 0 < len(missing) < len(names):
            raise ValueError(f"{missing[0]} is not set; {' and '.join(names)} go together")


class ResendSettings(CommonSettings):
    kind: Literal["resend"] = "resend"
    api_key: Annotated[Secret, _shaped(r"[!-~]+", "must be ASCII, with no spaces")]
    base_url: Url = "https://api.resend.com"
    dedupe_seconds: PositiveFloat | None = 86_400

    def identity(self) -> str:
        return f"resend {self.base_url.rstrip('/').lower()}"


def _kind(table: Any) -> str:
    kind = table.get("kind", "smtp") if isinstance(table, dict) else getattr(table, "kind", "smtp")
    return str(_trimmed("kind", kind))


ProviderSettings = Annotated[
    Annotated[SmtpSettings, Tag("smtp")] | Annotated[ResendSettings, Tag("resend")],
    Discriminator(_kind, custom_error_type="provider_kind", custom_error_message='kind must be "smtp" or "resend"'),
]
