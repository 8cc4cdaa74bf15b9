"""The support form and the browser module in Chromium, against the real server."""

import pytest
from playwright.sync_api import expect

from tests.client.callers import BrowserCaller
from tests.client.form import TEXT, Form
from tests.support.waiting import wait_until

pytestmark = pytest.mark.needs("chromium")


def test_a_reply_cut_after_the_commit_is_confirmed_after_a_reload(form, shop):
    stored = form.send_and_lose_the_reply()
    form.page.reload()
    expect(form.status).to_contain_text("Not confirmed yet")
    expect(form.text).to_have_value(TEXT)
    expect(form.text).not_to_be_editable()
    form.subject.press("Enter")

    form.open(shop.token(), "ada")
    form.button("Retry confirmation").click()
    (message_id,) = stored.values()
    expect(form.status).to_contain_text(f"Your reference is {message_id}")
    assert shop.messages() == stored
    assert form.page.evaluate("localStorage.length") == 0


def test_another_message_gets_a_new_key_and_the_first_stays_listed(form, shop):
    stored = form.send_and_lose_the_reply()
    form.button("Stop waiting").click()
    form.button("Submit another message").click()
    form.text.fill("Second")
    expect(form.page.get_by_role("listitem")).to_contain_text("<img src=x")

    form.open(shop.token(), "ada")
    expect(form.text).to_have_value("Second")
    form.button("Send message").click()
    expect(form.status).to_contain_text("We have your message")
    form.button("Open").click()
    form.button("Retry confirmation").click()
    expect(form.status).to_contain_text(*stored.values())
    assert len(shop.messages()) == 2


def test_a_withdrawn_link_does_not_call_a_committed_message_unsent(form, shop):
    form.send_and_lose_the_reply()
    form.open(shop.token(), "ada")
    shop.revoke_key()
    form.button("Retry confirmation").click()
    expect(form.status).to_contain_text("We may already have your message. This link has expired")

    form.button("Submit another message").click()
    form.button("Discard").click()
    assert form.page.evaluate("localStorage.length") == 0


def test_a_draft_that_another_tab_confirmed_is_not_sent_again(form, shop):
    stored = form.send_and_lose_the_reply()
    form.button("Stop waiting").click()
    other = Form(form.page.context.new_page(), shop)
    other.open(shop.token(), "ada")
    other.button("Retry confirmation").click()
    expect(other.status).to_contain_text("We have your message")

    wait_until(lambda: form.page.evaluate("localStorage.length") == 0)
    form.button("Retry confirmation").click()
    expect(form.status).to_contain_text("Handled in another tab")
    assert shop.messages() == stored


def test_a_refused_message_stays_editable_through_a_reload(form, shop):
    form.open(shop.token())
    shop.revoke_key()
    form.send()
    expect(form.status).to_contain_text("Not sent")
    form.page.reload()
    expect(form.text).to_have_value(TEXT)
    expect(form.text).to_be_editable()
    assert shop.messages() == {}


def test_users_of_one_browser_see_only_their_own_drafts(form, shop):
    form.send_and_lose_the_reply()
    grace, alan = shop.token("grace"), shop.token("alan")
    for token, before, typed in [(grace, "", "From Grace"), (alan, "", "From Alan"), (grace, "From Grace", "")]:
        form.open(token)
        expect(form.button("Send message")).to_be_visible()
        expect(form.text).to_have_value(before)
        expect(form.page.get_by_role("listitem")).to_have_count(0)
        form.text.fill(typed)
        assert token not in form.page.url + form.page.evaluate("JSON.stringify(localStorage)")


def test_the_keyboard_alone_sends_a_message_and_starts_the_next(form, shop):
    form.open(shop.token())
    expect(form.text).to_be_visible()
    keyboard = form.page.keyboard
    for words in ("A subject", "Some text", " "):
        keyboard.press("Tab")
        keyboard.type(words)
    expect(form.status).to_contain_text("We have your message")
    expect(form.status).to_be_focused()

    for key in ("Tab", "Tab", "Tab", "Enter"):
        keyboard.press(key)
    expect(form.subject).to_be_focused()
    expect(form.text).to_have_value("")
    assert len(shop.messages()) == 1


def test_a_double_click_on_a_phone_sends_once_and_nothing_overflows(form, shop):
    form.page.set_viewport_size({"width": 320, "height": 700})
    form.open(shop.token())
    form.text.fill("x" * 500)
    form.button("Send message").dblclick()
    expect(form.status).to_contain_text("We have your message")
    assert len(shop.messages()) == 1
    assert form.page.evaluate("document.documentElement.scrollWidth") <= 320


def test_nothing_is_sent_when_the_browser_cannot_save_the_draft(form, shop):
    form.open(shop.token())
    form.text.fill("Hello")
    form.page.evaluate("""() => {
        for (let size = 2 ** 23, n = 0; size >= 1; size /= 2) {
            try { localStorage.setItem(n++, "x".repeat(size)) } catch {}
        }
    }""")
    form.button("Send message").click()
    expect(form.status).to_contain_text("no room")
    assert shop.messages() == {}


def test_a_broken_link_says_what_to_do_before_anything_is_typed(form, shop):
    token = shop.token()
    for broken, headline in [("", "is incomplete"), (token[:20] + "…", "is incomplete"), (token[:20], "does not work")]:
        form.open(broken)
        expect(form.status).to_contain_text(f"This link {headline}")
        expect(form.status).to_contain_text("Open the form again from where you found it.")
    form.send()
    expect(form.status).to_contain_text("Copy your text first.")

    with form.page.expect_response("**/v1/receipts/*"):
        form.page.goto(f"{shop.url}/static/support.html#token={token}).")
    form.send()
    expect(form.status).to_contain_text("We have your message")


def test_the_module_works_from_an_origin_only_once_the_account_allows_it(page, shop, server):
    page.goto(f"{server.url}/static/")
    caller = BrowserCaller(shop.url, page)
    caller.credential = shop.token()
    key = caller.send(attempts=1).key
    assert (caller.pending(), shop.messages()) == ([key], {})

    shop.site.update_account(shop.name, cors_origins=[server.url])
    result = caller.retry(key, attempts=200, backoff_cap=0.2)
    assert (result.state, shop.messages()) == ("confirmed", {key: result.message_id})


def test_a_token_function_that_fails_or_hangs_costs_only_an_attempt(page, shop):
    page.goto(f"{shop.url}/static/support.html")
    script = """async (good) => {
        const { Outbox } = await import("./outboxd.js");
        const answers = [() => Promise.reject(new Error("Offline")), () => new Promise(() => {})];
        const token = () => answers.shift()?.() ?? good;
        const budget = { attemptTimeoutMs: 1500, backoffBaseMs: 1 };
        const result = await new Outbox({ token, user: "ada", budget }).send({ text: "Hello" });
        return { ...result, problem: undefined };
    }"""
    result = page.evaluate(script, shop.token())
    assert result["attempts"] >= 3
    assert shop.messages() == {result["key"]: result["receipt"]["id"]}
