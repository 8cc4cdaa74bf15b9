import asyncio

import httpx

from outboxd.config.settings import Settings
from outboxd.runtime.monitoring import serve_monitoring
from outboxd.store.db import AsyncDatabase
from outboxd_cli.local.ports import HOST, free_port
from outboxd_worker import maintenance
from outboxd_worker.worker import Worker
from tests.support.waiting import eventually, wait_until


async def test_a_worker_is_unhealthy_while_its_loop_is_stalled(database_url, relay, monkeypatch):
    monkeypatch.setattr(maintenance, "STALLED_SECONDS", 1)
    database, stop, port = AsyncDatabase(database_url), asyncio.Event(), free_port()
    worker = Worker(Settings(database_url=database_url, providers={"main": relay.settings()}), database)
    serve_monitoring(HOST, port, {"/healthz": worker.maintenance.fault, "/livez": worker.maintenance.stall})
    running = asyncio.create_task(worker.run(stop))

    with httpx.Client(base_url=f"http://{HOST}:{port}", trust_env=False, verify=False) as probe:

        def both_say(status, text):
            answers = [probe.get(path) for path in ("/healthz", "/livez")]
            return all(answer.status_code == status and text in answer.text for answer in answers)

        await eventually(lambda: both_say(200, "ok"))
        wait_until(lambda: both_say(503, "stalled"))  # This blocks the very loop that the worker runs on.
        await eventually(lambda: both_say(200, "ok"))

    stop.set()
    await running
    await database.close()
