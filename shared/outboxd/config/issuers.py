"""The OAuth issuers that vouch for the API's callers and for the console's users."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from outboxd.config.providers import Secret
from outboxd.config.urls import parse_secure_url

OPENID_METADATA = "/.well-known/openid-configuration"


def _base_url(given: str) -> str:
    """Return a URL that paths can be added to."""
    parts = urlsplit(url := parse_secure_url(given))
    if parts.query or parts.fragment:
        raise ValueError("must have no query or fragment")
    return url.rstrip("/")


def _issuer_url(given: str) -> str:
    """Issuers often show only the address of their metadata, so that is accepted too."""
    return _base_url(given).removesuffix(OPENID_METADATA)


Text = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
Groups = Annotated[list[Text], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class IssuerSettings(BaseModel):
    model_config = ConfigDict(
        defer_build=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
    )

    issuer: Annotated[str, AfterValidator(_issuer_url)]
    ca_file: Path | None = None
    refresh_seconds: float = Field(60, gt=0, le=86_400)


class OAuthSettings(IssuerSettings):
    """The API takes this issuer's access tokens."""

    audience: Text


class SsoSettings(IssuerSettings):
    """The console signs people in through this issuer."""

    client_id: Text
    client_secret: Secret | None = None
    console_url: Annotated[str, AfterValidator(_base_url)]
    scope: Text = "openid email profile"
    name_claim: Text = "email"
    groups_claim: Text = "groups"
    admin_groups: Groups = []
    operator_groups: Groups = []
    viewer_groups: Groups = []
    account_viewer_groups: dict[str, Groups] = {}  # By account.
    session_seconds: int = Field(8 * 3600, ge=1, le=7 * 86_400)

    def known_groups(self) -> set[str]:
        lists = [self.admin_groups, self.operator_groups, self.viewer_groups, *self.account_viewer_groups.values()]
        return {group for groups in lists for group in groups}

    @model_validator(mode="after")
    def _someone_may_enter(self) -> Self:
        if not self.known_groups():
            raise ValueError("nobody could sign in. Set admin_groups, operator_groups or viewer_groups")
        return self
