"""What `outboxd dev` and its child processes take from the settings."""

import os
from unittest import mock

import pytest

from outboxd.config.settings import load_settings
from outboxd.errors import BadSettings
from outboxd_cli.local.isolation import NO_DATABASE, Service, isolate

PROVIDER = '[providers.live]\nhost = "smtp.example.com"\nusername = "ops"\npassword = "12345"'
SOURCE = '[sources.shop]\ndatabase_url = "postgres://shop"\naccount = "acme"'
ISSUERS = """
oauth = { issuer = "https://id.example.com", audience = "mail" }
sso = { issuer = "https://id.example.com", client_id = "a", console_url = "https://example.com", admin_groups = "ops" }
"""


@pytest.fixture(autouse=True)
def production_shell(tmp_path):
    (tmp_path / "url").write_text("postgres://live")
    (tmp_path / "live.toml").write_text(f"retry_base_seconds = 0.5{ISSUERS}{PROVIDER}\n{SOURCE}")
    variables = {
        "OUTBOXD_CONFIG": str(tmp_path / "live.toml"),
        "OUTBOXD_DATABASE_URL_FILE": str(tmp_path / "url"),
        "OUTBOXD_REDIS_URL": "redis://live",
        "PGHOSTADDR": "127.0.0.2",
    }
    with mock.patch.dict(os.environ, variables):
        yield


@pytest.mark.parametrize("wanted", [[], *([service] for service in Service)], ids=str)
def test_each_flag_brings_its_own_service_and_no_other(wanted):
    before = load_settings()
    settings = isolate(wanted)

    assert load_settings(database_url=NO_DATABASE) == settings
    assert settings.retry_base_seconds == 0.5
    assert (
        (settings.database_url == before.database_url) == ("PGHOSTADDR" in os.environ) == (Service.DATABASE in wanted)
    )
    assert settings.redis_url == (before.redis_url if Service.REDIS in wanted else None)
    assert settings.providers == (before.providers if Service.PROVIDERS in wanted else {})
    assert settings.sources == (before.sources if Service.SOURCES in wanted else {})
    assert settings.oauth == (before.oauth if Service.OAUTH in wanted else None)
    assert settings.sso == (before.sso if Service.SSO in wanted else None)


def test_a_flag_without_its_setting_is_refused():
    del os.environ["OUTBOXD_REDIS_URL"]
    with pytest.raises(BadSettings, match="--use-redis needs the setting redis_url"):
        isolate([Service.REDIS])
