"""The Django app, in this process. test_examples.py follows its mail through to a relay."""

import base64
import email
import email.policy
import json
from concurrent.futures import ThreadPoolExecutor

import django
import psycopg
import pytest
from django.conf import settings
from django.core import mail
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import DatabaseError, connections, transaction
from django.test import RequestFactory, override_settings
from django.utils.functional import empty
from django.utils.translation import gettext_lazy
from psycopg.conninfo import conninfo_to_dict

from outboxd.store.sources import ddl
from outboxd_client.django import mail_options, webhook_received
from outboxd_client.testing import sign_webhook
from tests.support.services import new_database

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()

DEFINITION = """
SELECT c.reloptions, c.relpersistence,
    array(SELECT indexdef FROM pg_indexes WHERE tablename = c.relname ORDER BY 1),
    array(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid ORDER BY 1),
    array(
        SELECT concat_ws(' ', column_name, data_type, is_nullable, column_default) FROM information_schema.columns
        WHERE table_name = c.relname ORDER BY ordinal_position
    )
FROM pg_class c WHERE c.oid = 'outboxd_outbox'::regclass
"""


@pytest.fixture(scope="module")
def project(postgres_url):
    """Django keeps its connections for the life of the process, so they are replaced here with its settings."""
    with new_database(postgres_url) as url, pytest.MonkeyPatch.context() as patch:
        options = conninfo_to_dict(url)
        postgres = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
        outer_settings, settings._wrapped = settings._wrapped, empty
        settings.configure(
            DATABASES={"default": postgres, "sqlite": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
            INSTALLED_APPS=["outboxd_client.django"],
            EMAIL_BACKEND="outboxd_client.django.EmailBackend",
            DEFAULT_FROM_EMAIL="Shop <desk@example.com>",
            OUTBOXD_WEBHOOK_SECRET=SECRET,
            LOGGING_CONFIG=None,
        )
        patch.setitem(vars(connections), "settings", connections.configure_settings(settings.DATABASES))
        django.setup()
        call_command("migrate", verbosity=0)
        yield url
        for connection in connections.all():
            connection.close()
            del connections[connection.alias]
        settings._wrapped = outer_settings


@pytest.fixture(autouse=True)
def observer(project):
    with psycopg.connect(project, autocommit=True) as connection:
        connection.execute("TRUNCATE outboxd_outbox")
        yield connection


def rows(observer):
    found = observer.execute("SELECT key, message FROM outboxd_outbox ORDER BY created_at")
    return [{"key": key, **json.loads(message)} for key, message in found]


def send(to="ada@example.org", **options):
    return mail.send_mail("Hello", "Hi.", None, [to], **options)


def test_the_migration_makes_the_table_that_outboxd_prints(observer):
    migrated = observer.execute(DEFINITION).fetchone()
    call_command("migrate", "outboxd", "zero", verbosity=0)
    observer.execute(ddl.create_table("outboxd_outbox").replace("IF NOT EXISTS", ""))
    assert observer.execute(DEFINITION).fetchone() == migrated
    call_command("migrate", verbosity=0)  # The table may already be there.


def test_sqlite_can_be_migrated_but_cannot_take_mail():
    call_command("migrate", database="sqlite", verbosity=0)
    with override_settings(OUTBOXD_DATABASE="sqlite"), pytest.raises(ImproperlyConfigured, match="PostgreSQL"):
        send()


def test_mail_follows_its_transaction_and_savepoints(observer):
    with transaction.atomic():
        assert send("kept@example.org") == 1
        with transaction.atomic():
            send("undone@example.org")
            transaction.set_rollback(True)
        assert rows(observer) == []
    assert [row["to"] for row in rows(observer)] == [["kept@example.org"]]


def test_the_row_holds_djangos_mime_and_the_whole_envelope(observer):
    message = mail.EmailMultiAlternatives(
        gettext_lazy("Grüße"),
        "Text.",
        "Bounces <bounces@example.com>",
        to=['"Lovelace, Ada" <ada@example.org>', gettext_lazy("J. Müller <jo@example.org>")],
        cc=["ada@example.org", ""],
        bcc=["hidden@example.org"],
        headers={"From": "desk@example.com"},
        alternatives=[("<p>Text.</p>", "text/html")],
        attachments=[("a.bin", bytes(range(256)), "application/octet-stream")],
    )
    assert mail.get_connection().send_messages([message, mail.EmailMessage("For nobody")]) == 1

    (row,) = rows(observer)
    assert row["to"] == ["ada@example.org", "jo@example.org", "hidden@example.org"]
    raw = base64.b64decode(row["raw"])
    mime = email.message_from_bytes(raw, policy=email.policy.default)
    assert (row["return_path"], mime["From"], mime["Subject"]) == ("bounces@example.com", "desk@example.com", "Grüße")
    assert [part.get_content() for part in mime.walk() if not part.is_multipart()][-1] == bytes(range(256))
    assert (mime.get_body().get_content_type(), b"hidden" in raw) == ("text/html", False)


def test_a_long_list_of_recipients_is_split_under_lasting_keys(observer):
    everyone = [f"user{n}@example.org" for n in range(101)]
    with mail_options(key="news:1"):
        assert [mail.EmailMessage("News", bcc=everyone).send() for _ in range(2)] == [1, 1]
    found = rows(observer)
    assert [row["to"] for row in found[:3]] == [everyone[:50], everyone[50:100], everyone[100:]]
    assert len({row["key"] for row in found}) == 3


def test_options_nest_end_with_their_block_and_yield_to_the_messages_own(observer):
    own = mail.EmailMessage("Hello", to=["ada@example.org"])
    own.outboxd = {"key": "order:1042", "priority": "low"}
    with mail_options(priority="high", sensitive=True):
        with mail_options(expires_in=60, stream="codes"):
            own.send()
        send()
        with ThreadPoolExecutor() as thread:
            thread.submit(lambda: (send(), connections.close_all())).result()
    send()
    found = rows(observer)
    options = [(row.get("priority"), row.get("sensitive"), row.get("expires_in")) for row in found]
    assert options == [("low", True, 60), ("high", True, None), (None, None, None), (None, None, None)]
    assert [row.get("stream") for row in found] == ["codes", None, None, None]
    assert (found[0]["key"], own.outboxd["key"]) == ("order:1042", "order:1042")


def test_a_misspelt_option_is_refused(observer):
    message = mail.EmailMessage("Hello", to=["ada@example.org"])
    message.outboxd = {"sensitve": True}
    for mistake in (message.send, lambda: mail_options(sensitve=True)):
        with pytest.raises(TypeError, match="'sensitve' is not an outboxd option"):
            mistake()


@pytest.mark.parametrize("bad", ["ada", "ada@", "a@example.org, b@example.org", "a@example.org\nb", "<", "a b@c d"])
def test_a_bad_address_raises_and_leaves_the_transaction_usable(observer, bad):
    with transaction.atomic():
        with pytest.raises(ValueError, match="Invalid address"):
            mail.EmailMessage("Hello", bcc=[bad]).send()
        send()
    assert len(rows(observer)) == 1


def test_a_silenced_database_error_leaves_the_transaction_usable(observer):
    with transaction.atomic(), connections["default"].cursor() as cursor:
        cursor.execute("SET LOCAL search_path = nowhere")
        assert send(fail_silently=True) == 0
        cursor.execute("SELECT 1")
        with pytest.raises(DatabaseError, match="outboxd_outbox"):
            send()


def test_only_a_signed_webhook_sends_the_signal():
    from outboxd_client.django.views import webhook  # It needs the settings.

    def post(body, signed_body):
        headers = sign_webhook(SECRET, signed_body, event_id="event-1")
        return webhook(RequestFactory().post("/", body, "application/json", headers=headers)).status_code

    def receive(sender, event, event_id, **_):
        heard.append((event_id, event["type"]))

    heard, body = [], '{"type": "email.sent"}'
    webhook_received.connect(receive)
    assert (post(body, body), post(body, "{}"), webhook(RequestFactory().get("/")).status_code) == (204, 400, 405)
    assert heard == [("event-1", "email.sent")]
    with pytest.raises(KeyError):  # A receiver's error must become a 500, so that outboxd tries again.
        post("{}", "{}")
    with override_settings(OUTBOXD_WEBHOOK_SECRET=""), pytest.raises(ImproperlyConfigured, match="webhooks add"):
        post(body, body)
    webhook_received.disconnect(receive)
