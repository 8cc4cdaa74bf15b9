"""What the first release stored, and the way that its API writes, on the schema with streams."""

import psycopg

from outboxd_migrations.migrate import migrate

RELEASED_TYPES = ["sent", "failed", "held", "expired", "delivered", "bounced", "complained"]
RELEASED_INSERT = """
    INSERT INTO suppressions (account_id, address, cause, message_id) VALUES (1, %s, 'asked', NULL)
    ON CONFLICT DO NOTHING
"""


def test_their_entries_stop_all_mail_and_an_endpoint_for_every_type_hears_of_unsubscribes(empty_database_url):
    migrate(empty_database_url, "0003")
    with psycopg.connect(empty_database_url, options="-c search_path=outboxd", autocommit=True) as database:
        database.execute("INSERT INTO accounts (name, sender) VALUES ('acme', 'desk@example.com')")
        database.execute(RELEASED_INSERT, ["ada@example.org"])
        for types in (RELEASED_TYPES, ["sent"]):
            endpoint = "INSERT INTO webhook_endpoints (account_id, url, secret, types) VALUES (1, 'u', 's', %s)"
            database.execute(endpoint, [types])

        migrate(empty_database_url)

        added = [database.execute(RELEASED_INSERT, [f"{name}@example.org"]).rowcount for name in ("ada", "bob", "bob")]
        assert (added, database.execute("SELECT stream FROM suppressions").fetchall()) == ([0, 1, 0], [("",), ("",)])
        stored = database.execute("SELECT types FROM webhook_endpoints ORDER BY id").fetchall()
        assert stored == [([*RELEASED_TYPES, "unsubscribed"],), (["sent"],)]
