"""An account of one test's own on a shared installation, reached through a proxy that can fail."""

import uuid

from outboxd.services import keys
from outboxd.store.identity import accounts
from tests.support.site import NOTIFY


class Shop:
    def __init__(self, site, proxy):
        self.site, self.proxy = site, proxy
        self.name = f"shop-{uuid.uuid4().hex[:8]}"
        self.key_id, self.key = site.add_account(self.name, notify=[NOTIFY])
        self.url = proxy.route(site.api.url)
        self._id = site.database.run(accounts.get_by_name, self.name).id

    def token(self, user="ada"):
        return self.site.token(user, self.key)

    def messages(self):
        """The ID of each stored message by its key, which must have no other."""
        rows = self.site.sql("SELECT key, id::text FROM messages WHERE account_id = %s", self._id)
        by_key = {row["key"]: row["id"] for row in rows}
        assert len(by_key) == len(rows)
        return by_key

    def revoke_key(self):
        self.site.database.run(keys.revoke, "test", self.key_id)

    def expire_receipt(self, key):
        self.site.sql("UPDATE receipts SET expires_at = now() WHERE key = %s", key)

    def lose_replies(self, credential):
        """Requests with this credential arrive, and their replies do not. Chromium repeats some by itself."""
        for _ in range(50):
            self.proxy.drop_reply(credential.encode())

    def lose_requests(self, credential):
        for _ in range(50):
            self.proxy.drop_request(credential.encode())
