import re
import tomllib
from pathlib import Path

import pytest

from outboxd.config.providers import ResendSettings, SmtpSettings
from outboxd.config.settings import load_settings
from outboxd.errors import BadSettings

MANUAL = (Path(__file__).parents[2] / "docs/providers.md").read_text()
SMTP = {"host": "smtp.example.com"}
RESEND = {"kind": "resend", "api_key": "re_key"}
OAUTH = {"oauth_token_url": "https://login.example.com", "oauth_client_id": "app", "oauth_client_secret": "marker"}


def load(table):
    return load_settings(database_url="postgres://db", providers={"main": table}).providers["main"]


@pytest.mark.parametrize(
    ("table", "port"),
    [({}, 587), ({"tls": "implicit"}, 465), ({"tls": "none"}, 25), ({"tls": "none", "port": 1025}, 1025)],
)
def test_the_kind_defaults_to_smtp_and_the_port_follows_tls(table, port):
    settings = load(SMTP | table)
    assert (settings.kind, settings.port) == ("smtp", port)


@pytest.mark.parametrize("password", ["123456", "true", "null", "1e3", '{"a": 1}', " grün #7 "])
def test_a_password_from_the_environment_loses_only_its_line_end(monkeypatch, password):
    monkeypatch.setenv("OUTBOXD_PROVIDERS__MAIN__PASSWORD", f"{password}\r\n")
    settings = load(SMTP | {"username": "ops"})
    assert settings.password.get_secret_value() == password
    assert password not in repr(settings.password)


def test_the_environment_alone_is_enough(monkeypatch):
    for name, value in {"HOST": " relay\n", "TLS": "implicit\n", "PIPELINING": "false", "CONNECTIONS": "3"}.items():
        monkeypatch.setenv(f"OUTBOXD_PROVIDERS__MAIN__{name}", value)
    settings = load({})
    assert (settings.host, settings.port, settings.pipelining, settings.connections) == ("relay", 465, False, 3)


def test_an_api_key_is_trimmed():
    assert load(RESEND | {"api_key": " re_key \n"}).api_key.get_secret_value() == "re_key"


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({}, "providers.main.host: not set"),
        ({"kind": "marker"}, 'providers.main: kind must be "smtp" or "resend"'),
        ({"host": "smtp://ops:marker@relay"}, "providers.main.host: must be a host name"),
        ({"host": "marker:587"}, "providers.main.host: must be a host name"),
        (SMTP | {"tls": "marker"}, "providers.main.tls:"),
        (SMTP | {"pasword": "marker"}, "providers.main.pasword: no such setting"),
        (SMTP | {"password": "marker"}, "username is not set"),
        (SMTP | {"username": "marker"}, "password is not set"),
        (SMTP | {"username": "ops", "password": "marker\nmore"}, "providers.main.password: must be one line"),
        (SMTP | {"ehlo_name": "marker\r\nQUIT"}, "providers.main.ehlo_name:"),
        (SMTP | {"dedupe_seconds": 60}, "dedupe_header is not set"),
        (SMTP | {"dedupe_header": "X-Key"}, "dedupe_seconds is not set"),
        (SMTP | {"dedupe_header": "Message-ID", "dedupe_seconds": 60}, "providers.main.dedupe_header:"),
        (SMTP | {"headers": {"X-A": "marker\r\nBcc: x"}}, "providers.main.headers: X-A"),
        (SMTP | {"headers": {"From": "marker"}}, "providers.main.headers: From is reserved"),
        (SMTP | OAUTH, "username is not set"),
        (SMTP | OAUTH | {"username": "ops", "password": "marker"}, "not both"),
        (SMTP | {"oauth_client_secret": "marker"}, "oauth_token_url is not set"),
        (RESEND | {"api_key": "marker é"}, "providers.main.api_key:"),
        (RESEND | {"base_url": "http://marker.example.com"}, "providers.main.base_url: must be an https://"),
        (RESEND | {"base_url": "https://example.com:marker"}, "providers.main.base_url: must be a URL"),
    ],
)
def test_an_error_names_the_setting_and_not_its_value(table, problem):
    with pytest.raises(BadSettings, match=re.escape(problem)) as raised:
        load(table)
    assert "marker" not in str(raised.value)


def test_the_manual_names_every_setting():
    assert [name for name in SmtpSettings.model_fields | ResendSettings.model_fields if f"`{name}`" not in MANUAL] == []


def test_the_manuals_examples_load():
    examples = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    tables = [table for example in examples for table in tomllib.loads(example)["providers"].values()]
    assert {load(table).kind for table in tables} == {"smtp", "resend"}
