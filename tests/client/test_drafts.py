import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from outboxd_client import Draft, MemoryDrafts, SqliteDrafts

DRAFT = Draft("first", b'{"text":"private words"}', 100.0)


@pytest.fixture(params=["sqlite", "memory"])
def store(request, drafts):
    return drafts if request.param == "sqlite" else MemoryDrafts()


def test_a_draft_keeps_its_first_body_and_time(store):
    assert store.add_doubt(DRAFT) == DRAFT
    assert store.add_doubt(Draft("first", DRAFT.body, 200.0)) == DRAFT
    assert store.add_doubt(Draft("first", b"{}", 300.0)) is None
    assert store.get("first") == DRAFT
    assert [store.drop_doubt("first") for _ in range(2)] == [False, True]


def test_drafts_are_listed_oldest_first_until_discarded(store):
    for time, key in enumerate("cab"):
        store.add_doubt(Draft(key, b"{}", time))
    store.discard("a")
    store.discard("a")
    assert (store.pending(), store.get("a"), store.drop_doubt("a")) == (["c", "b"], None, False)


def test_threads_lose_no_doubt(store):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(store.add_doubt, [DRAFT] * 50))
        assert sum(threads.map(store.drop_doubt, ["first"] * 49)) == 0
    assert store.drop_doubt("first")


def test_processes_that_create_the_file_together_lose_no_doubt(tmp_path):
    program = """
import os, sys
from outboxd_client import Draft, SqliteDrafts
print(flush=True)
sys.stdin.read()
drafts = SqliteDrafts(sys.argv[1])
for _ in range(10):
    drafts.add_doubt(Draft("shared", b"{}", 1))
os._exit(0)
"""
    path = tmp_path / "new" / "drafts.db"
    command = [sys.executable, "-c", program, path]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(4)]
    for process in processes:
        with process.stdout:
            process.stdout.readline()
    for process in processes:
        process.stdin.close()

    assert [process.wait() for process in processes] == [0] * 4
    drafts = SqliteDrafts(path)
    assert [drafts.drop_doubt("shared") for _ in range(40)] == [False] * 39 + [True]


@pytest.mark.parametrize("made_before", [False, True])
def test_only_the_owner_can_read_the_files(tmp_path, made_before):
    if made_before:
        (tmp_path / "d.db").touch(mode=0o644)
    drafts = SqliteDrafts(tmp_path / "d.db")
    drafts.add_doubt(DRAFT)
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}
    assert modes == dict.fromkeys(["d.db", "d.db-wal", "d.db-shm"], 0o600)


def test_a_discarded_draft_leaves_no_content_once_the_store_is_closed(drafts, tmp_path):
    drafts.add_doubt(DRAFT)
    drafts.close()
    drafts.discard(DRAFT.key)
    drafts.close()
    assert b"private words" not in b"".join(file.read_bytes() for file in tmp_path.iterdir())


def test_printing_a_draft_shows_no_content():
    assert "private" not in repr(DRAFT)
