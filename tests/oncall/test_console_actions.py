"""The console's forms under double clicks, old pages, Back and an expired sign-in."""

from urllib.parse import urljoin

from playwright.sync_api import expect
from structlog.testing import capture_logs

from outboxd.delivery.breaker import BreakerKey
from tests.oncall.browsing import double_click_across_pages, reverse_proxy, sign_in

TARGETS = "all => all.map(one => one.getAttribute('href') ?? one.getAttribute('action') ?? one.getAttribute('src'))"


def button(page, name):
    return page.get_by_role("button", name=name)


def test_pause_and_resume_act_once_and_only_on_the_state_shown(night, console):
    night.heartbeat()
    console.goto(f"{console.base}/providers")
    console.get_by_label("Reason to pause main").fill("incident")
    double_click_across_pages(console, button(console, "Pause main"))
    expect(button(console, "Resume main")).to_be_visible()

    night.command("resume", "main"), night.command("pause", "main", "--reason", "still broken")
    button(console, "Resume main").press("Enter")
    expect(console.get_by_role("alert")).to_contain_text("has been paused: still broken")
    assert len(night.json("audit", "--action", "provider")) == 3

    night.command("resume", "main"), night.open_breaker(BreakerKey("main", 0, ""), "451 Try later")
    night.renew_heartbeats()
    console.goto(f"{console.base}/providers")
    button(console, "Resume main").click()
    expect(console.get_by_role("row", name="main")).to_contain_text("healthy")


def test_a_replay_is_one_run_whose_page_follows_its_mail(night, console):
    night.failed(4)
    console.goto(f"{console.base}/preview?action=replay&state=failed")
    console.get_by_label("Reason").fill("fixed")
    button(console, "Replay 4 messages").dblclick()
    expect(console.get_by_role("heading", name="Run 1 sending")).to_be_visible()

    console.get_by_role("searchbox").fill("half typed")
    night.attempt("sent", most=2), night.attempt("refused", most=1)
    for tile in ("Sent 2", "Failed again 1", "Cancelled 0", "Waiting 1"):
        expect(console.get_by_role("link", name=tile)).to_be_visible()
    expect(console.get_by_role("searchbox")).to_have_value("half typed")

    console.go_back()
    expect(console.get_by_role("alert")).to_contain_text("confirmed this preview")
    assert night.count("runs") == 1


def test_a_changed_option_gives_a_preview_that_no_stray_click_confirms(night, console):
    night.failed(), night.held(3)
    console.goto(f"{console.base}/preview?action=replay&account=acme")
    console.get_by_label("Reason").fill("fixed")
    console.get_by_label("Allow duplicates").check()
    console.get_by_label("Through provider").select_option("backup")
    double_click_across_pages(console, button(console, "Replay 1 message"))
    button(console, "Replay 4 messages").press("Enter")
    expect(console.get_by_label("I accept that 3 messages may arrive twice")).to_be_focused()
    assert night.count("runs") == 0

    console.keyboard.press("Space"), button(console, "Replay 4 messages").press("Enter")
    expect(console.get_by_text("Queued 4 of 4")).to_be_visible()
    assert night.count("outbox WHERE via = 'backup'") == 4


def test_a_preview_that_has_its_reason_ignores_clicks_for_a_moment(night, console):
    night.failed()
    devtools = console.context.new_cdp_session(console)
    devtools.send("Animation.enable")
    devtools.send("Animation.setPlaybackRate", {"playbackRate": 0})  # An animation times that moment.
    console.goto(f"{console.base}/preview?action=replay&state=failed&reason=fixed")
    expect(button(console, "Replay 1 message")).to_have_css("pointer-events", "none")

    devtools.send("Animation.setPlaybackRate", {"playbackRate": 1})
    button(console, "Replay 1 message").click()
    expect(console.get_by_text("Queued 1 of 1")).to_be_visible()


def test_under_a_prefix_an_expired_sign_in_and_an_error_keep_the_form(night, admin_url, page):
    [message_id], page.key = night.retrying(), night.operator()
    with reverse_proxy(admin_url, "/ops/mail") as (base, strays), capture_logs() as logs:
        page.goto(f"{base}/messages/{message_id}"), sign_in(page)
        page.get_by_role("link", name="Cancel…").click()
        page.get_by_label("Reason").fill("a & b")
        night.sql("UPDATE console_sessions SET expires_at = now()")
        page.keyboard.press("Enter"), sign_in(page)
        expect(page.get_by_label("Reason")).to_have_value("a & b")

        night.sql("ALTER TABLE runs ADD CONSTRAINT broken CHECK (false)")
        page.get_by_label("Reason").press("Enter")
        page.get_by_role("link", name="Back to the form").click()
        assert "request.failed" in [entry["event"] for entry in logs]
        night.sql("ALTER TABLE runs DROP CONSTRAINT broken")
        page.get_by_label("Reason").press("Enter")
        expect(page.get_by_text("Cancelled 1 of 1")).to_be_visible()

        for path in (
            "/",
            "/messages",
            "/messages/a%2Fb",
            f"/messages/{message_id}",
            "/stats",
            "/suppressions",
            "/audit",
            "/no/page/",
        ):
            page.goto(base + path)
            targets = page.eval_on_selector_all("[href], [action], [src]", TARGETS)
            assert [target for target in targets if not urljoin(page.url, target).startswith(f"{base}/")] == [], path
        assert [cookie["path"] for cookie in page.context.cookies()] == ["/ops/mail"]
        assert page.request.get(f"{base}/v1/status", headers={"Authorization": f"Bearer {page.key}"}).ok
        button(page, "Sign out").click(), page.wait_for_url(f"{base}/sign-in")
        assert (strays, page.context.cookies()) == ([], [])
