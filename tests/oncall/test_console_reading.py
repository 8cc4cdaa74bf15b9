"""What the console's pages say, in a real browser."""

from playwright.sync_api import expect

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def test_rows_tell_mails_apart_and_back_restores_the_filter_with_its_rows(night, console):
    message_id = night.bounced(to=["team@example.com", "ada@example.org"], metadata={"order": "1042"})
    night.failed(2, to=["team@example.com", "Ada@example.org"])
    console.get_by_role("searchbox").fill("ada@example.org")
    console.keyboard.press("Enter")
    expect(console.locator("td.lead")).to_have_text(["Ada@example.org +1"] * 2 + ["ada@example.org +1"])
    for words in ("bounced 1 of 2", "User unknown", "order=1042", night.view(message_id).idempotency_key):
        expect(console.get_by_role("row").last).to_contain_text(words)

    console.get_by_label("bounced").check()
    console.get_by_role("button", name="Search").click()
    expect(console.get_by_text("1 message", exact=True)).to_be_visible()
    console.go_back()
    expect(console.get_by_text("3 messages", exact=True)).to_be_visible()
    expect(console.get_by_label("bounced")).not_to_be_checked()

    console.set_viewport_size({"width": 360, "height": 800})
    assert console.locator("table").bounding_box()["y"] < console.locator("#filters").bounding_box()["y"]
    console.locator("td.lead a").last.click()
    expect(console.get_by_role("heading", name="Message bounced")).to_be_visible()
    console.get_by_role("link", name="Lift the suppression").click()
    expect(console.locator("td.lead")).to_have_text("ada@example.org")


def test_each_tile_opens_a_list_of_as_many(night, console):
    night.mail("sent", 2), night.sql("UPDATE attempts SET finished_at = now() - interval '1 hour'")
    night.mail("sent", 3), night.held(4), night.failed(5), night.retrying(6), night.accept(2)
    console.reload()
    for name, count in {"Due now": 2, "Sent last minute": 3, "Held": 4, "Failed": 5}.items():
        tile = console.get_by_role("link", name=f"{name} {count} ")
        listed = console.request.get(tile.evaluate("link => link.href")).text()
        assert f"<b>{count} messages</b>" in listed, name


def test_refreshing_survives_an_outage(night, console):
    console.clock.install()
    with console.expect_navigation():
        console.get_by_role("link", name="Keep refreshing").click()
    console.context.set_offline(True)
    console.clock.fast_forward(10_000)
    expect(console.get_by_role("status")).to_contain_text("out of date")
    console.context.set_offline(False), night.held(2)
    console.clock.fast_forward(10_000)
    expect(console.get_by_role("link", name="Held 2")).to_be_visible()
    expect(console.get_by_role("status")).to_be_hidden()


def test_content_is_shown_as_sent_with_link_targets_and_inline_images(night, console):
    subject, text = "10\u00a0000\u202f€\u3000👩\u200d💻", '\nWrite href="x" or <link>'
    html = '<p>Write href="x"</p><a href="https://example.com/?a=1&amp;b=2">Pay</a><img src="cid:logo">'
    logo = {"filename": "logo.png", "content": PIXEL, "content_id": "logo"}
    [message_id] = night.failed(subject=subject, text=text, html=html, attachments=[logo])
    console.goto(f"{console.base}/messages/{message_id}")
    console.get_by_label("Why you open it").fill("ticket 7")
    console.get_by_role("button", name="Open").dblclick()

    mail = console.frame_locator("iframe.mail")
    expect(mail.locator("p")).to_have_text('Write href="x"')
    expect(mail.locator("img")).to_have_js_property("naturalWidth", 1)
    expect(mail.get_by_text("Pay")).to_have_attribute("title", "https://example.com/?a=1&b=2")
    expect(console.get_by_role("listitem")).to_have_text("https://example.com/?a=1&b=2")
    assert (console.text_content("h1"), console.text_content("pre")) == (subject, text)
    assert night.count("audit WHERE action = 'content.view'") == 1
