"""The support form, as a customer uses it."""

import json
import time

from tests.support.waiting import wait_until

TEXT = "<img src=x onerror=alert(1)> Grüße\n  second line "


class Form:
    def __init__(self, page, shop):
        self.page, self.shop = page, shop
        self.subject, self.text = page.get_by_label("Subject"), page.get_by_label("Message")
        self.status = page.get_by_role("status")

    def open(self, token, user=None):
        self.page.goto("about:blank")
        self.page.goto(f"{self.shop.url}/static/support.html#token={token}" + (f"&user={user}" if user else ""))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, text=TEXT):
        self.text.fill(text)
        self.button("Send message").click()

    def send_and_lose_the_reply(self):
        """Returns the stored messages."""
        token = self.shop.token()
        self.shop.lose_replies(token)
        self.open(token, "ada")
        self.send()
        return wait_until(self.shop.messages)

    def new_tab(self, token, user="ada"):
        tab = Form(self.page.context.new_page(), self.shop)
        tab.open(token, user)
        return tab

    def store_released_draft(self, number, message):
        """Saves an unconfirmed message of Ada's as version 0.1.0 did, and returns its key."""
        key = f"{number:032x}"
        draft = {"key": key, "body": json.dumps(message), "createdAt": time.time() * 1000 + number, "doubts": 1}
        self.store(f"outboxd:draft:ada:{key}", draft)
        return key

    def store(self, entry, value):
        self.page.evaluate("([entry, value]) => localStorage.setItem(entry, value)", [entry, json.dumps(value)])

    def unconfirmed_count(self):
        return self.page.evaluate("Object.keys(localStorage).filter((name) => name.includes(':draft:')).length")
