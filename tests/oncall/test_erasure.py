"""`outboxd erase`, judged by what a dump of the database still holds."""

import base64
import json
import uuid

import pytest

from outboxd.auth.secrets import hash_secret
from outboxd.config.settings import Settings
from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.breaker import BreakerKey
from outboxd.delivery.model import RecipientState
from outboxd.delivery.provider_events import ProviderEvent, RecipientUpdate
from outboxd.delivery.results import CauseCode, RecipientOutcome, Result
from outboxd.errors import IdempotencyConflict, IdempotencyExpired, IdempotencyInProgress
from outboxd.intake.admission import parse_submission
from outboxd.oncall.people import erasure
from outboxd.services import accept, ingest_event, keys
from outboxd.services.complete import Completion
from outboxd.store.people import places, rewrite
from outboxd.store.queue import deliveries
from tests.jobs.steps import queued_events, subscribe
from tests.support.dump import dump, tables_with
from tests.support.outbox import ending
from tests.support.site import MESSAGE, NOTIFY, SENDER

ADDRESS, NAME = "Zoe.Quill@example.org", "Zoë Quill"
ZOE, CAROL = f"{NAME} <{ADDRESS}>", "carol@example.org"
QUOTE = f"550 {NAME.upper()} <{ADDRESS.upper()}> is unknown"
TRACES = ("quill", "zoë")


def erase(night, recipient=ADDRESS, *options, code=0):
    return night.json("erase", "--recipient", recipient, "--reason", "Asked", "--yes", *options, code=code)


def post(night, key, document, principal=None):
    """Returns the receipt or the error, by the two steps that the API takes."""
    submission = parse_submission(principal or night.principal(), key, document, "request", 1)
    settings = Settings(database_url="postgres://")
    [result] = night.database.run(accept.accept_quickly, [submission], settings)
    if isinstance(result, IdempotencyInProgress):
        [result] = night.database.run(accept.accept, [submission], settings)
    return result


def mint(night, user, reply_to=None):
    return night.principal(night.database.run(keys.mint_token, hash_secret(night.key), user, reply_to, 900).token)


def raw(*headers, body="Hello."):
    mail = "\r\n".join([f"From: {SENDER}", *headers, "", body])
    return {"raw": base64.b64encode(mail.encode()).decode(), "to": CAROL}


def test_no_table_holds_the_person_afterwards(night):
    subscribe(night)
    night.update_account(notify=[NOTIFY, ZOE], allowed_senders=[ADDRESS.lower()])
    named = {"to": [ZOE, CAROL], "metadata": {"customer": "c-1042"}, "headers": {"Message-ID": "<zoe.quill.1@a.io>"}}
    night.mail("sent", cause=f"250 Queued for {ADDRESS}", **named)
    night.bounced(to=[CAROL, ADDRESS.lower()])
    [failed] = night.failed(cause=QUOTE, bcc=ZOE)
    [quoting] = night.failed(cause=f"550 Forwarding to {ADDRESS} failed", to=CAROL)
    night.held(cc=ZOE)
    night.covered(to=ZOE)
    night.retrying(to=ZOE)
    night.accept(to=ZOE, send_at="2100-01-01T00:00:00Z")
    night.command("cancel", "--recipient", ADDRESS, "--state", "queued", "--reason", f"{NAME} rang", "--yes")
    night.command("replay", failed, "--reason", f"For {ADDRESS}", "--yes")
    night.command("suppressions", "add", "acme", ADDRESS, "other@example.org", "--reason", f"Asked by {ZOE}")
    for target in (["main"], ["--account", "acme"]):
        night.command("pause", *target, "--reason", f"{NAME} complained")
    night.open_breaker(BreakerKey("main", 1, ADDRESS), QUOTE)
    night.heartbeat(trouble=QUOTE)
    post(night, "welcome.zoe.quill.at.example.org", MESSAGE | {"to": ZOE})
    post(night, str(uuid.uuid4()), {"text": "Help"}, mint(night, ADDRESS, ZOE))
    night.sql("INSERT INTO sources (name, account, table_name, retry_reason) VALUES ('shop', 'acme', 't', %s)", QUOTE)
    night.sql("UPDATE previews SET document = %s", json.dumps({"examples": [ADDRESS]}))
    night.sql("UPDATE webhook_endpoints SET last_reply = %s", QUOTE)
    night.sql("UPDATE webhook_events SET last_reply = %s WHERE message_id = %s", QUOTE, failed)
    rewritten = {place.table for place in (*places.ASKED_FOR, *places.HAPPENED, *places.OTHERS)}
    assert tables_with(night.database_url, *TRACES).keys() == rewritten | {"contents"}

    done = night.command("erase", "--recipient", f" {ADDRESS.upper()} ", "--reason", f"{ZOE} asked", "--yes")

    assert tables_with(night.database_url, *TRACES, "c-1042") == {}
    assert "quill" not in done.out.lower()
    assert night.count("outbox") == 0
    assert night.json("accounts", "list")[0]["notify"] == [NOTIFY]
    for message in night.json("list"):
        night.command("explain", message["id"])
    night.command("status", code=1)
    assert night.count("contents") == 1
    assert night.view(quoting).attempts[0].reply.startswith("550 Forwarding to erased-")
    assert {event["data"]["recipient"] for event in queued_events(night)} >= {CAROL}
    assert erase(night) == erase(night, "nobody@example.org")


@pytest.mark.parametrize("address", [ADDRESS, "jörg@münchen.de"])
def test_the_person_is_found_wherever_a_sender_can_name_them(night, address):
    encoded = f"=?utf-8?b?{base64.b64encode(NAME.encode()).decode()}?="
    night.update_account(allowed_senders=["example.org", "xn--mnchen-3ya.de"])
    documents = [
        *(MESSAGE | {field: address} for field in ("to", "cc", "bcc", "reply_to", "from", "subject")),
        MESSAGE | {"text": f"New customer:\n{address.upper()}"},
        MESSAGE | {"html": f'<a href="https://a.io/?e={address.replace("@", "%40")}">Leave</a>'},
        MESSAGE | {"metadata": {"document": address}},
        MESSAGE | {"headers": {"X-Customer": address}},
        raw(f"Reply-To: {encoded} <{address}>"),
        raw(f"Cc: {address}"),
        raw("Content-Type: text/plain; charset=utf-8", body=f"Grüße an {address}"),
    ]
    for document in documents:
        assert post(night, str(uuid.uuid4()), document).id
    post(night, str(uuid.uuid4()), {"text": "Help"}, mint(night, "customer-7", address))
    [other] = night.accept(to=f"jim{address}", text=f"Hello, jim.{address}")

    report = erase(night, address)

    assert (report["messages"], report["cancelled"]) == (len(documents) + 1, len(documents) + 1)
    assert [str(row["message_id"]) for row in night.sql("SELECT message_id FROM contents")] == [other]
    assert night.state(other) == "queued"


@pytest.mark.parametrize("address", ['"zoe \\"q\\" quill"@example.org', "o'quill_%+1@example.org", "квилл@пример.рф"])
def test_unusual_characters_do_not_stop_it(night, address):
    subscribe(night)
    odd = 'a\\b "c" 100% _ {} \x7f \t 😀 [erased]'
    [message_id] = night.failed(to=f'"Quill \\\\ (Z.)" <{address}>', cause=f"{odd} <{address.upper()}> Quill \\ (Z.)")

    assert erase(night, address)["messages"] == 1

    assert tables_with(night.database_url, "quill", "квилл") == {}
    assert night.view(message_id).attempts[0].reply.startswith(f"{odd} <erased-")


def test_the_preview_counts_what_the_erasure_then_does_and_changes_nothing(night):
    night.bounced(to=ZOE)
    night.accept(2, to=[ZOE, CAROL], cc="dan@example.org")
    night.command("pause", "main", "--reason", f"For {ADDRESS}")
    before = dump(night.database_url).count("\n"), tables_with(night.database_url, *TRACES)

    preview = erase(night, ADDRESS, "--dry-run")
    unconfirmed = night.command("erase", "--recipient", ADDRESS, "--reason", "Asked", code=1)

    assert (dump(night.database_url).count("\n"), tables_with(night.database_url, *TRACES)) == before
    assert "Other recipients whose mail is cancelled  4" in unconfirmed.out
    counts = {"messages": 3, "cancelled": 2, "other_recipients": 4, "other_records": 2, "suppressions": 1}
    assert preview == erase(night) == counts | {"accounts": [], "being_sent": []}


def test_an_account_narrows_it(night):
    _, other_key = night.add_account("other")
    ours, theirs = night.bounced(to=ZOE), night.bounced(to=ZOE, bearer=other_key)
    night.command("suppressions", "remove", "other", ADDRESS)
    before = night.view(theirs)

    erase(night, ADDRESS, "--account", "acme")

    assert night.view(theirs) == before
    assert night.view(ours).erased_at
    assert night.count("audit WHERE action = 'suppression.remove' AND detail::text ILIKE '%%quill%%'") == 1


def test_receipts_replay_and_keys_stay_used(night):
    posts = [
        ("welcome.zoe.quill.example.org", MESSAGE | {"to": ZOE}, night.principal),
        ("an-ordinary-key-1234", MESSAGE | {"to": ZOE}, night.principal),
        ("a-support-request-1", {"text": "Help"}, lambda: mint(night, ADDRESS)),
    ]
    receipts = [post(night, key, document, caller()) for key, document, caller in posts]
    cached = mint(night, ADDRESS, ZOE)

    erase(night)

    assert [post(night, key, document, caller()) for key, document, caller in posts] == receipts
    assert isinstance(post(night, posts[0][0], MESSAGE), IdempotencyConflict)
    assert post(night, "a-support-request-2", {"text": "Hello again"}, cached).id
    assert tables_with(night.database_url, *TRACES) == {}
    night.sql("DELETE FROM messages; UPDATE receipts SET fingerprint = NULL")
    assert isinstance(post(night, *posts[0][:2]), IdempotencyExpired)


def test_a_suppression_still_stops_mail(night):
    night.bounced(to=ZOE)
    erase(night)

    night.accept(to=ADDRESS.upper())

    assert [list(one.suppressed.values()) for one in night.claim()] == [["no such mailbox"]]


def test_mail_that_is_being_sent_is_left_until_its_attempt_ends(night):
    [sending] = night.accept(to=ZOE)
    [claimed] = night.claim()
    [reserved] = night.accept(to=ZOE)
    [unstarted] = night.reserve()

    done = night.command("erase", "--recipient", ADDRESS, "--reason", "Asked", "--yes", code=1)
    assert (sending in done.out, "1 message being sent now" in done.err) == (True, True)

    night.settle(ending(claimed, "sent"), Completion(unstarted.delivery, unstarted.delivery.lease))
    assert (night.state(sending), night.state(reserved)) == ("sent", "cancelled")
    assert erase(night)["messages"] == 1
    assert tables_with(night.database_url, *TRACES) == {}


def test_late_results_events_and_replays_count_but_write_nothing_back(night):
    subscribe(night)
    [message_id] = night.accept(to=[ZOE, CAROL], if_unsure="hold")
    [slow] = night.claim()
    night.sql("UPDATE outbox SET claim_token = gen_random_uuid()")
    [delivery] = night.database.run(deliveries.load, [message_id])
    night.settle(ending(type(slow)(delivery, None, {}), "unknown"))
    erase(night)

    lease, outcomes = slow.delivery.lease, [RecipientOutcome(Result.SENT, f"250 Ok for {ZOE}")] * 2
    night.settle(Completion(slow.delivery, lease, AttemptResult(lease, slow.delivery.envelope(), outcomes)))
    update = RecipientUpdate(ADDRESS.upper(), RecipientState.COMPLAINED, CauseCode.COMPLAINT, "complained", QUOTE)
    night.database.run(ingest_event.receive, "main", ProviderEvent(delivery.notification_id, None, [update]))
    night.command("replay", message_id, "--reason", "Again", "--yes", code=1)

    assert [one.state for one in night.view(message_id).recipients] == ["complained", "sent"]
    assert tables_with(night.database_url, *TRACES) == {}
    night.accept(to=ADDRESS)
    assert night.claim()[0].suppressed


def test_unsubscribing_before_or_after_leaves_no_address(night):
    subscribe(night)
    message_ids = {}
    for stream in ("news", "offers"):
        night.command("streams", "create", "acme", stream)
        [message_ids[stream]] = night.mail("sent", to=ZOE, stream=stream)

    def unsubscribe(stream):
        update = RecipientUpdate(ADDRESS, RecipientState.SENT, CauseCode.UNSUBSCRIBED)
        event = ProviderEvent(night.view(message_ids[stream]).notification_id, None, [update])
        night.database.run(ingest_event.receive, "main", event)

    unsubscribe("news"), erase(night), unsubscribe("offers")

    assert tables_with(night.database_url, *TRACES) == {}
    assert [one["stream"] for one in night.json("suppressions", "list", "acme", ADDRESS)] == ["news", "offers"]


def test_two_people_can_be_erased_from_one_message(night):
    [message_id] = night.mail(["sent", "refused", "sent"], to=[ZOE, CAROL, "dan@example.org"])

    erase(night), erase(night, CAROL)

    recipients = night.view(message_id).recipients
    assert [one.state for one in recipients] == ["sent", "failed", "sent"]
    assert (len({one.address for one in recipients}), recipients[2].address) == (3, "dan@example.org")


def test_posts_and_sending_go_on_while_it_holds_its_locks(night, monkeypatch):
    night.update_account(notify=[NOTIFY, ZOE])
    night.bounced(to=ZOE)
    redact, sent = erasure._erase, []

    def redact_then_send(connection, *arguments):
        redact(connection, *arguments)
        sent.extend(night.mail("sent", to=CAROL))

    redact_then_send.mode = redact.mode
    monkeypatch.setattr(erasure, "_erase", redact_then_send)
    erase(night)

    assert night.state(*sent) == "sent"


def test_bad_requests_name_their_cause(night):
    for options, cause in [
        (["--recipient", "@example.org"], "recipient:"),
        (["--recipient", f"{CAROL}, {ADDRESS}"], "must be one address"),
        (["--recipient", SENDER.upper()], "default sender of the account acme"),
        (["--recipient", ADDRESS, "--account", "nobody"], "No account is named nobody"),
        (["--recipient", ADDRESS, "--account", ""], "account: is empty"),
    ]:
        assert cause in night.command("erase", *options, "--reason", "Asked", "--yes", code=1).err
    assert night.count("audit WHERE action = %s", rewrite.AUDIT_ACTION) == 0


def test_an_export_has_the_persons_data_and_nobody_elses(night):
    _, other_key = night.add_account("other")
    subscribe(night)
    bounced = night.bounced(to=[CAROL, ZOE], bcc=ADDRESS, metadata={"order": "7"})
    [copied] = night.failed(to=ZOE, bcc="hidden@example.org", cause=f"550 hidden@example.org and {ADDRESS} refused")
    [secret] = night.accept(to=ZOE, text="Your code is 493817", sensitive=True)
    [mention] = night.accept(to="boss@example.org", text=f"Private notes on {ADDRESS}")
    written = post(night, str(uuid.uuid4()), {"text": "Help"}, mint(night, ADDRESS, ZOE)).id
    night.accept(to=ZOE, bearer=other_key, subject="Of the other account")
    night.command("suppressions", "add", "acme", "hidden@example.org", CAROL)

    found = night.json("export", "--recipient", ADDRESS.lower(), "--account", "acme")

    messages = {one["id"]: one for one in found["messages"]}
    roles = dict.fromkeys([bounced, copied, secret], "recipient") | {mention: "mentioned", written: "author"}
    assert {key: one["role"] for key, one in messages.items()} == roles
    assert (messages[bounced]["recipient"]["state"], messages[bounced]["metadata"]) == ("bounced", {"order": "7"})
    assert messages[copied]["content"]["text"] == MESSAGE["text"]
    assert (found["names"], len(found["suppressions"])) == ([NAME], 1)
    assert {one["table"] for one in found["other_records"]} == {"webhook_events", "scopes", "credentials"}
    assert [word for word in ("hidden@", "493817", "Private", "other account") if word in json.dumps(found)] == []
    assert night.sql("SELECT actor, detail FROM audit WHERE action = 'person.export'") == [
        {"actor": "ada", "detail": {"account": "acme", "messages": 5}}
    ]
    assert "6 messages" in night.command("export", "--recipient", ADDRESS).out


def test_the_admin_api_takes_the_address_in_a_body(night, as_admin):
    night.accept(to=ZOE)
    [claimed], body = night.claim(), {"recipient": ZOE, "reason": "Asked"}
    as_operator = {"Authorization": f"Bearer {night.operator()}"}

    for action in ("erase", "export"):
        path = f"/v1/accounts/acme/{action}"
        assert as_admin.post(path, json={"recipient": ZOE}, headers=as_operator).status_code == 403
    assert as_admin.post("/v1/accounts/acme/erase", json={"recipient": ZOE}).status_code == 422
    assert len(as_admin.post("/v1/accounts/acme/export", json={"recipient": ZOE}).json()["messages"]) == 1
    assert as_admin.post("/v1/accounts/acme/erase", json=body | {"dry_run": True}).json()["being_sent"]
    busy = as_admin.post("/v1/accounts/acme/erase", json=body)
    assert (busy.status_code, busy.headers["retry-after"]) == (409, "1")
    night.settle(ending(claimed, "sent"))
    assert as_admin.post("/v1/accounts/acme/erase", json=body).json()["messages"] == 1
    assert tables_with(night.database_url, *TRACES) == {}
