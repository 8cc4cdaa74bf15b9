"""`outboxd smtp` as an operator runs it: its TLS options, health, metrics and drain."""

import smtplib

import pytest

from outboxd.errors import OutboxdError
from outboxd_api.smtp.server import TlsOptions, serve
from outboxd_cli.local.ports import HOST, is_listening
from tests.smtp.site import certificate, mail, start_smtp, submit, trusting
from tests.support.site import SENDER
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    ("host", "tls", "cause"),
    [
        ("0.0.0.0", TlsOptions(), "as plain text"),
        (HOST, TlsOptions(implicit=True), "need --tls-cert"),
        (HOST, TlsOptions(cert=__file__), "in PEM"),
        (HOST, TlsOptions(cert=f"{__file__}.absent"), "No such file"),
    ],
)
def test_it_refuses_to_start_without_sound_tls(host, tls, cause):
    with pytest.raises(OutboxdError, match=cause):
        serve(None, host, 0, None, tls)


def test_it_defers_while_the_database_is_away_and_finishes_its_mail_when_stopped(site, database_link):
    options = "--tls-cert", certificate(site.folder), "--implicit-tls"
    server = start_smtp(site, *options, database_url=database_link.route(site.database_url))

    def log_in():
        client = smtplib.SMTP_SSL(HOST, server.smtp_port, "client.test", context=trusting(), timeout=30)
        client.login("", site.key)
        return client

    idle, busy = log_in(), log_in()
    busy.mail(SENDER), busy.rcpt("ada@example.org")
    database_link.cut()
    assert busy.data(mail())[0] == 451
    assert (server.answers("/healthz"), server.answers("/readyz")) == (True, False)
    database_link.restore()
    server.wait_for(lambda: server.answers("/readyz"))
    assert submit(busy, mail()).startswith("250")
    metrics = site.http.get(f"{server.url}/metrics").text
    assert 'outboxd_smtp_mails_total{result="deferred"} 1' in metrics
    assert "outboxd_smtp_connections 2" in metrics

    busy.mail(SENDER), busy.rcpt("ada@example.org")
    server.popen.terminate()
    assert idle.getreply()[0] == 421
    wait_until(lambda: not is_listening(server.smtp_port))
    assert [busy.data(mail())[0], busy.getreply()[0]] == [250, 421]
    assert (server.popen.wait(), site.count("messages")) == (0, 2)
    idle.close(), busy.close()
