"""The admin API, and the console's guards, over HTTP."""

import html
import re
from datetime import UTC, datetime

import pytest

from outboxd.oncall.bulk import execution
from outboxd.services import operators
from tests.support.waiting import wait_until

PAGES = [
    "/",
    "/messages",
    "/messages/x",
    "/failures",
    "/preview",
    "/runs",
    "/runs/1",
    "/providers",
    "/workers",
    "/audit",
]


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def sign_in(admin, key):
    """Returns the session's CSRF token."""
    assert admin.post("/sign-in", data={"key": f" {key}\n"}).status_code == 303
    return re.search(r'name="csrf" value="(\w+)"', admin.get("/workers").text)[1]


def previewed(admin, **bulk):
    """The fields of the confirmation form on the preview's page."""
    page = admin.get("/preview", params=bulk, follow_redirects=True).text
    hidden = re.findall(r'type="hidden" name="(seen_at|previewed|key)" value="(.*?)"', page)
    return bulk | {name: html.unescape(value) for name, value in hidden} | {"reason": "why"}


def acts(admin, message_id):
    replay = previewed(admin, action="replay", ids=message_id)
    return {
        "/runs": replay,
        "/pauses/provider/pause": {"name": "main", "reason": "why", "seen_version": 0},
        f"/messages/{message_id}/content": {"reason": "why"},
    }


def test_the_api_reads_and_acts_in_the_operators_name(night, admin):
    first, second = night.failed(2)
    admin.headers.update(bearer(night.operator("grace")))

    assert admin.get("/v1/status").json()["unsent"]["failed"] == 2
    page = admin.get("/v1/messages?state=failed&limit=1").json()
    rest = admin.get(f"/v1/messages?state=failed&cursor={page['next_cursor']}").json()
    assert [message["id"] for message in page["messages"] + rest["messages"]] == [second, first]
    assert admin.get(f"/v1/messages/<{night.view(first).notification_id}@example.com>").json()["id"] == first

    order = {"action": "replay", "state": ["failed"], "reason": "fixed"}
    seen = admin.post("/v1/runs", json=order | {"dry_run": True}).json()["preview"]
    night.failed()
    run = admin.post("/v1/runs", json=order | {"seen_at": seen["as_of"]}).json()["run"]
    assert (run["changed"], admin.get("/v1/runs/1").json(), page["total"]) == ({"never_sent": 2}, run, 2)
    assert [one["waiting"] for one in admin.get("/v1/runs").json()] == [2]
    assert admin.post("/v1/accounts/acme/pause", json={"reason": "abuse"}).json()["changed"]
    assert admin.post("/v1/accounts/acme/resume").json()["changed"]
    assert [entry["action"] for entry in admin.get("/v1/audit?actor=grace").json()] == [
        "account.resume",
        "account.pause",
        "replay",
    ]


def test_the_api_repeats_no_run_and_undoes_no_pause_that_it_has_not_seen(night, admin):
    night.failed()
    admin.headers.update(bearer(night.operator()) | {"Idempotency-Key": "incident-7-replay-0001"})
    order = {"action": "replay", "state": ["failed"], "reason": "fixed"}
    for _ in range(2):
        assert admin.post("/v1/runs", json=order).json()["run"]["id"] == 1
        night.attempt("refused")
    assert admin.post("/v1/runs", json=order | {"rate": 1}).json()["code"] == "IDEMPOTENCY_CONFLICT"

    [seen] = admin.get("/v1/pauses").json()["accounts"]
    night.command("pause", "--account", "acme", "--reason", "abuse")
    assert admin.post("/v1/accounts/acme/resume", json={"seen_version": seen["version"]}).status_code == 409


@pytest.mark.parametrize("admin_url", ["/ops"], indirect=True)
def test_a_root_path_is_used_for_links(admin):
    assert admin.get("/runs/1").headers["location"] == "/ops/sign-in?to=%2Fruns%2F1"
    assert 'href="/ops/static/console.css"' in admin.get("/sign-in").text
    assert admin.get("/static/console.css").status_code == 200


def test_an_unknown_address_is_a_page_only_for_a_browser(admin):
    assert admin.get("/v1/nothing").json()["code"] == "NOT_FOUND"
    page = admin.get("/no/such/page", headers={"Accept": "text/html"})
    assert (page.status_code, 'href="../../static/console.css"' in page.text) == (404, True)


@pytest.mark.parametrize(
    "body",
    [
        {"action": "replay", "reason": "no selector"},
        {"action": "replay", "state": ["failed"]},
        {"action": "replay", "state": ["failed"], "acount": "mistyped", "reason": "x"},
        {"action": "resolve", "state": ["held"], "reason": "no finding"},
        {"action": "replay", "state": ["failed"], "reason": "a\0b"},
        [],
    ],
)
def test_a_bad_order_is_refused_and_changes_nothing(night, admin, body):
    night.failed()
    assert admin.post("/v1/runs", json=body, headers=bearer(night.operator())).status_code == 422
    assert night.count("runs") == 0


def test_the_api_takes_only_an_operators_key(night, admin):
    sign_in(admin, night.operator())
    for headers in ({}, bearer(night.key), bearer(admin.cookies["outboxd_session"])):
        assert admin.get("/v1/status", headers=headers).status_code == 401
        assert admin.post("/v1/runs", json={}, headers=headers).status_code == 401


def test_every_page_needs_a_session_and_returns_to_where_one_was(night, admin):
    for path in PAGES:
        assert admin.get(path).headers["location"].lstrip(".").startswith("/sign-in")
    key = night.operator()
    for to, lands in {"/messages?state=held": "/messages?state=held", "//localhost": "/", "/\\localhost": "/"}.items():
        assert admin.post("/sign-in", data={"key": key, "to": to}).headers["location"] == f".{lands}"
    assert admin.post("/sign-in", data={"key": night.key}).status_code == 401


def test_a_viewer_can_preview_and_nothing_more(night, admin):
    [message_id], key = night.failed(), night.operator("vic", "viewer")
    csrf, order = sign_in(admin, key), {"action": "replay", "ids": [message_id], "reason": "x"}
    assert "Only operators may confirm" in admin.get("/preview?action=replay&state=failed&key=1").text
    assert admin.post("/v1/runs", json=order | {"dry_run": True}, headers=bearer(key)).status_code == 200

    assert admin.post("/v1/runs", json=order, headers=bearer(key)).status_code == 403
    assert admin.post("/v1/providers/main/pause", json={"reason": "x"}, headers=bearer(key)).status_code == 403
    for path, form in acts(admin, message_id).items():
        assert admin.post(path, data=form | {"csrf": csrf}).status_code == 403


def test_a_form_needs_its_sessions_token_and_our_own_origin(night, admin):
    [message_id], key = night.failed(), night.operator()
    stale, csrf = sign_in(admin, key), sign_in(admin, key)
    elsewhere = [{"Sec-Fetch-Site": "same-site"}, {"Origin": "http://localhost:1"}, {"Origin": "null"}]
    for path, form in acts(admin, message_id).items():
        for token, headers in [("", {}), (stale, {}), ("é", {}), *((csrf, headers) for headers in elsewhere)]:
            assert admin.post(path, data=form | {"csrf": token}, headers=headers).status_code == 403
        assert admin.post(path, data=form | {"csrf": csrf}).status_code < 400
    assert admin.post("/sign-in", data={"key": key}, headers=elsewhere[0]).status_code == 403


def test_a_session_ends_on_sign_out_expiry_and_revocation(night, admin):
    key = night.operator()
    for end in (
        lambda csrf: admin.post("/sign-out", data={"csrf": csrf}),
        lambda _: night.sql("UPDATE console_sessions SET expires_at = now()"),
        lambda _: night.database.run(operators.revoke, "test", "ada"),
    ):
        csrf, cookie = sign_in(admin, key), admin.cookies["outboxd_session"]
        end(csrf)
        assert admin.get("/", headers={"Cookie": f"outboxd_session={cookie}"}).status_code == 303
    assert night.count("console_sessions") == 1


def test_the_cookie_is_hidden_from_scripts_and_kept_to_tls_where_there_is_tls(night, admin):
    headers = {"Origin": str(admin.base_url).replace("http", "https")}
    cookie = admin.post("/sign-in", data={"key": night.operator()}, headers=headers).headers["set-cookie"]
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(cookie.split("; "))


def test_content_is_audited_and_never_shown_of_sensitive_mail(night, admin):
    [plain], [sensitive] = night.failed(text="plain words"), night.failed(text="reset code", sensitive=True)
    form = {"csrf": sign_in(admin, night.operator()), "reason": "ticket 7"}
    assert "plain words" not in admin.get(f"/messages/{plain}").text
    assert "plain words" in admin.post(f"/messages/{plain}/content", data=form).text
    refusal = admin.post(f"/messages/{sensitive}/content", data=form)
    assert (refusal.status_code, "reset code" in refusal.text) == (403, False)
    [entry] = night.json("audit", "--action", "content")
    assert (entry["actor"], entry["message_id"], entry["reason"]) == ("operator:ada", plain, "ticket 7")


def test_a_large_run_goes_on_after_the_answer_and_a_double_click_does_nothing_more(night, admin, monkeypatch):
    monkeypatch.setattr(execution, "CHUNK", 2)
    night.failed(5)
    form = {"csrf": sign_in(admin, night.operator())} | previewed(admin, action="replay", state="failed")
    for _ in range(2):
        assert admin.post("/runs", data=form).headers["location"] == "./runs/1"
        wait_until(lambda: night.count("audit WHERE action = 'replay' AND message_id IS NULL"))
        assert "Queued 5 of 5" in admin.get("/runs/1").text
        night.attempt("refused")
    assert [entry["action"] for entry in night.json("audit", "--action", "replay")] == ["replay", "replay.start"]


def test_a_form_never_does_more_than_its_preview_showed(night, admin):
    csrf, [first, second] = sign_in(admin, night.operator()), night.failed(2)
    form = previewed(admin, action="replay", ids=first) | {"csrf": csrf}
    for change in ({"ids": [first, second]}, {"allow_duplicates": 1}, {"seen_at": datetime.now(UTC).isoformat()}):
        assert admin.post("/runs", data=form | change).headers["location"].startswith("./preview?")
    assert night.count("runs") == 0
    assert admin.post("/runs", data=form).headers["location"] == "./runs/1"


def test_bad_queries_get_a_page_that_says_why(night, admin):
    sign_in(admin, night.operator())
    for path in (
        "/messages?since=x",
        "/messages?find=%00",
        "/messages?cursor=1",
        "/messages?stat=held",
        "/?period=1y",
        "/preview?action=replay",
        "/runs/9",
        "/runs/x",
        "/audit?actor=%00",
        "/messages/%00",
    ):
        response = admin.get(path)
        assert (response.status_code in (404, 422), 'role="alert"' in response.text) == (True, True), path
