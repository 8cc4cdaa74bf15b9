"""A request that holds raw MIME."""

from base64 import b64encode

from tests.support.site import SENDER

HEAD = f"From: Desk <{SENDER}>\r\nTo: Ada <ada@example.org>\r\nSubject: =?utf-8?q?Gr=C3=BC=C3=9Fe?=\r\n".encode()
BODY = "Grüße\r\n.\r\n..\r\n trailing \r\n".encode()


def raw(head=HEAD, body=BODY, **fields):
    return {"raw": b64encode(head + b"\r\n" + body).decode(), **fields}
