import pytest

from outboxd.config.settings import load_settings
from outboxd.errors import BadSettings

FILE = """\
database_url = "postgres://me:marker@db/mail"
lease_seconds = 20

[providers.main]
kind = "smtp"
host = "smtp.example.com"
username = "me"
password = "marker"
"""


@pytest.fixture
def settings_file(tmp_path, monkeypatch):
    monkeypatch.setenv("OUTBOXD_CONFIG", str(tmp_path / "outboxd.toml"))
    (tmp_path / "outboxd.toml").write_text(FILE)
    return tmp_path / "outboxd.toml"


def complaint():
    with pytest.raises(BadSettings) as raised:
        load_settings()
    assert "marker" not in str(raised.value)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_the_environment_overrides_single_values_of_the_file(settings_file, monkeypatch):
    monkeypatch.setenv("OUTBOXD_PROVIDERS__MAIN__PASSWORD", "12345\n")
    monkeypatch.setenv("OUTBOXD_LEASE_SECONDS", "30")
    monkeypatch.setenv("OUTBOXD_API_PORT", "tcp://10.0.0.1:8000")

    settings = load_settings()

    main = settings.providers["main"]
    assert (settings.lease_seconds, main.host, main.password.get_secret_value()) == (30, "smtp.example.com", "12345")
    assert "marker" not in repr(settings)


def test_the_environment_alone_is_enough(monkeypatch):
    monkeypatch.setenv("OUTBOXD_DATABASE_URL", " postgresql+psycopg://db/mail\n")
    monkeypatch.setenv("OUTBOXD_PROVIDERS__MAIN__KIND", "smtp")
    monkeypatch.setenv("OUTBOXD_PROVIDERS__MAIN__HOST", "smtp.example.com")
    monkeypatch.setenv("OUTBOXD_LOG_LEVEL", "WARNING")
    settings = load_settings()
    assert (settings.database_url, settings.providers["main"].port) == ("postgresql://db/mail", 587)
    assert settings.log_level == "warning"


def test_choices_may_be_written_as_providers_write_them(settings_file):
    settings_file.write_text(FILE.replace('"smtp"', '"SMTP"\ntls = "Implicit"'))
    assert load_settings().providers["main"].port == 465


def test_a_file_saved_on_windows_reads_the_same(settings_file):
    clean = load_settings()
    settings_file.write_bytes(b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode())
    assert load_settings() == clean


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("lease_seconds", "lease_secs", "lease_secs: no such setting"),
        ("lease_seconds", "_env_prefix", "_env_prefix: no such setting"),
        ("= 20", '= "marker"', "lease_seconds: "),
        ("= 20", "= 0", "lease_seconds: "),
        ("password", "pasword", "providers.main.pasword: no such setting"),
        ('host = "smtp.example.com"', "", "OUTBOXD_PROVIDERS__MAIN__HOST"),
        ('"smtp"', '"pigeon"', "providers.main"),
        ("postgres://", "mysql://", "database_url: "),
        ("database_url", "# database_url", "OUTBOXD_DATABASE_URL"),
        ('"marker"', "marker", "line 8"),
    ],
)
def test_a_bad_setting_gives_one_line_that_names_it_and_no_value(settings_file, old, new, named):
    settings_file.write_text(FILE.replace(old, new))
    assert named in complaint()


def test_a_named_file_must_exist(settings_file):
    settings_file.unlink()
    assert str(settings_file) in complaint()
