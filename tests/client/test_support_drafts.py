"""The support form's drafts: across tabs, in its lists, and from the release."""

import pytest
from playwright.sync_api import expect

from tests.client.form import Form
from tests.support.waiting import wait_until

pytestmark = pytest.mark.needs("chromium")


@pytest.mark.parametrize("has_locks", [True, False], ids=["secure", "plain-http"])
def test_each_tab_keeps_its_own_text(form, shop, has_locks):
    if not has_locks:
        form.page.context.add_init_script("delete Navigator.prototype.locks")
    form.open(token := shop.token(), "ada")
    form.text.fill("First tab")
    other = form.new_tab(token)
    expect(other.text).to_be_visible()
    expect(other.text).to_have_value("")
    other.text.fill("Second tab")
    other.page.reload()
    expect(other.text).to_have_value("Second tab")

    other.button("Send message").click()
    other.button("Submit another message").click()
    expect(other.text).to_have_value("")
    form.page.reload()
    expect(form.text).to_have_value("First tab")


def test_a_duplicated_tab_takes_a_copy(form, shop):
    form.open(shop.token(), "ada")
    form.text.fill("Original")
    with form.page.expect_popup() as opened:
        form.page.evaluate("void window.open(location.href)")  # It inherits sessionStorage, as a duplicate does.
    copy = Form(opened.value, shop)
    expect(copy.text).to_have_value("Original")
    copy.text.fill("Changed")
    form.page.wait_for_function("() => localStorage.length === 2")
    for tab, text in [(form, "Original"), (copy, "Changed")]:
        tab.page.reload()
        expect(tab.text).to_have_value(text)


def test_the_text_of_every_closed_tab_comes_back(form, shop):
    token = shop.token()
    tabs = {text: form.new_tab(token) for text in ("Older", "Newer")}
    for text, tab in tabs.items():
        tab.text.fill(text)
    for tab in tabs.values():
        tab.page.close()
    form.page.goto(f"{shop.url}/static/support.html")
    wait_until(lambda: form.page.evaluate("navigator.locks.query().then(({ held }) => held.length === 0)"))

    form.open(token, "ada")
    expect(form.text).to_have_value("Newer")
    form.button("Open").click()
    expect(form.text).to_have_value("Older")
    expect(form.page.get_by_role("listitem")).to_contain_text("Newer")


def test_the_drafts_of_the_release_open(form, shop):
    form.open(shop.token(), "ada")
    form.store("outboxd:typing:ada", {"text": "Half typed", "subject": "Hello"})
    key = form.store_released_draft(1, {"text": "Unconfirmed"})
    form.page.reload()
    expect(form.subject).to_have_value("Hello")
    expect(form.text).to_have_value("Half typed")

    form.button("Open").click()
    form.button("Retry confirmation").click()
    expect(form.status).to_contain_text("We have your message")
    assert list(shop.messages()) == [key]
    form.button("Submit another message").click()
    expect(form.text).to_have_value("Half typed")


def test_a_reload_shows_this_tabs_unconfirmed_message_and_not_the_newest(form, shop):
    form.open(shop.token(), "ada")
    for number, text in enumerate(["Mine", "Another tab's"]):
        form.store_released_draft(number, {"text": text})
        form.page.reload()
        expect(form.text).to_have_value("Mine")


def test_two_clicks_in_one_place_discard_one_message(form, shop):
    form.open(shop.token(), "ada")
    form.text.fill("Still typing")
    for number in range(6):
        form.store_released_draft(number, {"text": f"Message {number}"})
    form.page.reload()

    form.button("Discard").first.dblclick()
    assert form.unconfirmed_count() == 5

    # Some phones report a double tap as two single clicks.
    form.button("Discard").first.scroll_into_view_if_needed()
    box = form.button("Discard").first.bounding_box()
    for _ in range(2):
        form.page.mouse.click(box["x"] + 5, box["y"] + 5)
    assert form.unconfirmed_count() == 4
    expect(form.page.get_by_role("listitem")).to_have_count(4)


def test_a_draft_that_version_0_1_stored_is_listed_and_sent(page, shop):
    page.goto(f"{shop.url}/static/support.html")
    script = """async ([token, key]) => {
        const draft = { key, body: '{"text":"Hello"}', createdAt: Date.now(), doubts: 1 };
        localStorage.setItem(`outboxd:draft:shop%2Fada:${key}`, JSON.stringify(draft));
        const { Outbox } = await import("/static/outboxd.js");
        const outbox = new Outbox({ token, user: "shop/ada" });
        return [outbox.pending()[0].message, (await outbox.retry(key)).receipt.id, outbox.pending()];
    }"""
    key = "0123456789abcdef" * 2
    assert page.evaluate(script, [shop.token(), key]) == [{"text": "Hello"}, shop.messages()[key], []]
