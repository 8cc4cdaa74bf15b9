"""What a browser token may do, and from which pages."""

from outboxd.intake import idempotency
from outboxd.services import keys
from tests.support.quotas import extend_quota_windows
from tests.support.site import NOTIFY, new_key

SHOP = "https://shop.example.com"


def test_a_tokens_mail_goes_to_the_notify_addresses_and_names_its_user(site, relay):
    site.start_worker()
    token = site.token(7, reply_to="Ada <ada@example.org>", expires_in=900.0)
    receipt = site.post({"subject": "Help", "text": "It broke."}, bearer=token).json()
    site.wait_until_drained()

    [copy] = relay.copies
    assert (copy.recipients, copy.message["Reply-To"]) == ([NOTIFY], "Ada <ada@example.org>")
    assert copy.message.get_content().splitlines() == [
        "From user 7:",
        "",
        "It broke.",
        "",
        f"Reference: {receipt['id']}",
    ]
    assert "Auto-Submitted" not in copy.message


def test_a_blank_message_is_refused_but_one_that_was_once_accepted_still_replays(site):
    token, key = site.token(), new_key()
    for text in (" ", "\r\n\t", "\u00a0\u3000", "\u200b\ufeff\ufe0f", "\u3164"):
        refusal = site.post({"subject": "Help", "text": text}, bearer=token).json()
        assert refusal["errors"] == [{"field": "text", "cause": "must not be blank"}]

    receipt = site.post({"text": "?"}, key, bearer=token).json()
    site.sql("UPDATE receipts SET fingerprint = %s", idempotency.fingerprint({"text": " "}))
    assert site.post({"text": " "}, key, bearer=token).json() == receipt


def test_a_token_can_do_nothing_but_post_text_and_read_its_receipts(site):
    token, key = site.token(), new_key()
    receipt = site.post({"text": "a", "to": None}, key, bearer=token).json()
    assert site.get(f"/v1/receipts/{key}", bearer=token).json() == receipt

    for field in ({"to": "x@example.org"}, {"html": "<b>a</b>"}, {"reply_to": "x@example.org"}, {"priority": "high"}):
        assert site.post({"text": "a"} | field, bearer=token).status_code == 403
    assert site.post({"text": "a" * 200_000}, bearer=token).status_code == 413
    own = f"/v1/messages/{receipt['id']}"
    calls = [("GET", own), ("DELETE", own), ("POST", f"{own}/cancel"), ("GET", "/v1/messages")]
    calls += [("POST", "/v1/messages/batch"), ("POST", "/v1/tokens")]
    assert {site.request(*call, bearer=token).status_code for call in calls} == {403}
    assert site.count("messages") == 1


def test_a_renewed_token_keeps_its_scope_and_its_rate_limit(site):
    site.start_api(token_messages_per_minute=2)
    key = new_key()
    first = site.post({"text": "a"}, key, bearer=site.token())
    extend_quota_windows(site)

    assert site.post({"text": "a"}, key, bearer=site.token()).content == first.content
    assert [site.post({"text": "b"}, bearer=site.token()).status_code for _ in range(2)] == [201, 429]
    assert site.post({"text": "b"}, bearer=site.token("another")).status_code == 201


def test_a_token_dies_with_its_time_or_its_parent_key(site):
    lapsed, orphaned = site.token("lapsed"), site.token("orphaned")
    assert [site.post({"text": "a"}, bearer=token).status_code for token in (lapsed, orphaned)] == [201, 201]

    site.sql(
        "UPDATE credentials SET expires_at = now() WHERE scope_id IN (SELECT id FROM scopes WHERE user_name = 'lapsed')"
    )
    assert [site.post({"text": "a"}, bearer=token).status_code for token in (lapsed, orphaned)] == [401, 201]
    site.database.run(keys.revoke, "test", site.key_id)
    assert site.post({"text": "a"}, bearer=orphaned).status_code == 401


def test_only_an_accounts_own_origins_may_post_for_it(site):
    site.update_account(cors_origins=[SHOP])
    site.add_account("other", cors_origins=["https://other.example.com"])
    token = site.token()

    def preflight(origin):
        return site.http.options(f"{site.api.url}/v1/messages", headers={"Origin": origin}).headers

    def post_from(origin, bearer=token):
        return site.post({"text": "a"}, bearer=bearer, headers={"Origin": origin})

    assert preflight(SHOP)["Access-Control-Allow-Origin"] == SHOP
    assert "Access-Control-Allow-Origin" not in preflight("https://stranger.example.com")
    assert [post_from(origin).status_code for origin in (SHOP, site.api.url, "https://other.example.com")] == [
        201,
        201,
        403,
    ]
    assert post_from(SHOP, "obt_expired").headers["Access-Control-Allow-Origin"] == SHOP


def test_browsers_can_spend_only_half_of_the_daily_quota_and_one_user_less(site):
    site.start_api(token_messages_per_minute=2)
    site.update_account(daily_quota=6)
    greedy = site.token("greedy")
    assert [site.post({"text": "a"}, bearer=greedy).status_code for _ in range(2)] == [201, 201]
    extend_quota_windows(site)

    assert "a day for this user" in site.post({"text": "a"}, bearer=greedy).json()["detail"]
    assert [site.post({"text": "a"}, bearer=site.token(user)).status_code for user in "ab"] == [201, 429]
    assert [site.post().status_code for _ in range(4)] == [201, 201, 201, 429]
