"""Any setting can come from a file."""

import pytest
from pydantic import BaseModel, SecretStr

from outboxd.config.layers import merge
from outboxd.config.settings import load_settings
from outboxd.errors import BadSettings

SES_SECRET = "s" * 32
PROVIDER = '[providers.main]\nhost = "smtp.example.com"\nusername = "me"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a settings file and variables in a folder that holds `secret`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OUTBOXD_CONFIG")
    (tmp_path / "secret").write_text("marker\n")

    def load(toml=PROVIDER, **variables):
        (tmp_path / "outboxd.toml").write_text(toml)
        for name, value in variables.items():
            monkeypatch.setenv(f"OUTBOXD_{name}", value)
        return load_settings(database_url="postgres://default")

    return load


def password(settings):
    return settings.providers["main"].password.get_secret_value()


def test_every_kind_of_setting_can_come_from_a_file(load, tmp_path):
    files = {"db": "postgres://db", "redis": "redis://cache", "ses": SES_SECRET, "headers": '{"X-Token": "t"}'}
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    settings = load(
        f'redis_url_file = "redis"\n{PROVIDER}headers_file = "headers"\n'
        '[providers.my_file]\nkind = "resend"\napi_key_file = "secret"\nca_file = "ca.pem"\n'
        '[provider_events.main]\nkind = "ses"',
        DATABASE_URL_FILE="db",
        PROVIDERS__MAIN__PASSWORD_FILE="secret",
        PROVIDER_EVENTS__MAIN__SECRET_FILE="ses",
    )
    main, other = settings.providers.values()
    assert (settings.database_url, settings.redis_url) == ("postgres://db", "redis://cache")
    assert (password(settings), main.headers) == ("marker", {"X-Token": "t"})
    assert (other.api_key.get_secret_value(), other.ca_file.name) == ("marker", "ca.pem")
    assert settings.provider_events["main"].secrets() == [SES_SECRET]


def test_a_new_setting_needs_no_code(load):
    class Key(BaseModel):
        secret: SecretStr | None

    class Later(BaseModel):
        signing: Key | None
        keys: list[Key]

    given = {"signing": {"secret_file": "secret"}, "keys": [{"secret_file": "secret"}]}
    assert merge([given], Later) == {"signing": {"secret": "marker"}, "keys": [{"secret": "marker"}]}


@pytest.mark.parametrize("saved", [b" 12 \xc3\xa9", b" 12 \xc3\xa9\n\n", b"\xef\xbb\xbf 12 \xc3\xa9\r\n"])
def test_a_password_loses_only_what_an_editor_added(load, tmp_path, saved):
    (tmp_path / "secret").write_bytes(saved)
    assert password(load(PROVIDERS__MAIN__PASSWORD_FILE="secret")) == " 12 é"


@pytest.mark.parametrize(
    ("line", "variables"),
    [
        ('password = "old"', {"PROVIDERS__MAIN__PASSWORD_FILE": "secret"}),
        ('password_file = "absent"', {"PROVIDERS__MAIN__PASSWORD": "marker"}),
        ('password_file = "secret"', {"PROVIDERS__MAIN__PASSWORD": ""}),
    ],
)
def test_the_environment_wins_in_either_form_unless_it_is_empty(load, line, variables):
    assert password(load(PROVIDER + line, **variables)) == "marker"


@pytest.mark.parametrize(
    ("lines", "saved", "problem"),
    [
        ('password_file = "marker"', b"", "password_file: cannot read the file that it names: No such file"),
        ('password_file = "."', b"", "Is a directory"),
        ('password_file = "secret"', b"\n", "password_file: the file that it names is empty"),
        ('password_file = "secret"', "marker".encode("utf-16"), "UTF-8"),
        ('password_file = "secret"', b"marker\nmore", "providers.main.password: must be one line"),
        ('password_file = "secret"\npassword = "marker"', b"marker", "set either this or password, not both"),
        ('pasword_file = "secret"', b"marker", "providers.main.pasword_file: no such setting"),
        ('headers_file = "secret"', b"marker", "must hold JSON"),
    ],
)
def test_an_error_names_the_setting_and_not_the_secret(load, tmp_path, lines, saved, problem):
    (tmp_path / "secret").write_bytes(saved)
    with pytest.raises(BadSettings, match=problem) as raised:
        load(PROVIDER + lines)
    assert "marker" not in str(raised.value)
