"""The settings of each kind of provider."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, SecretStr


class CommonSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, allow_inf_nan=False)

    order: int = 1
    connections: PositiveInt = 10
    rate_per_second: PositiveFloat | None = None
    dedupe_seconds: PositiveFloat | None = None
    headers: dict[str, str] = {}


class SmtpSettings(CommonSettings):
    kind: Literal["smtp"]
    host: str
    port: int = 587
    tls: Literal["starttls", "implicit", "none"] = "starttls"


class ResendSettings(CommonSettings):
    kind: Literal["resend"]
    api_key: SecretStr
    dedupe_seconds: PositiveFloat | None = 86_400


ProviderSettings = Annotated[SmtpSettings | ResendSettings, Field(discriminator="kind")]
