"""Bad and ordinary input over a real socket. The rules for each field are tested in tests/mail."""

import base64
import contextlib
import json
import socket

from tests.support.site import MESSAGE, new_key

FILE = {"filename": "a.txt", "content": "aGk="}


def raw_post(site, *headers):
    link = socket.create_connection(("127.0.0.1", site.api.port), timeout=20)
    lines = ["POST /v1/messages HTTP/1.1", "Host: test", f"Authorization: Bearer {site.key}", *headers]
    link.sendall("\r\n".join([*lines, f"Idempotency-Key: {new_key()}", "", ""]).encode())
    return link


def test_bad_characters_are_refused_in_every_field_by_name_and_never_echoed(site):
    places = {
        "text": lambda bad: {"text": bad},
        "html": lambda bad: {"html": bad},
        "metadata": lambda bad: {"metadata": {"a": bad}},
        "subject": lambda bad: {"subject": bad},
        "to": lambda bad: {"to": f"{bad} <a@example.org>"},
        "headers": lambda bad: {"headers": {"X-A": bad}},
        "attachments": lambda bad: {"attachments": [FILE | {"filename": bad}]},
    }
    for field, place in places.items():
        breaks = "" if field in ("text", "html", "metadata") else "\n\r\x0b\x0c\x85\u2028\u2029"
        for character in "\0\ud83c" + breaks:
            response = site.post(MESSAGE | place(f"mark{character}er"))
            assert response.status_code in (400, 422), (field, character)
            assert field in response.json()["detail"]
            assert "mark" not in response.text
    assert site.count("receipts") == 0


def test_bodies_that_are_not_one_plain_json_object_are_refused(site):
    bodies = {
        b"": 400,
        b'{"text": "a", "text": "b"}': 400,
        b'{"text": "a", "metadata": ' + b"[" * 100_000: 400,
        b'{"text": "\xff"}': 400,
        b'{"text": "a", "expires_in": NaN}': 400,
        b'{"text": "a", "expires_in": 1e400}': 422,
        b'{"text": "a", "colour": "red"}': 422,
        b'["text"]': 422,
        b"null": 422,
    }
    assert {body: site.post(body).status_code for body in bodies} == bodies
    assert site.count("receipts") == 0


def test_an_oversized_body_is_refused_before_it_is_sent(site):
    with raw_post(site, f"Content-Length: {41 * 1024 * 1024}") as link:
        assert link.recv(4096).startswith(b"HTTP/1.1 413")


def test_an_endless_body_is_refused_while_it_streams_and_the_link_is_closed(site):
    megabytes_sent = 0
    with raw_post(site, "Transfer-Encoding: chunked") as link, contextlib.suppress(ConnectionError):
        while megabytes_sent < 200:
            link.sendall(b"100000\r\n" + b" " * 0x100000 + b"\r\n")
            megabytes_sent += 1
    assert 40 <= megabytes_sent < 200
    assert site.post().status_code == 201
    assert site.api.events("request")[0]["status"] == 413


def test_a_client_that_sends_all_of_an_oversized_body_before_it_reads_still_gets_its_413(site):
    response = site.post({"text": "a" * 45 * 1024 * 1024})
    assert (response.status_code, response.json()["code"]) == (413, "TOO_LARGE")


def test_input_as_people_and_windows_tools_write_it_gives_the_same_mail(site):
    clean = {"to": "ada@example.org", "text": "Grüße", "attachments": [FILE | {"content": "YWFh" * 40}]}
    untidy = {
        "to": "  ada@EXAMPLE.ORG ",
        "text": "Grüße",
        "cc": None,
        "subject": None,
        "attachments": [FILE | {"content": base64.encodebytes(b"a" * 120).decode().replace("\n", "\r\n")}],
    }
    saved = b"\xef\xbb\xbf" + json.dumps(untidy, indent=4, ensure_ascii=False).replace("\n", "\r\n").encode()
    site.post(clean)
    site.post(saved, headers={"Content-Type": "application/json; charset=utf-8"})
    site.post(
        clean, headers={"Content-Type": "application/x-www-form-urlencoded", "Authorization": f"bearer  {site.key}"}
    )

    contents = site.sql("SELECT count(*) FROM contents GROUP BY document::jsonb - 'date'")
    assert contents == [{"count": 3}]


def test_unknown_routes_and_methods_are_problems_with_a_request_id(site):
    for method, path, status in [
        ("GET", "/v2/messages", 404),
        ("PUT", "/v1/messages", 405),
        ("GET", "/v1/messages/7", 404),
    ]:
        response = site.request(method, path)
        assert (response.status_code, response.json()["request_id"]) == (status, response.headers["Request-Id"])
