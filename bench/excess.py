"""Measures one account's posts beside each excess of another caller, with the API's memory capped."""

import multiprocessing
import resource
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench import floods, load
from bench import measurements as measure
from bench.lab import STALL_SECONDS, InvalidRun, Lab
from bench.report import Row
from bench.sides import Outboxd
from outboxd_api.http.connections import raise_file_limit
from outboxd_cli.local.deployment import call_api

MEMORY_CAP = 1024**3  # The limit in deploy/kubernetes.yaml.
POSTS_PER_SECOND = 20
MAX_MEGABYTES = {"39 MB of {},": 300}


def excess(lab: Lab) -> Iterator[Row]:
    for name in floods.FLOODS:
        yield from beside(lab, name)


def beside(lab: Lab, name: str) -> Iterator[Row]:
    raise_file_limit()
    with Outboxd.running(lab, accounts=2) as side:
        greedy, other = side.api.keys
        if "searches" in name:
            load.post_in_batches(load.Api(side.api.url, [greedy]), lab.mails(200_000))
        events = f"OUTBOXD_PROVIDER_EVENTS__{floods.EVENTS_PROVIDER.upper()}"
        side.deployment.environment |= {f"{events}__KIND": "resend", f"{events}__SECRET": f"whsec_{'a' * 32}"}
        port, api = side.deployment.serve("api"), side.deployment.children[-1]
        resource.prlimit(api.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        caller = floods.Caller(port, greedy, call_api(port, greedy, "/v1/tokens", {"user": "greedy"})[1]["token"])

        processes = multiprocessing.get_context("spawn")
        started = processes.Event()
        flood = processes.Process(target=floods.flood, args=(name, caller, started))
        flood.start()
        try:
            if not started.wait(STALL_SECONDS):
                raise InvalidRun(f"The flood of {name} did not start.")
            answers = _post_steadily(port, other, lab.seconds(10))
        finally:
            flood.kill()
            flood.join()
        api.check()
        peak = measure.peak_megabytes(api)
    yield Row(f"Beside {name}: median post", " ms", median(ms for _, ms in answers), at_most=50)
    yield Row(f"Beside {name}: posts accepted", "%", 100 * sum(ok for ok, _ in answers) / len(answers), at_least=100)
    yield Row(f"Beside {name}: API's peak memory", " MB", peak, at_most=MAX_MEGABYTES.get(name, MEMORY_CAP / 1e6))


def _post_steadily(port: int, key: str, seconds: int) -> list[tuple[bool, float]]:
    """Post on a schedule, each on a new connection. Return whether each was accepted, and its milliseconds."""
    start = time.monotonic()

    def post(number: int) -> tuple[bool, float]:
        due = start + number / POSTS_PER_SECOND
        time.sleep(max(0, due - time.monotonic()))
        try:
            status, _ = call_api(port, key, "/v1/messages", {"text": load.TEXT}, uuid.uuid4().hex)
        except OSError:
            status = 0
        return status == 201, (time.monotonic() - due) * 1000

    with ThreadPoolExecutor(POSTS_PER_SECOND) as posters:
        return list(posters.map(post, range(seconds * POSTS_PER_SECOND)))
