"""The support form's limits and notices, on a phone too, and behind a proxy."""

import http.client
import json
import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from outboxd.mail.request_fields import MAX_SUBJECT
from outboxd_api.public.routes.messages import MAX_TOKEN_BODY
from tests.client.scripted import ACCEPTED, problem, reply
from tests.support.waiting import wait_until

pytestmark = pytest.mark.needs("chromium")


def posts_of(form):
    posts = []
    form.page.on("request", lambda request: request.method == "POST" and posts.append(request.post_data_buffer))
    return posts


def test_a_blank_message_is_not_sent(form, shop):
    posts = posts_of(form)
    form.open(shop.token())
    form.subject.fill("Only a subject")
    for blank in (" \n\t\u00a0\u3000", "", "\u200b\ufeff\u3164"):
        form.send(blank)
        expect(form.status).to_contain_text("The message is empty.")
        expect(form.text).to_be_focused()
    form.text.fill("?")
    expect(form.status).to_be_empty()
    assert (posts, form.unconfirmed_count()) == ([], 0)


def test_the_limits_are_the_servers_own_and_are_checked_before_saving(form, shop):
    posts = posts_of(form)
    form.open(shop.token())
    form.subject.fill("😀" * (MAX_SUBJECT + 1))
    form.send("Hello")
    expect(form.status).to_contain_text("The subject is 1 character too long.")

    form.subject.fill(subject := "😀" * MAX_SUBJECT)
    room = MAX_TOKEN_BODY - len(f'{{"text":"","subject":"{subject}"}}'.encode())
    longest = '"é' * 100 + "x " * ((room - 400) // 2) + "x" * (room % 2)
    form.send(longest + "語" * 1200)
    expect(form.status).to_contain_text("The message is 1,200 characters too long.")
    form.page.keyboard.press("Backspace")
    expect(form.status).to_contain_text("1,199 characters too long.")
    assert (posts, form.unconfirmed_count()) == ([], 0)

    form.send(longest)
    expect(form.status).to_contain_text("We have your message")
    assert [len(body) for body in posts] == [MAX_TOKEN_BODY]


def test_pasted_control_characters_do_not_stop_a_message(form, shop):
    posts = posts_of(form)
    form.open(shop.token())
    form.subject.evaluate(r"(field) => field.value = 'Order\u000b1042\u2028'")
    form.text.evaluate(r"(field) => field.value = 'a\0b\ud83d'")
    form.button("Send message").click()
    expect(form.status).to_contain_text("We have your message")
    assert json.loads(posts[0]) == {"subject": "Order 1042", "text": "ab\ufffd"}


def test_a_quota_is_explained_with_the_real_wait(form, server):
    form.page.clock.install()
    server.script = [problem(404, "RECEIPT_NOT_FOUND", "outcome_unconfirmed")]
    form.page.goto(f"{server.url}/static/support.html#token=t")
    wait_until(lambda: server.requests)

    server.script = [problem(429, "QUOTA_EXCEEDED", "rejected", {"Retry-After": "26000"})]
    form.send()
    expect(form.status).to_contain_text(re.compile(r"You can send this one in 7 hours and 14 minutes, at \d+:\d\d"))
    expect(form.text).to_be_editable()
    form.page.clock.fast_forward(26_000_000)
    expect(form.status).to_contain_text("You can send your message now.")

    server.script = [problem(429, "QUOTA_EXCEEDED", "rejected", {"Retry-After": "20"}), ACCEPTED]
    form.button("Send message").click()
    expect(form.status).to_contain_text("it will be sent in 20 seconds.")
    form.page.clock.fast_forward(21_000)
    expect(form.status).to_contain_text("We have your message")


def test_a_fault_of_the_account_is_not_blamed_on_the_customer(form, shop):
    shop.site.update_account(shop.name, notify=[])
    form.open(shop.token())
    form.send()
    expect(form.status).to_contain_text("the fault is ours")


def test_on_a_phone_the_retry_button_is_on_screen_with_its_notice(form, shop):
    form.page.set_viewport_size({"width": 320, "height": 400})
    form.send_and_lose_the_reply()
    expect(form.button("Stop waiting")).to_be_in_viewport(ratio=1)
    form.button("Stop waiting").click()
    retry = form.button("Retry confirmation")
    for part in (form.status, retry):
        expect(part).to_be_in_viewport(ratio=1)
    notice = form.status.bounding_box()
    assert 0 <= retry.bounding_box()["y"] - notice["y"] - notice["height"] < 20


def test_the_form_works_behind_a_proxy_that_strips_a_prefix_and_rewrites_the_host(form, shop, server, monkeypatch):
    def forward(handler):
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        headers = {name: value for name, value in handler.headers.items() if name != "Host"}
        if not handler.path.startswith("/help/mail/"):
            return reply(404, b"")(handler)
        with closing(http.client.HTTPConnection("127.0.0.1", shop.site.api.port)) as api:
            api.request(handler.command, handler.path.removeprefix("/help/mail"), body, headers)
            answer = api.getresponse()
            return reply(answer.status, answer.read(), {"Content-Type": answer.headers["Content-Type"]})(handler)

    for method in ("do_GET", "do_POST"):
        monkeypatch.setattr(server.RequestHandlerClass, method, forward)
    address = f"{server.url}/help/mail/static/support.html"
    form.page.goto(f"{address}#token=obt_withdrawn")
    expect(form.status).to_contain_text("This link does not work")
    form.page.goto("about:blank")
    form.page.goto(f"{address}#token={shop.token()}")
    form.send()
    expect(form.status).to_contain_text("We have your message")
    assert (form.page.url, len(shop.messages())) == (address, 1)
