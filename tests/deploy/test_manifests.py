"""The deployment files, as far as they can be tried with no container engine: their commands run as processes."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from outboxd_cli.local.ports import HOST, free_port
from tests.support.programs import conda_tool
from tests.support.site import Process
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
SERVICES = ("api", "smtp", "admin", "worker", "jobs")


@pytest.fixture(scope="module")
def compose():
    command = [conda_tool("docker-compose"), "--file", ROOT / "compose.yaml", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command))["services"]


@pytest.fixture(scope="module")
def kubernetes():
    documents = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    return {(document["kind"], document["metadata"]["name"]): document for document in documents}


def pod_of(kubernetes, service):
    return kubernetes["Deployment", f"outboxd-{service}"]["spec"]["template"]["spec"]


def probes_of(container):
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    asked = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
    return [f"http://{HOST}:{ports[probe['port']]}{probe['path']}" for probe in asked]


def on_loopback(words, ports):
    """In place of a container's own network."""
    moved = (
        re.sub(r"\b([89]00\d|2525)\b", lambda port: ports.setdefault(port[0], str(free_port())), word) for word in words
    )
    return [word.replace("0.0.0.0", HOST) for word in moved]


def test_compose_opens_ports_on_loopback_only_and_checks_all_that_keeps_running(compose):
    published = {name: port["host_ip"] for name, service in compose.items() for port in service.get("ports", [])}
    assert published == dict.fromkeys(("api", "smtp", "admin", "mailpit"), HOST)
    assert [name for name, service in compose.items() if "healthcheck" not in service] == ["migrate"]
    assert "container_name" not in compose["worker"]  # It would stop --scale.
    for name in SERVICES:
        assert compose[name]["depends_on"]["migrate"]["condition"] == "service_completed_successfully"


def test_the_commands_and_probes_of_both_files_work_as_processes(compose, kubernetes, site, redis_url, mailpit):
    here = {
        "OUTBOXD_DATABASE_URL": site.database_url,
        "OUTBOXD_REDIS_URL": redis_url,
        "OUTBOXD_PROVIDERS__MAIN__HOST": mailpit.smtp_host,
        "OUTBOXD_PROVIDERS__MAIN__PORT": str(mailpit.smtp_port),
    }
    settings_file = site.folder / "outboxd.toml"
    settings_file.write_text(kubernetes["ConfigMap", "outboxd"]["data"]["outboxd.toml"])

    def start(name, ports):
        environment = site.environment(providers=None) | {"OUTBOXD_CONFIG": str(settings_file)}
        environment |= {variable: here.get(variable, value) for variable, value in compose[name]["environment"].items()}
        command = on_loopback(compose[name]["command"], ports)
        site.processes.append(Process(command, environment, site.folder / f"{name}.log"))
        return site.processes[-1]

    assert start("migrate", {}).popen.wait(60) == 0
    ports = {name: {} for name in SERVICES}
    for name, process in [(name, start(name, ports[name])) for name in SERVICES]:
        [container] = pod_of(kubernetes, name)["containers"]
        shared = [word for word in compose[name]["command"] if word != "--behind-tls-proxy"]
        tls = ["--tls-cert", "/etc/tls/tls.crt", "--tls-key", "/etc/tls/tls.key"]
        assert container["args"] == shared + tls * (name == "smtp")
        for url in on_loopback(probes_of(container), ports[name]):
            process.url = url
            process.wait_for(lambda process=process: process.answers(""))
        _, program, *check = on_loopback(compose[name]["healthcheck"]["test"], ports[name])
        assert (program, subprocess.run([sys.executable, *check], env={}).returncode) == ("python", 0)

    assert site.post(url=f"http://{HOST}:{ports['api']['8000']}").status_code == 201
    wait_until(lambda: site.http.get(f"{mailpit.url}/api/v1/messages").json()["total"] == 1)


@pytest.mark.parametrize("service", SERVICES)
def test_a_process_is_given_time_to_drain(compose, kubernetes, service):
    drain = tomllib.loads(kubernetes["ConfigMap", "outboxd"]["data"]["outboxd.toml"])["drain_seconds"]
    assert pod_of(kubernetes, service)["terminationGracePeriodSeconds"] >= drain + 15
    assert int(compose[service]["stop_grace_period"].removesuffix("s")) >= drain + 15


def test_a_worker_is_never_restarted_for_the_databases_sake(kubernetes):
    [worker] = pod_of(kubernetes, "worker")["containers"]
    assert worker["livenessProbe"]["httpGet"]["path"] == "/livez"


def test_every_package_of_the_wheel_reaches_the_image():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {package.partition("/")[0] for package in packages} | {project["project"]["readme"]}
    assert needed <= set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))


def test_the_workflows_pass_actionlint():
    workflows = list((ROOT / ".github/workflows").iterdir())
    linted = subprocess.run([conda_tool("actionlint"), *workflows], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout
