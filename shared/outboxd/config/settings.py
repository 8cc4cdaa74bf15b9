"""Settings, read from `outboxd.toml` and overridden by the environment."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from outboxd.config.events import ProviderEventSettings
from outboxd.config.issuers import OAuthSettings, SsoSettings
from outboxd.config.layers import FILE_SUFFIX, Table, merge
from outboxd.config.networks import Networks
from outboxd.config.providers import PROVIDER_NAME, ProviderSettings
from outboxd.config.redis_url import check_redis_url
from outboxd.config.sources import SourceSettings, check_distinct
from outboxd.config.urls import parse_database_url, parse_public_url
from outboxd.delivery.breaker import DEFAULT_FAILOVER_SECONDS
from outboxd.errors import BadSettings
from outboxd.mail.allowlist import IS_EMPTY, Allowlist, parse_allowlist

DAY = 86_400


DatabaseUrl = Annotated[str, AfterValidator(parse_database_url)]
RedisUrl = Annotated[str, AfterValidator(check_redis_url)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(lambda level: str(level).lower())]
ProviderName = Annotated[str, StringConstraints(pattern=PROVIDER_NAME)]
AllowedRecipients = Annotated[
    Allowlist | None, NoDecode, PlainValidator(lambda given: given if given is None else parse_allowlist(given))
]
Window = Annotated[float, Field(gt=0, le=100 * 365 * DAY)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="OUTBOXD_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
        frozen=True,
    )

    database_url: DatabaseUrl = Field(repr=False)
    prepared_statements: bool | None = None  # None: yes, except through a pooler.
    redis_url: RedisUrl | None = Field(None, repr=False)
    log_level: LogLevel = "info"
    public_url: Annotated[str, AfterValidator(parse_public_url)] | None = None

    receipt_seconds: PositiveFloat = 7 * DAY
    token_messages_per_minute: PositiveInt = 10

    lease_seconds: float = Field(15, ge=1)
    drain_seconds: float = Field(25, ge=0)
    retry_base_seconds: PositiveFloat = 5
    retry_cap_seconds: PositiveFloat = 3600
    give_up_seconds: PositiveFloat = 4 * DAY
    failover_seconds: PositiveFloat = DEFAULT_FAILOVER_SECONDS
    providers: dict[ProviderName, ProviderSettings] = {}
    allow_recipients: AllowedRecipients = None
    provider_events: dict[ProviderName, ProviderEventSettings] = {}
    sources: Annotated[dict[ProviderName, SourceSettings], AfterValidator(check_distinct)] = {}
    oauth: OAuthSettings | None = None
    sso: SsoSettings | None = None

    webhook_timeout_seconds: PositiveFloat = 15
    webhook_give_up_seconds: Window = 3 * DAY
    webhook_allowed_networks: Networks = []

    content_seconds: Window = 30 * DAY
    history_seconds: Window = 90 * DAY
    event_seconds: Window = 14 * DAY
    prune_every_seconds: Window = 60

    @field_validator("provider_events")
    @classmethod
    def _events_name_providers(
        cls, events: dict[str, ProviderEventSettings], info: ValidationInfo
    ) -> dict[str, ProviderEventSettings]:
        """Require a provider's name, because events under any other name would never clear its doubts."""
        if (providers := info.data.get("providers")) and (strangers := sorted(events.keys() - providers.keys())):
            raise ValueError(f"{strangers[0]} is not a provider's name. Use one of: {', '.join(providers)}")
        return events

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)  # `read_layers` reads the environment.


def load_settings(**defaults: Any) -> Settings:
    """Read the settings. The environment wins over the file, and the file over `defaults`."""
    return check_settings(merge([*read_layers(), defaults], Settings))


def read_layers() -> list[Table]:
    """Return what the environment and the settings file hold, in that order and unchecked."""
    return [_read_environment(), _read_file()]


def check_settings(values: Table) -> Settings:
    # Checked here, because BaseSettings would take a name that begins with an underscore as an option of its own.
    if unknown := sorted(values.keys() - Settings.model_fields.keys()):
        raise BadSettings(f"Bad settings. {', '.join(unknown)}: no such setting")
    try:
        return Settings(**values)
    except ValidationError as error:
        problems = "; ".join(_describe(problem["loc"], problem["type"], problem["msg"]) for problem in error.errors())
        raise BadSettings(f"Bad settings. {problems}") from None


def _read_environment() -> Table:
    source = EnvSettingsSource(Settings)
    _refuse_ignored_allowlist()
    # The source finds nested variables that name a file, but at the top level it looks only for fields.
    file_keys = [name + FILE_SUFFIX for name in Settings.model_fields]
    files = {key: path for key in file_keys if (path := source.env_vars.get(f"outboxd_{key}"))}
    try:
        return files | source()
    except SettingsError as error:
        raise BadSettings(f"Bad settings: {error}") from None


def _refuse_ignored_allowlist() -> None:
    """Empty and unknown variables are ignored. For this setting, that would send staging's mail to everyone."""
    for name, value in os.environ.items():
        if re.match(r"OUTBOXD_+ALLOW(ED)?_*RECIPIENT", name, re.IGNORECASE):
            if name.upper().removesuffix("_FILE") != "OUTBOXD_ALLOW_RECIPIENTS":
                raise BadSettings(f"Bad settings. {name}: no such setting. Use OUTBOXD_ALLOW_RECIPIENTS")
            if not value:
                raise BadSettings(f"Bad settings. allow_recipients: {name} {IS_EMPTY}")


def _read_file() -> Table:
    named = os.environ.get("OUTBOXD_CONFIG")
    path = Path(named or "outboxd.toml")
    if not named and not path.exists():
        return {}
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise BadSettings(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadSettings(f"The settings file {path} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise BadSettings(f"The settings file {path} is not valid TOML: {error}.") from None


def _describe(location: tuple[int | str, ...], kind: str, message: str) -> str:
    path = [str(part) for part in location if part != "[key]"]
    if path[:1] == ["providers"]:
        del path[2:3]  # Pydantic puts the provider's kind here.
    name = ".".join(path)
    if kind == "missing":
        return f"{name}: not set. Put it in outboxd.toml, or set OUTBOXD_{'__'.join(path).upper()}"
    if kind == "extra_forbidden":
        return f"{name}: no such setting"
    return f"{name}: {message.removeprefix('Value error, ')}"
