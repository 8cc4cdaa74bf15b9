"""The console in a real browser. Its only script refreshes pages."""

import select
import socket

from playwright.sync_api import expect

from outboxd_cli.local.ports import HOST

MARKUP = "<img src=x onerror=alert(1)> \"'</a> {{7*7}}"


def test_a_failure_group_is_replayed_slowly_and_the_rest_is_cancelled(night, console):
    night.failed(12), night.held(2), night.heartbeat()
    console.reload()
    console.keyboard.press("Tab")
    expect(console.get_by_role("link", name="Skip to the content")).to_be_in_viewport()

    console.get_by_role("link", name="Failures", exact=True).press("Enter")
    console.get_by_role("link", name="Preview replay").first.press("Enter")
    expect(console.locator(".figure", has_text="Never sent")).to_contain_text("12")
    console.get_by_label("Messages a second").fill("0.01")
    console.get_by_label("Reason").fill("relay fixed")
    console.keyboard.press("Enter")
    expect(console.get_by_text("about 20m")).to_be_visible()
    assert night.count("runs") == 0
    console.get_by_label("Reason").press("Enter")
    expect(console.get_by_text("Queued 12 of 12 messages again")).to_be_visible()
    night.attempt("sent")

    console.get_by_role("link", name="Cancel the rest").click()
    console.get_by_label("Reason").fill("too slow")
    console.get_by_role("button", name="Cancel 11 messages").click()
    expect(console.get_by_text("Cancelled 11 of 11")).to_be_visible()

    console.goto(f"{console.base}/messages?state=held")
    console.get_by_role("link", name="Preview replay").click()
    expect(console.get_by_text("There is nothing to replay.")).to_be_visible()
    console.get_by_label("Allow duplicates").check()
    console.get_by_role("button", name="Update the preview").click()
    console.get_by_label("Reason").fill("not in the relay's log")
    console.get_by_label("I accept that 2 messages may arrive twice").check()
    console.get_by_role("button", name="Replay 2 messages").click()
    expect(console.get_by_text("Queued 2 of 2")).to_be_visible()
    assert night.states() == {"sent": 1, "cancelled": 11, "queued": 2}

    console.goto(f"{console.base}/providers")
    console.get_by_label("Reason to pause main").fill("incident")
    console.keyboard.press("Enter")
    expect(console.get_by_role("button", name="Resume main")).to_be_visible()
    assert night.claim() == []


def test_every_page_shows_text_as_text_within_the_screen_in_light_and_dark(night, console):
    complaints = []
    console.on("console", lambda message: complaints.append(message.text))
    console.on("request", lambda request: request.url.startswith(console.base) or complaints.append(request.url))
    [message_id] = night.failed(1, f"550 {MARKUP} \u202e{'x' * 120}", metadata={"note": MARKUP})
    night.heartbeat(MARKUP, name=MARKUP), night.act(ids=night.failed(), reason=MARKUP)
    paths = ["/", "/messages", f"/messages/{message_id}", "/failures", "/preview?action=replay&state=failed"]

    backgrounds = set()
    for scheme, width in (("light", 1280), ("dark", 360)):
        console.emulate_media(color_scheme=scheme)
        console.set_viewport_size({"width": width, "height": 800})
        for path in [*paths, "/runs", "/runs/1", "/providers", "/workers", "/audit"]:
            night.renew_heartbeats()
            response = console.goto(console.base + path)
            assert "default-src 'none'" in response.headers["content-security-policy"]
            assert MARKUP in (shown := console.inner_text("main")), path
            assert "\u202e" not in shown
            assert console.locator("body img, body script").count() == 0
            assert console.evaluate("document.documentElement.scrollWidth") <= width, path
        backgrounds.add(console.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (len(backgrounds), complaints) == (2, [])


def test_a_mail_is_found_by_key_and_its_preview_runs_and_fetches_nothing(night, console):
    with socket.create_server((HOST, 0)) as tracker:
        url = f"http://{HOST}:{tracker.getsockname()[1]}"
        html = f"""<meta http-equiv="refresh" content="0;url={url}"><link rel="stylesheet" href="{url}">
            <link rel="preconnect" href="{url}"><link rel="prefetch" href="{url}"><img src="{url}">
            <iframe src="{url}"></iframe><p style="color: rgb(1, 2, 3); background: url({url})">Your "order"</p>
            <script>document.querySelector("p").textContent = "ran"</script><a/HREF\n="{url}">Track</a>"""
        [message_id] = night.failed(html=html)

        console.get_by_role("searchbox").fill(night.view(message_id).idempotency_key)
        console.keyboard.press("Enter")
        console.get_by_label("Why you open it").fill("ticket 7")
        console.keyboard.press("Enter")

        mail = console.frame_locator("iframe.mail")
        expect(mail.locator("p")).to_have_text('Your "order"')
        expect(mail.locator("p")).to_have_css("color", "rgb(1, 2, 3)")
        mail.get_by_text("Track").click()
        console.get_by_role("link", name="Back to the timeline").click()
        expect(console.get_by_text("ticket 7")).to_be_visible()
        assert select.select([tracker], [], [], 0)[0] == []
