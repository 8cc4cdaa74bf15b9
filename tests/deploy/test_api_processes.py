"""`outboxd api --processes N`, and how the API starts and stops."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from outboxd_cli.local.ports import HOST, free_port, is_listening
from tests.support.site import MESSAGE, new_key
from tests.support.waiting import wait_until

pytestmark = pytest.mark.needs("ps")


def children(api):
    listed = subprocess.run(["ps", "-ww", "-o", "pid=,args=", "--ppid", str(api.popen.pid)], capture_output=True)
    return {int(line.split()[0]) for line in listed.stdout.splitlines() if b"spawn_main" in line}


def posted(site, port):
    families = text_string_to_metric_families(site.http.get(f"http://{HOST}:{port}/metrics").text)
    return sum(
        one.value for family in families for one in family.samples if one.name == "outboxd_messages_posted_total"
    )


def send_on_a_new_connection(site):
    assert site.post(headers={"Connection": "close"}).status_code == 201


def test_metrics_add_up_across_processes_and_outlive_one_that_is_killed_and_replaced(site):
    metrics_port = free_port()
    api = site.start_api("--processes", 2, "--metrics-port", metrics_port)
    victim, other = children(api)

    os.kill(victim, signal.SIGSTOP)
    send_on_a_new_connection(site)
    os.kill(victim, signal.SIGCONT)
    os.kill(other, signal.SIGSTOP)
    send_on_a_new_connection(site)
    os.kill(other, signal.SIGCONT)
    assert posted(site, metrics_port) == 2

    os.kill(victim, signal.SIGKILL)
    send_on_a_new_connection(site)
    api.wait_for(lambda: len(children(api) - {victim}) == 2)
    assert victim in [event["pid"] for event in api.events("process.died")]
    assert posted(site, metrics_port) == 3


@pytest.mark.parametrize("processes", [1, 2])
def test_a_drain_refuses_new_connections_and_finishes_the_request_under_way(site, processes):
    api = site.start_api("--processes", processes)
    body, others = json.dumps(MESSAGE).encode(), children(api)
    head = (
        f"POST /v1/messages HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {site.key}\r\n"
        f"Idempotency-Key: {new_key()}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        "Expect: 100-continue\r\n\r\n"
    )
    with socket.create_connection((HOST, api.port), timeout=20) as link:
        link.sendall(head.encode())
        assert link.recv(1000).startswith(b"HTTP/1.1 100")

        api.popen.terminate()
        wait_until(lambda: not is_listening(api.port))
        link.sendall(body)

        assert link.recv(1000).startswith(b"HTTP/1.1 201")
    assert api.popen.wait() == 0
    assert len(api.events()) == len(api.output.splitlines())
    for pid in others:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_processes_do_not_outlive_a_parent_that_is_killed(site):
    api = site.start_api("--processes", 2)
    try:
        api.popen.kill()
        wait_until(lambda: not is_listening(api.port))
    except AssertionError:
        os.killpg(api.popen.pid, signal.SIGKILL)
        raise


def test_a_signal_that_comes_while_the_application_loads_is_not_lost(site):
    api = site.spawn("api", "--port", 0)
    api.wait_for(lambda: api.events("listening"))
    assert api.stop() == 0


def test_it_fails_if_its_processes_cannot_start(site):
    script = (
        "from outboxd.config.settings import load_settings; from outboxd_api.http.serving import serve;"
        "serve('no_such_module:create_app', load_settings(), '127.0.0.1', 0, None, processes=2)"
    )
    done = subprocess.run([sys.executable, "-c", script], env=site.environment(), capture_output=True, timeout=60)
    assert (done.returncode, b"could not start" in done.stderr) == (1, True)


def test_a_single_process_that_is_killed_leaves_no_temporary_folder(site, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    site.fork = False  # A fork would remember the usual folder.

    site.start_api().kill()

    assert list(temporary.iterdir()) == []
