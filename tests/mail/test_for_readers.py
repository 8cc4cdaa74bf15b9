"""What mail programs need in order to date, thread and show a mail."""

import email
from email.header import decode_header, make_header

import pytest

from tests.mail.reading import DATE, NOTIFICATION_ID, content, file, mail, parse


def calendar(method):
    return f"BEGIN:VCALENDAR\r\nVERSION:2.0\r\n{method}BEGIN:VEVENT\r\nSUMMARY:Café\r\nEND:VEVENT\r\n".encode()


def parts(*files):
    return list(parse(mail({"text": "Hi", "html": "<p>Hi", "attachments": list(files)})).walk())


def test_scheduled_mail_is_dated_when_it_is_due_but_never_before_it_was_accepted():
    assert (
        parse(mail({"text": "Hi", "send_at": "2030-01-31T10:00:00+01:00"}))["Date"] == "Thu, 31 Jan 2030 09:00:00 +0000"
    )
    assert content({"text": "Hi", "send_at": "2001-01-31T09:00:00Z"}).date == DATE


def test_a_callers_message_id_replaces_ours_and_content_language_is_kept():
    message = parse(mail({"text": "Hi", "headers": {"message-id": "<1@shop.test>", "Content-Language": "de-CH"}}))
    assert message.get_all("Message-ID") == ["<1@shop.test>"]
    assert (message["X-Notification-Id"], message["Content-Language"]) == (NOTIFICATION_ID, "de-CH")


@pytest.mark.parametrize(
    ("line", "content_type", "method"),
    [
        ("METHOD:REQUEST\r\n", None, "REQUEST"),
        ("method:reply\n", "application/octet-stream", "REPLY"),
        ("METHOD:CANCEL\r\n", "text/calendar; method=REQUEST", "CANCEL"),
        ("", "text/calendar; method=REQUEST", "REQUEST"),
    ],
)
def test_an_invitation_is_a_version_of_the_body_and_a_file(line, content_type, method):
    _, alternative, _, _, shown, attached = parts(file("invite.ics", calendar(line), content_type=content_type))
    assert list(alternative.iter_parts())[-1] is shown
    assert shown["Content-Type"].params == {"method": method, "charset": "utf-8"}
    assert (shown.get_content_type(), attached.get_content_type()) == ("text/calendar", "application/ics")
    assert shown.get_payload(decode=True) == attached.get_payload(decode=True) == calendar(line)
    assert attached.get_filename() == "invite.ics"


@pytest.mark.parametrize(
    ("line", "count", "method"), [("", 1, None), ("METHOD:PUBLISH\n", 1, "PUBLISH"), ("METHOD:REQUEST\n", 2, "REQUEST")]
)
def test_other_calendar_files_are_only_attached(line, count, method):
    found = [
        one for one in parts(*[file("a.ics", calendar(line))] * count) if one.get_content_type() == "text/calendar"
    ]
    assert [(one.get_filename(), one.get_param("method")) for one in found] == [("a.ics", method)] * count


@pytest.mark.parametrize(
    ("data", "content_type", "charset"),
    [
        ("é".encode("utf-8-sig"), None, "utf-8"),
        (("a" + "語" * 200_000).encode(), None, "utf-8"),
        ("é".encode(), "text/csv; charset=us-ascii", "utf-8"),
        ("é".encode("utf-16"), None, "utf-16"),
        ("é".encode("utf-32"), None, "utf-32"),
        ("é".encode("cp1252"), "text/csv; charset=windows-1252", "windows-1252"),
        ("é".encode("cp1252"), "text/csv; charset=UTF-8", None),
        (b"a" * 600_000 + "é".encode("cp1252"), None, None),
        ("ab".encode("utf-16-le"), None, None),
        ("語".encode("shift_jis"), "text/plain", None),
        ("語".encode("iso-2022-jp"), None, None),
    ],
    ids=range(11),
)
def test_a_text_file_gets_no_charset_that_its_bytes_disprove(data, content_type, charset):
    part = parts(file("a.csv", data, content_type=content_type))[-1]
    assert (part.get_content_charset(), part.get_payload(decode=True)) == (charset, data)


@pytest.mark.parametrize("name", ["a b.pdf", "résumé.pdf", '四月 "v2" ' * 20 + ".pdf"])
def test_a_reader_that_knows_only_the_name_parameter_gets_the_files_name(name):
    part = email.message_from_bytes(mail({"text": "Hi", "attachments": [file(name, b"a")]})).get_payload(1)
    assert str(make_header(decode_header(part.get_param("name")))) == name
