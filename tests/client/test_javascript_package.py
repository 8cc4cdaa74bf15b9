"""The package as npm installs it, and what only its Node client does."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.client.node import PACKAGE, Node, NodeError
from tests.client.scripted import ACCEPTED, UNAUTHORIZED, UNAVAILABLE, silence
from tests.support.waiting import wait_until

pytestmark = pytest.mark.needs("node", "npm")

KEY = "order-1042.receipt"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def with_client(node, url, code, api_key="a-key", drafts="new outboxd.MemoryDrafts()"):
    return node.evaluate(
        f"""async ([url, apiKey, key]) => {{
            const client = new outboxd.Client({{ url, apiKey, drafts: {drafts}, budget: {{ attempts: 1 }} }});
            {code}
        }}""",
        [url, api_key, KEY],
    )


def test_a_packed_tarball_installs_with_its_types_and_each_entry_point(tmp_path):
    typescript = json.loads((PACKAGE / "package.json").read_text())["devDependencies"]["typescript"]
    (tmp_path / "package.json").write_text('{"type": "module"}')
    tarball = run("npm", "pack", "--silent", PACKAGE, cwd=tmp_path).strip()
    run("npm", "install", "--prefer-offline", "--no-audit", tarball, f"typescript@{typescript}", cwd=tmp_path)

    shutil.copy(Path(__file__).with_name("usage.ts"), tmp_path)
    options = ["--noEmit", "--strict", "--module", "nodenext", "--target", "es2022"]
    run("node_modules/.bin/tsc", *options, "usage.ts", cwd=tmp_path)

    names = "import('outboxd-client').then((module) => console.log(...Object.keys(module)))"
    assert {"Client", "Outbox"} < set(run("node", "--eval", names, cwd=tmp_path).split())
    assert run("node", "--conditions=browser", "--eval", names, cwd=tmp_path).split() == ["Outbox"]


def test_the_types_declare_exactly_what_is_exported(node):
    types = (PACKAGE / "node/index.d.ts").read_text() + (PACKAGE / "outboxd_browser/outbox.d.ts").read_text()
    assert set(re.findall(r"export (?:class|const|function) (\w+)", types)) == set(
        node.evaluate("() => Object.keys(outboxd)")
    )
    for name in ("Client", "Outbox"):
        declared = re.findall(r"(?m)^  (\w+)\(", re.search(rf"(?s)export class {name} .*?\n}}", types)[0])
        assert set(declared) == set(node.evaluate(f"() => Object.getOwnPropertyNames(outboxd.{name}.prototype)"))


def test_a_message_is_replayed_read_cancelled_and_erased(node, shop):
    code = """
        const before = await client.findReceipt(key);
        const { receipt } = await client.send({ text: "Hello", send_at: new Date("2999-01-01T00:00Z") }, { key });
        const again = await client.send({ send_at: "2999-01-01T00:00:00.000Z", text: "Hello" }, { key });
        const states = [(await client.getMessage(receipt.id)).state, (await client.cancelMessage(receipt.id)).state];
        await client.eraseMessage(receipt.id);
        const { erased_at } = await client.getMessage((await client.findReceipt(key)).id);
        const { token } = await client.mintToken("ada", { replyTo: "ada@example.org", expiresIn: 60 });
        const missing = await client.getMessage("a?c").catch((error) => error.problem.detail);
        return [before, again.replayed, states, Boolean(erased_at), missing, token];"""
    *answers, token = with_client(node, shop.url, code, shop.key)
    assert answers == [None, True, ["queued", "cancelled"], True, "No such message."]
    assert shop.site.post({"text": "Hello"}, bearer=token).status_code == 201


@pytest.mark.parametrize("store", ["MemoryDrafts", "FileDrafts"])
def test_a_pending_key_takes_the_same_message_again_and_no_other(node, server, tmp_path, store):
    server.script = [UNAVAILABLE, UNAUTHORIZED, ACCEPTED]
    code = """
        const results = [await client.send({ text: "One", subject: "Hi" }, { key })];
        results.push(await client.send({ text: "Two" }, { key }));
        results.push(await client.send({ subject: "Hi", text: "One" }, { key }));
        results.push(...(await client.resume()), ...(await client.resume()));
        return results.map(({ state }) => state);"""
    states = with_client(node, server.url, code, drafts=f"new outboxd.{store}({json.dumps(str(tmp_path))})")
    assert states == ["unconfirmed", "rejected", "unconfirmed", "confirmed"]
    assert (len({request.body for request in server.requests}), list(tmp_path.iterdir())) == (1, [])


def test_a_killed_process_leaves_a_private_draft_and_its_doubt(node, server, tmp_path):
    server.script = [silence, UNAUTHORIZED]
    drafts = f"new outboxd.FileDrafts({json.dumps(str(tmp_path / 'drafts'))})"
    with Node() as doomed:
        with_client(doomed, server.url, 'client.send({ text: "Two\\nlines + -" }, { key });', drafts=drafts)
        wait_until(lambda: server.requests)

    (result,) = with_client(node, server.url, "return client.resume();", drafts=drafts)
    assert (result["key"], result["state"], result["reason"]) == (KEY, "unconfirmed", "refused")
    assert server.requests[0].body == server.requests[1].body
    assert sorted(path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")) == [0o600, 0o700]


def test_calls_that_race_on_one_key_all_get_its_receipt(node, shop, tmp_path):
    code = """
        const send = () => client.send({ text: "Hi" }, { key });
        const calls = Array.from({ length: 20 }, (_, n) => new Promise((go) => setTimeout(go, n * 2)).then(send));
        return (await Promise.all(calls)).map((result) => result.receipt.id);"""
    ids = with_client(node, shop.url, code, shop.key, f"new outboxd.FileDrafts({json.dumps(str(tmp_path))})")
    assert (ids, list(tmp_path.iterdir())) == ([shop.messages()[KEY]] * 20, [])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ('{ text: "Hi" }, { key: "order-1042" }', "keyFromName"),
        ('{ text: "Hi", expires_at: new Date("soon") }', "expires_at is an invalid date"),
        ('{ text: "Hi", expires_in: Number("soon") }', "expires_in is not a finite number"),
    ],
)
def test_a_callers_mistake_throws_before_anything_is_sent(node, server, call, cause):
    with pytest.raises(NodeError, match=cause):
        with_client(node, server.url, f"await client.send({call});")
    assert server.requests == []


@pytest.mark.parametrize(
    ("url", "key"), [(None, "k"), ("http://a:secret@h", "k"), ("http://h", "secret é"), ("http://h", None)]
)
def test_bad_settings_are_refused_without_repeating_them(node, url, key):
    with pytest.raises(NodeError, match=r"The (url|apiKey)") as refusal:
        with_client(node, url, "", key)
    assert "secret" not in str(refusal.value)
