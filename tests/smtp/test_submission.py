"""Real clients, through one `outboxd smtp` and a worker to a relay."""

import json
import os
import smtplib
import subprocess
import sys
from base64 import b64encode
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.serialization import pkcs7

from outboxd.auth.secrets import hash_secret
from outboxd.mail.raw import MAX_RAW
from outboxd.oncall.search import one_message, open_content
from outboxd_api.admin.console import mail_view
from outboxd_cli.local.ports import HOST
from tests.smtp.site import mail, new_address, submit
from tests.support.npm import npm_folder
from tests.support.postfix import ForwardingPostfix
from tests.support.quotas import extend_quota_windows
from tests.support.relay import authority, ca_file
from tests.support.site import SENDER
from tests.support.waiting import wait_until

TEXT = "Grüße\n.\n..dots\nFrom here  \n"
DATED = ("Date: Mon, 4 Jan 2027 09:00:00 +0000", "Message-ID: <reused@shop.test>")


def body_of(data):
    return data.partition(b"\r\n\r\n")[2]


def library_mail(text=TEXT, **headers):
    """Each call makes a new Message-ID and new boundaries, as a library's retry does."""
    message = EmailMessage(SMTP)
    for name, value in {"From": SENDER, "Subject": "Grüße", "Date": formatdate(), **headers}.items():
        message[name] = value
    message["Message-ID"] = make_msgid(domain="shop.test")
    message.set_content(text, cte="8bit")
    message.add_alternative("<p>Grüße</p><img src='cid:logo'>", subtype="html")
    message.get_body(["html"]).add_related(b"PNG", "image", "png", cid="<logo>", filename="logo.png")
    message.add_attachment(bytes(range(256)), "application", "pdf", filename="Rechnung ä.pdf")
    return message


def signed():
    identity = authority()[0].issue_cert(SENDER)
    key = serialization.load_pem_private_key(identity.private_key_pem.bytes(), None)
    signer = x509.load_pem_x509_certificate(identity.cert_chain_pems[0].bytes())
    builder = pkcs7.PKCS7SignatureBuilder().set_data(b"Signed \r\n.text\r\n").add_signer(signer, key, hashes.SHA256())
    return f"From: {SENDER}\r\n".encode() + builder.sign(
        serialization.Encoding.SMIME, [pkcs7.PKCS7Options.DetachedSignature]
    )


def calendar():
    event = b"BEGIN:VCALENDAR\r\nMETHOD:REQUEST\r\nSUMMARY:A folded\r\n  line\r\nEND:VCALENDAR\r\n"
    return mail("Content-Type: text/calendar; method=REQUEST", body=event)


def nested():
    outer = library_mail()
    outer.add_attachment(library_mail(Bcc="kept@example.org"))
    return outer.as_bytes()


def eight_bit():
    return mail("Content-Type: text/plain; charset=latin-1", body=bytes(range(128, 256)) + b"\r\n.\r\n\r\n\r\n")


def large():
    return mail(body=b".a line that starts with a dot\r\n" * 50_000 + b"x" * 5_000 + b"\r\n")


@pytest.mark.parametrize("make", [signed, calendar, nested, eight_bit, large])
def test_a_body_arrives_unchanged(smtp, make):
    data, to = make(), new_address()
    with smtp.log_in() as client:
        client.sendmail("bounces@example.com", to, data)
    copy = smtp.copy_for(to)
    assert (copy.sender, body_of(copy.raw)) == ("bounces@example.com", body_of(data))


def test_smtplib_sends_to_any_script_and_operators_read_the_mail_like_any_other(smtp):
    to, blind = f"zoë.{new_address()}", new_address()
    message = library_mail(To=f"Zoë <{to}>", Bcc=blind, **{"X-Outboxd-Metadata-Order": "1042"})
    with smtp.log_in() as client:
        client.send_message(message)

    assert smtp.copy_for(to).recipients == [to, blind]
    shown = smtp.site.database.run(open_content, "ada", message["Message-ID"], "a test")
    assert (shown.subject, shown.text) == ("Grüße", TEXT)
    assert '<p>Grüße</p><img src="data:image/png;base64,UE5H">' in mail_view.prepare(shown).html
    assert [(one.name, one.address) for one in shown.to + shown.bcc] == [("Zoë", to), ("", blind)]
    assert [file.filename for file in shown.attachments] == ["logo.png", "Rechnung ä.pdf"]
    assert smtp.site.count("messages WHERE metadata->>'order' = '1042'") == 1


def test_djangos_backend(smtp):
    to = new_address()
    settings = {"HOST": HOST, "PORT": smtp.port, "USE_TLS": True, "HOST_USER": "shop", "HOST_PASSWORD": smtp.site.key}
    script = f"""
from django.conf import settings
settings.configure(**{ {f"EMAIL_{name}": value for name, value in settings.items()} })
from django.core.mail import send_mail
send_mail("Grüße", {TEXT!r}, "Shop <{SENDER}>", ["{to}"], html_message="<p>Hi</p>")
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"SSL_CERT_FILE": ca_file()}, check=True)
    assert smtp.copy_for(to).message.get_body(["plain"]).get_content().splitlines() == TEXT.splitlines()


@pytest.mark.needs("node", "npm")
def test_nodemailer(smtp):
    to = new_address()
    transport = {"host": HOST, "port": smtp.port, "requireTLS": True, "auth": {"user": "x", "pass": smtp.site.key}}
    message = {"from": SENDER, "to": to, "text": TEXT, "headers": {"Idempotency-Key": f"order:{to}"}}
    script = f"""
        import nodemailer from "nodemailer";
        const transport = nodemailer.createTransport({json.dumps(transport)});
        for (const _ of [1, 2]) console.log((await transport.sendMail({json.dumps(message)})).response);
    """
    environment = os.environ | {"NODE_EXTRA_CA_CERTS": ca_file()}
    command = ["node", "--input-type=module", "--eval", script]
    first, second = subprocess.check_output(
        command, cwd=npm_folder("nodemailer"), env=environment, text=True
    ).splitlines()
    assert second == first.replace("queued", "already queued")
    assert smtp.copy_for(to).message.get_content().splitlines() == TEXT.splitlines()


@pytest.mark.needs("swaks")
def test_swaks(smtp):
    to = new_address()
    options = f"--server {HOST}:{smtp.port} --tls --pipeline --auth LOGIN -au x -ap {smtp.site.key} --helo client.test"
    subprocess.run(["swaks", *options.split(), "--from", SENDER, "--to", to], check=True, capture_output=True)
    assert b"This is a test mailing" in smtp.copy_for(to).raw


@pytest.mark.needs("postfix", "root")
def test_postfix_relays_through_it_over_starttls(smtp):
    to, data = new_address(), nested()
    with (
        ForwardingPostfix(
            smtp.port,
            smtp_tls_security_level="encrypt",
            smtp_sasl_auth_enable="yes",
            smtp_sasl_password_maps=f"static:postfix:{smtp.site.key}",
            smtp_sasl_security_options="noanonymous",
        ) as postfix,
        smtplib.SMTP(HOST, postfix.port, "client.test") as client,
    ):
        client.sendmail(SENDER, to, data, ["BODY=8BITMIME"])
        assert body_of(smtp.copy_for(to).raw) == body_of(data)


def test_a_retry_after_a_lost_250_makes_one_mail(smtp):
    to = new_address()
    client = smtp.log_in()
    client.mail(SENDER), client.rcpt(to), client.docmd("DATA")
    client.send(mail(*DATED) + b".\r\n")
    wait_until(lambda: smtp.messages_for(to))
    client.close()  # Its reply was never read.

    with smtp.log_in() as client:
        assert "already queued" in submit(client, mail(*DATED), to)
    smtp.copy_for(to)
    assert smtp.messages_for(to) == 1


def test_only_a_key_or_an_exact_repeat_is_taken_for_a_retry(smtp):
    to, keyed = new_address(), {"Idempotency-Key": "welcome/zoë"}
    with smtp.log_in() as client:
        first, again = (submit(client, library_mail(**keyed).as_bytes(), to) for _ in range(2))
        assert again == first.replace("queued", "already queued")
        assert submit(client, library_mail("Other", **keyed).as_bytes(), to).startswith("554 5.5.0 This idempotency")
        assert submit(client, library_mail(**keyed).as_bytes(), new_address()).startswith("554")
        for data in (mail(*DATED), mail(*DATED, body=b"Other\r\n"), mail(DATED[1]), mail(DATED[1])):
            assert submit(client, data, to).startswith("250 2.0.0 Ok: queued")
    assert smtp.messages_for(to) == 5
    assert smtp.site.database.run(one_message, "welcome/zoë") == first.split()[-1]


@pytest.mark.parametrize("false_end", [b"\n.\n", b"\r\n.\n", b"\n.\r\n", b"\r.\r", b"\r\n.\r"])
def test_only_crlf_dot_crlf_ends_a_mail(smtp, false_end):
    to, hidden = new_address(), new_address()
    second = f"MAIL FROM:<{SENDER}>\r\nRCPT TO:<{hidden}>\r\nDATA\r\n".encode()
    with smtp.log_in() as client:
        client.mail(SENDER), client.rcpt(to), client.docmd("DATA")
        client.send(mail(body=b"One" + false_end + second + b"Two\r\n.\r\n"))
        assert client.getreply()[0] == 250
    assert smtp.copy_for(to).raw.endswith(second + b"Two\r\n")
    assert smtp.messages_for(hidden) == 0


def test_a_refused_mail_names_its_cause_and_leaves_the_connection_usable(smtp):
    with smtp.log_in() as client:
        for data, sender, reply in [
            (b"From: boss@bank.test\r\n\r\nHi", SENDER, "550 5.7.1 from: this account may not"),
            (mail("Sender: boss@bank.test"), SENDER, "550 5.7.1 from: this account may not"),
            (mail(), "boss@bank.test", "550 5.7.1 return_path: this account may not"),
            (mail("X-Outboxd-Priority: urgent"), SENDER, "554 5.6.0 priority: must be"),
            (mail("X-Outboxd-Stream: news"), SENDER, "554 5.6.0 stream: this account has no stream named news"),
            (mail(body=b"x" * 70_000), SENDER, "554 5.6.0 mail: has a line of over"),
            (mail(body=(b"x" * 998 + b"\r\n") * (MAX_RAW // 1000 + 1)), SENDER, "552 5.3.4"),
            (mail(), "", "250"),
        ]:
            assert submit(client, data, sender=sender).startswith(reply)
        assert client.mail(SENDER, [f"SIZE={MAX_RAW + 1}"])[0] == 552
        assert client.mail(SENDER)[0] == 250
        assert client.rcpt("nobody")[0] == 501
        assert [client.rcpt(f"{number}@example.org")[0] for number in range(51)] == [250] * 50 + [452]
        client.send(b"NOOP " + b"x" * 3000)
        assert client.getreply()[0] == 500


def test_a_quota_defers_and_a_revoked_key_stops_an_open_connection(smtp):
    _, key = smtp.site.add_account("small", daily_quota=1)
    with smtp.log_in(key) as client:
        assert submit(client, mail()).startswith("250")
        extend_quota_windows(smtp.site)
        assert submit(client, mail()).startswith("451")
        client.mail(SENDER), client.rcpt("ada@example.org")
        smtp.site.sql("UPDATE credentials SET revoked_at = now() WHERE secret_hash = %s", hash_secret(key))
        assert client.data(mail())[0] == 530


def test_a_sending_key_submits_until_it_expires(smtp):
    key_id, key = smtp.site.add_key(send_only=True)
    with smtp.log_in(key) as client:
        assert submit(client, mail()).startswith("250")
        client.mail(SENDER), client.rcpt("ada@example.org")
        smtp.site.sql("UPDATE credentials SET expires_at = now() WHERE id = %s", key_id)
        assert client.data(mail())[0] == 530


def test_nothing_passes_before_tls_and_a_login(smtp):
    plain = b64encode(f"\0\0{smtp.site.key}".encode()).decode()
    with smtplib.SMTP(HOST, smtp.port, "client.test") as client:
        client.ehlo()
        assert (client.has_extn("auth"), client.docmd("AUTH", f"PLAIN {plain}")[0]) == (False, 530)
    with smtp.connect() as client:
        assert all(map(client.has_extn, ("pipelining", "size", "8bitmime", "smtputf8")))
        assert client.mail(SENDER)[0] == 530
        wrong = b64encode(b"\0\0s3cr3t").decode()
        assert [client.docmd("AUTH", f"PLAIN {wrong}")[0] for _ in range(3)] == [535] * 3
        assert client.getreply()[0] == 421
    assert [word for word in ("s3cr3t", smtp.site.key, "example.org") if word in smtp.server.output] == []
