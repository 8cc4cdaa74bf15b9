from contextlib import closing

import pytest

from outboxd_client import SqliteDrafts
from tests.client.callers import AsyncCaller, BrowserCaller, SyncCaller
from tests.client.scripted import ScriptedServer


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def drafts(tmp_path):
    with closing(SqliteDrafts(tmp_path / "drafts.db")) as drafts:
        yield drafts


@pytest.fixture(scope="module")
def shared_page(browser):
    """Opening a page takes longer than most of these tests."""
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture(params=["sync", "async", pytest.param("browser", marks=pytest.mark.needs("chromium"))])
def caller(request, server, drafts):
    """Each client in turn, aimed at the scripted server."""
    if request.param == "browser":
        page = request.getfixturevalue("shared_page")
        page.goto(f"{server.url}/static/")
        page.evaluate("localStorage.clear()")
        caller = BrowserCaller(page)
    else:
        caller = {"sync": SyncCaller, "async": AsyncCaller}[request.param](drafts)
    caller.url = server.url
    return caller
