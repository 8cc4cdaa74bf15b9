import threading

import httpx
import pytest
import uvicorn

from outboxd.store.queue import providers
from outboxd_api.admin.app import create_app
from outboxd_cli.local.ports import HOST, free_port
from tests.oncall.browsing import sign_in
from tests.oncall.night import Night
from tests.support.waiting import wait_until


@pytest.fixture
def night(database_url, tmp_path, monkeypatch):
    """An installation with no process. Commands run in the test's own."""
    monkeypatch.setenv("OUTBOXD_DATABASE_URL", database_url)
    monkeypatch.setenv("OUTBOXD_ACTOR", "ada")
    with Night(database_url, tmp_path) as installation:
        installation.database.run(providers.register, ["main", "backup"])
        yield installation


@pytest.fixture
def admin_url(night, request):
    """An admin server in a thread, which spares each test the start of a process. A parameter is its root path."""
    port = free_port()
    server = uvicorn.Server(
        uvicorn.Config(create_app(), HOST, port, ws="none", log_config=None, root_path=getattr(request, "param", ""))
    )
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    wait_until(lambda: server.started)
    yield f"http://{HOST}:{port}"
    server.should_exit = True
    thread.join()


@pytest.fixture
def open_console(night, admin_url, page):
    """A function that asks for a path, signs in by keyboard alone, and returns the page."""

    def open_console(path="/", role="operator"):
        page.base, page.key = admin_url, night.operator(role=role)
        page.goto(admin_url + path)
        sign_in(page)
        page.wait_for_url(admin_url + path)
        return page

    return open_console


@pytest.fixture
def console(open_console):
    return open_console()


@pytest.fixture
def admin(admin_url):
    with httpx.Client(base_url=admin_url, trust_env=False, verify=False, timeout=30) as client:
        yield client


@pytest.fixture
def as_admin(night, admin):
    """A client of the admin API, with the role admin."""
    admin.headers["Authorization"] = f"Bearer {night.operator('root', 'admin')}"
    return admin
