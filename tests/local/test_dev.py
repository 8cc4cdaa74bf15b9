import contextlib
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import httpx
import psycopg
import pytest

from outboxd_cli.local import packages
from outboxd_cli.local.errors import LocalStackError
from outboxd_cli.local.ports import HOST
from outboxd_cli.local.state import USUAL_PORTS, remembered_ports
from tests.support.waiting import wait_until

COMMAND = [sys.executable, "-m", "outboxd_cli", "dev"]

pytestmark = pytest.mark.needs("ps")


def living_processes():
    """Each process ID, with its parent's."""
    rows = [line.split() for line in subprocess.check_output(["ps", "-Ao", "pid=,ppid=,stat="]).splitlines()]
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith(b"Z")}


class Dev:
    def __init__(self, folder, flags, environment):
        self._output = folder / "output"
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [*COMMAND, *flags], cwd=folder, env=os.environ | environment, stdout=output, stderr=output
            )

    @property
    def output(self):
        return self._output.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output

    def line(self, start):
        return re.search(rf"(?m)^{start} +(.*)", self.output)[1]

    def ports(self):
        return {int(port) for port in re.findall(rf"{HOST}:(\d+)", self.output)}

    def subjects(self):
        return [mail["Subject"] for mail in httpx.get(f"{self.line('Inbox')}/api/v1/messages").json()["messages"]]

    def in_shell(self, command):
        return paste(f"PATH={os.defpath}\n{self.line('Shell')}\n{command}")

    def descendants(self):
        parents, found = living_processes(), {self.process.pid}
        while more := {pid for pid, parent in parents.items() if parent in found} - found:
            found |= more
        return found

    def stop(self, stop_signal=signal.SIGTERM):
        self.process.send_signal(stop_signal)
        return self.process.wait(60)


@pytest.fixture
def start_dev(tmp_path):
    started = []

    def start(*flags, until="Ready.", **environment):
        started.append(dev := Dev(tmp_path, flags, environment))
        dev.wait_for(until)
        return dev

    yield start
    for dev in started:
        dev.stop()
    shutil.rmtree((tmp_path / ".outboxd/postgres").resolve(), ignore_errors=True)  # Under root it lies elsewhere.


@pytest.fixture
def busy_ports():
    with contextlib.ExitStack() as listeners:
        for port in USUAL_PORTS.values():
            with contextlib.suppress(OSError):
                # Shared, so that a port stays busy when a test in another process lets go of it.
                listeners.enter_context(socket.create_server((HOST, port), reuse_port=True))
        yield


@pytest.fixture
def production(tmp_path):
    """A shell whose settings name a database, Redis and provider, which are all one socket that never answers."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
        settings = tmp_path / "production.toml"
        settings.write_text(
            f'redis_url = "redis://{HOST}:{port}"\n[providers.live]\nhost = "{HOST}"\nport = {port}\norder = 0\n'
            f'username = "ops"\npassword_file = "{tmp_path}/not-mounted"\n'
            f'[sources.shop]\ndatabase_url = "postgres://{HOST}:{port}/shop"\naccount = "dev"'
        )
        environment = {
            "OUTBOXD_CONFIG": str(settings),
            "outboxd_database_url": f"postgres://{HOST}:{port}/live",
            "PGSSLMODE": "require",
        }
        yield SimpleNamespace(environment=environment, was_reached=lambda: select.select([listener], [], [], 0)[0])


def paste(line):
    return subprocess.check_output(line, shell=True, text=True, stderr=subprocess.DEVNULL).lower()


@pytest.mark.needs("curl")
def test_dev_steps_around_busy_ports_delivers_and_keeps_its_data_in_any_shell(
    start_dev, busy_ports, production, tmp_path
):
    dev = start_dev()
    ports = dev.ports()
    assert len(ports) == 6
    assert ports.isdisjoint(USUAL_PORTS.values())
    assert "The first message was sent" in dev.output
    assert dev.subjects() == ["outboxd is running"]

    curl, api = f"curl {dev.line('curl')}", dev.line("API")
    assert "POST v1/messages" in httpx.get(api).raise_for_status().text
    assert "idempotency-replayed: false" in paste(curl)
    wait_until(lambda: "Hello" in dev.subjects())
    paste(f"printf {dev.line('printf')}")
    wait_until(lambda: "Over SMTP" in dev.subjects())

    dev.in_shell("outboxd streams create dev digest --unsubscribe")
    assert "digest" in dev.in_shell('curl -H "Authorization: Bearer $ADMIN_KEY" $ADMIN_URL/v1/accounts/dev/streams')
    assert dev.in_shell("printenv API_URL API_KEY").split() == [api, dev.line("SMTP").split()[-1].lower()]
    digest = curl.replace('{"to"', '{"stream": "digest", "to"').replace("Key: ", "Key: 2").replace("Hello", "Digest")
    paste(digest)
    wait_until(lambda: "Digest" in dev.subjects())
    [link] = httpx.get(f"{dev.line('Inbox')}/api/v1/message/latest/headers").json()["List-Unsubscribe"]
    assert "You are unsubscribed" in httpx.post(link.strip("<>")).text

    console, *_, console_key = dev.line("Console").split()
    with httpx.Client(follow_redirects=True) as browser:
        assert "Sent last minute" in browser.post(f"{console}/sign-in", data={"key": console_key}).text
    form, token = dev.line("Form").split("#user=you&token=")
    assert httpx.get(form).status_code == 200
    headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": "from-the-support-form"}
    httpx.post(f"{api}/v1/messages", json={"subject": "Help", "text": "?"}, headers=headers).raise_for_status()
    wait_until(lambda: "Help" in dev.subjects())

    second = subprocess.run(COMMAND, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert second.returncode != 0
    assert "already running" in second.stderr

    dev.in_shell("""outboxd accounts update dev --from "Shop <shop@example.org>" --notify "o'neil@example.org" """)
    processes = dev.descendants()
    assert dev.stop(signal.SIGINT) == 0
    assert processes.isdisjoint(living_processes())

    dev = start_dev(**production.environment)
    assert dev.ports() == ports
    assert "idempotency-replayed: true" in paste(curl)
    assert dev.output.count("Not using") == 4
    assert not production.was_reached()
    assert dev.subjects() == ["outboxd is running", "Help", "Digest", "Over SMTP", "Hello", "outboxd is running"]
    assert dev.line("Console").endswith(console_key)

    assert "insert 0 1" in paste(re.search(r"(?m)^\S*psql .*", dev.output)[0])
    paste(f"curl {dev.line('curl')}")
    paste(f"printf {dev.line('printf')}")
    assert dev.in_shell("printenv MAIL_FROM") == "shop <shop@example.org>\n"
    to_the_user = f"{dev.line('Inbox')}/api/v1/search?query=to:neil from:shop@example.org"
    wait_until(lambda: httpx.get(to_the_user).json()["messages_count"] == 4)  # The first mail, and one for each line.

    processes = dev.descendants()
    assert dev.stop(signal.SIGTERM) == 0
    assert processes.isdisjoint(living_processes())


def test_dev_leaves_no_process_when_killed_while_starting(start_dev, busy_ports):
    dev = start_dev(until="Inbox")
    processes = dev.descendants()
    assert len(processes) > 3
    dev.stop(signal.SIGKILL)
    wait_until(lambda: processes.isdisjoint(living_processes()))


def test_dev_uses_the_services_that_settings_name_when_asked(
    start_dev, busy_ports, tmp_path, empty_database_url, redis_url, mailpit
):
    relay = f'kind = "smtp"\nhost = "{mailpit.smtp_host}"\nport = {mailpit.smtp_port}\ntls = "none"'
    (tmp_path / "outboxd.toml").write_text(f'redis_url = "{redis_url}"\n[providers.mine]\n{relay}')

    start_dev(
        "--use-database", "--use-redis", "--use-providers", OUTBOXD_CONFIG="", OUTBOXD_DATABASE_URL=empty_database_url
    )

    assert httpx.get(f"{mailpit.url}/api/v1/messages").json()["total"] == 1
    with psycopg.connect(empty_database_url) as connection:
        assert connection.execute("SELECT count(*) FROM outboxd.messages").fetchone() == (1,)
    assert {log.stem for log in tmp_path.glob(".outboxd/*.log")} == {"api", "smtp", "worker", "admin"}


def test_a_remembered_port_is_replaced_only_when_it_is_busy(tmp_path, busy_ports):
    first = remembered_ports(tmp_path)
    with socket.create_server((HOST, first["api"])):
        second = remembered_ports(tmp_path)
    assert [name for name in first if first[name] != second[name]] == ["api"]
    assert remembered_ports(tmp_path) == second


def test_without_the_local_extra_the_fix_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "rattler", None)
    monkeypatch.setattr(packages, "cache_folder", lambda: tmp_path)
    with pytest.raises(LocalStackError, match=r"pip install .*\[local\]"):
        packages.service_programs()
