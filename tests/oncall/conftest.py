import pytest

from outboxd.store.queue import providers
from tests.oncall.night import Night


@pytest.fixture
def night(database_url, tmp_path, monkeypatch):
    """An installation with no process. Commands run in the test's own."""
    monkeypatch.setenv("OUTBOXD_DATABASE_URL", database_url)
    monkeypatch.setenv("OUTBOXD_ACTOR", "ada")
    with Night(database_url, tmp_path) as installation:
        installation.database.run(providers.register, ["main", "backup"])
        yield installation
