"""The upgrade deals with what the last release left behind."""

import uuid

import psycopg
from psycopg.types.json import Jsonb

from outboxd_migrations.migrate import migrate

LINK, HELP = "https://shop.test/reset?t=abc", "https://help.relay.test/spam"


def test_quoted_links_go_and_sensitive_mail_gets_its_erasure(empty_database_url):
    migrate(empty_database_url, "0003")
    with psycopg.connect(empty_database_url, options="-c search_path=outboxd", autocommit=True) as database:
        for number, (link, erased) in enumerate([(LINK, True), (LINK, False), (HELP, False)]):
            row = {"id": uuid.UUID(int=number), "erased": erased, "reply": f"554 <{link}> is spam", "text": LINK}
            row["recipients"] = Jsonb([{"address": "a@example.org", "reply": f'554 "{link}"'}])
            for statement in (
                """INSERT INTO messages VALUES (%(id)s, %(id)s, 1, now(), NULL, now(),
                    CASE WHEN %(erased)s THEN now() END, 1, 1, 1, true, NULL, 'key', 'a@example.com', '{}')""",
                "INSERT INTO contents SELECT %(id)s, %(text)s WHERE NOT %(erased)s",
                "INSERT INTO outcomes VALUES (%(id)s, now(), 'held', NULL, NULL, NULL, '[]')",
                """INSERT INTO attempts
                    VALUES (%(id)s, %(id)s, now(), now(), 1, false, 'main', 'refused',
                        %(reply)s, NULL, %(recipients)s)""",
            ):
                database.execute(statement, row)

        migrate(empty_database_url)

        replies = database.execute("SELECT reply, recipients->0->>'reply' FROM attempts ORDER BY message_id").fetchall()
        assert replies == [("554 [content] is spam", '554 "[content]"')] * 2 + [
            (f"554 <{HELP}> is spam", f'554 "{HELP}"')
        ]
        assert {row[0].int for row in database.execute("SELECT message_id FROM erasures")} == {1, 2}
