"""Programs from outside Python: the `needs` marker, tools from conda-forge, and the browser."""

import os
import shutil
from collections import defaultdict

import pytest

from outboxd_cli.local.packages import fetch
from tests.support.releases import has_history
from tests.support.waiting import TIMEOUT_SECONDS

LEFT_OUT = pytest.StashKey[dict[str, list[str]]]()
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_program(name):
    """The path of a system program, or None. Daemons live in sbin, which an ordinary user's PATH lacks."""
    return shutil.which(name) or shutil.which(name, path="/usr/local/sbin:/usr/sbin:/sbin")


def find_chromium():
    """Prefers the headless shell. The full browser also renders its own toolbar for each test, which is slow."""
    return find_program("chromium-headless-shell") or find_program("chromium")


def conda_tool(name, package=None):
    """The path of a program from conda-forge, fetched once: `conda_tool("docker-compose")`."""
    program = fetch(package or name) / name
    assert program.exists(), f"conda-forge's {package or name} has no program named {name}."
    return program


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*programs): left out where a program is absent; required when CI=true")
    config.stash[LEFT_OUT] = defaultdict(list)


def _is_there(need):
    if need == "git history":
        return find_program("git") and has_history()
    if need == "chromium":
        return find_chromium()
    return os.geteuid() == 0 if need == "root" else find_program(need)


def _absent_programs(item):
    needed = {program for marker in item.iter_markers("needs") for program in marker.args}
    if "browser" in item.fixturenames:
        needed.add("chromium")
    return ", ".join(sorted(program for program in needed if not _is_there(program)))


def pytest_collection_modifyitems(config, items):
    if os.environ.get("CI") == "true":
        return
    left_out = {item: absent for item in items if (absent := _absent_programs(item))}
    for item, absent in left_out.items():
        config.stash[LEFT_OUT][absent].append(item.nodeid)
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=list(left_out))
    if hasattr(config, "workeroutput"):
        config.workeroutput["left_out"] = dict(config.stash[LEFT_OUT])


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if absent := _absent_programs(item):
        pytest.fail(f"CI requires {absent}, which is absent.", pytrace=False)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist the workers collect, and the controller reports."""
    node.config.stash[LEFT_OUT].update(getattr(node, "workeroutput", {}).get("left_out", {}))


def pytest_terminal_summary(terminalreporter, config):
    for absent, tests in config.stash[LEFT_OUT].items():
        terminalreporter.section(f"left out for want of {absent}", yellow=True)
        terminalreporter.line("\n".join(tests))


@pytest.fixture(scope="module")
def browser():
    """Playwright holds an event loop while it lives, so a module that uses the browser can have no async tests."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=find_chromium(), args=CHROMIUM_FLAGS)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()
