from contextlib import closing

import pytest

from outboxd_client import SqliteDrafts
from tests.client.callers import AsyncCaller, BrowserCaller, NodeCaller, SyncCaller
from tests.client.form import Form
from tests.client.node import Node
from tests.client.scripted import ScriptedServer
from tests.client.shop import Shop
from tests.support.proxy import Proxy


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def drafts(tmp_path):
    with closing(SqliteDrafts(tmp_path / "drafts.db")) as drafts:
        yield drafts


@pytest.fixture(scope="module")
def shared_site(open_site):
    return open_site()


@pytest.fixture
def shop(shared_site):
    with Proxy(shared_site.api.port) as proxy:
        yield Shop(shared_site, proxy)


@pytest.fixture(scope="module")
def shared_page(browser):
    """Opening a page takes longer than most of these tests."""
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture(scope="session")
def node():
    with Node() as node:
        yield node


@pytest.fixture(
    params=[
        "sync",
        "async",
        pytest.param("browser", marks=pytest.mark.needs("chromium")),
        pytest.param("node", marks=pytest.mark.needs("node")),
    ]
)
def caller(request, url, drafts, tmp_path):
    """Each client in turn, aimed at the test module's `url` fixture."""
    if request.param == "node":
        return NodeCaller(url, request.getfixturevalue("node"), tmp_path / "drafts")
    if request.param == "browser":
        page = request.getfixturevalue("shared_page")
        page.goto(f"{url}/static/support.html")
        page.evaluate("localStorage.clear()")
        return BrowserCaller(url, page)
    return {"sync": SyncCaller, "async": AsyncCaller}[request.param](url, drafts)


@pytest.fixture
def form(page, shop):
    faults = []
    page.context.on("weberror", lambda error: faults.append(error.error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield Form(page, shop)
    assert faults == []
