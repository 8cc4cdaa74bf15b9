"""Keeps `outboxd dev` away from the services in the settings, which may be production's."""

import json
import os
from collections.abc import Collection
from enum import Enum

from outboxd.config.layers import Table, merge, setting_name
from outboxd.config.settings import Settings, check_settings, read_layers
from outboxd.errors import BadSettings

NO_DATABASE = "postgresql://"


class Service(Enum):
    """The settings that belong to each service. The first says where it is."""

    DATABASE = ("database_url", "prepared_statements", "public_url")  # A link works only with its own database.
    REDIS = ("redis_url",)
    PROVIDERS = ("providers", "provider_events")
    SOURCES = ("sources",)
    OAUTH = ("oauth",)
    SSO = ("sso",)

    @property
    def flag(self) -> str:
        return f"--use-{self.name.lower()}"


def isolate(wanted: Collection[Service]) -> Settings:
    """Returns the settings without those of unwanted services, and makes them all that child processes can read."""
    layers = read_layers()
    given = {setting_name(key, Settings) for layer in layers for key, value in layer.items() if value}
    for service in Service:
        setting = service.value[0]
        if service in wanted and setting not in given:
            raise BadSettings(f"{service.flag} needs the setting {setting}, which is not set.")
        if service not in wanted and setting in given:
            print(f"Not using {setting} from your settings. To use it, add {service.flag}.", flush=True)
    unwanted = {setting for service in Service if service not in wanted for setting in service.value}
    kept = [{key: layer[key] for key in layer if setting_name(key, Settings) not in unwanted} for layer in layers]
    values = merge(kept, Settings)
    settings = check_settings({"database_url": NO_DATABASE} | values)
    _replace_environment(values, keep_libpq=Service.DATABASE in wanted)
    return settings


def _replace_environment(values: Table, keep_libpq: bool) -> None:
    for name in list(os.environ):
        # libpq reads PG* variables, and PGHOSTADDR even wins over a URL's host.
        if name.upper().startswith("OUTBOXD_") or (name.startswith("PG") and not keep_libpq):
            del os.environ[name]
    os.environ["OUTBOXD_CONFIG"] = os.devnull
    for name, value in values.items():
        os.environ[f"OUTBOXD_{name.upper()}"] = value if isinstance(value, str) else json.dumps(value, default=str)
