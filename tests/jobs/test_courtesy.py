"""Jobs stand back while the mail is busy. The clocks are scripted, so that nothing here depends on speed."""

from types import SimpleNamespace

import pytest

from outboxd_worker.jobs import courtesy


@pytest.mark.parametrize(("mail_share", "rest"), [(0, 0), (0.2, 0), (0.5, 0.3), (1, 0.3)])
async def test_a_job_rests_only_beside_busy_mail_and_never_for_good(monkeypatch, mail_share, rest):
    async def sleep(seconds):
        clocks.wall += seconds

    clocks = SimpleNamespace(wall=0, jobs=0)
    clocks.monotonic, clocks.thread_time = lambda: clocks.wall, lambda: clocks.jobs
    clocks.process_time = lambda: clocks.jobs + clocks.wall * mail_share
    monkeypatch.setattr(courtesy, "time", clocks)
    monkeypatch.setattr(courtesy, "asyncio", SimpleNamespace(sleep=sleep))
    job = courtesy.Courtesy()
    clocks.wall = clocks.jobs = 0.02

    await job.give_way()

    assert clocks.wall - 0.02 == pytest.approx(rest, rel=0.2)
