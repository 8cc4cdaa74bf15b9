"""Postmark, SendGrid and Mailgun: from the header on our mail, through their events, to the console."""

import json

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from outboxd.config.providers import SmtpSettings
from outboxd.services import operators
from outboxd.store import event_signatures
from outboxd.store.identity.operators import Role
from outboxd_worker.providers.smtp.event_tags import ID, event_tags
from tests.jobs import samples
from tests.jobs.samples import DEAD, mailgun_event, mailgun_signature, postmark_event, sendgrid_event, sendgrid_headers
from tests.support.site import new_key

HOUR = 3600
SECRETS = {"postmark": samples.POSTMARK_SECRET, "sendgrid": samples.SENDGRID_KEY, "mailgun": samples.MAILGUN_SECRET}


@pytest.mark.parametrize(
    ("settings", "tags"),
    [
        ({"host": "smtp-broadcasts.postmarkapp.com"}, {"X-PM-Metadata-notification_id": "n"}),
        ({"host": "SMTP.eu.mailgun.org."}, {"X-Mailgun-Variables": '{"notification_id": "n"}'}),
        (
            {"host": "smtp.sendgrid.net", "headers": {"x-smtpapi": '{"ip_pool": "a", "unique_args": {"b": "c"}}'}},
            {"X-SMTPAPI": '{"ip_pool": "a", "unique_args": {"b": "c", "notification_id": "n"}}'},
        ),
        ({"host": "smtp.notsendgrid.net"}, {}),
    ],
)
def test_a_service_is_known_by_its_host_and_keeps_the_operators_own_header(settings, tags):
    assert {name: tag.replace(ID, "n") for name, tag in event_tags(SmtpSettings(**settings)).items()} == tags


@pytest.mark.parametrize("value", ["pool=a", "[]", '{"unique_args": 1}'])
def test_a_header_that_our_id_cannot_join_is_refused(value):
    with pytest.raises(ValueError, match="X-SMTPAPI must be a JSON object"):
        SmtpSettings(host="smtp.sendgrid.net", headers={"X-SMTPAPI": value})


def test_each_services_events_are_authenticated_matched_and_shown_in_the_console(site, relay):
    def tell(service, body, **options):
        return site.http.post(f"{api.url}/v1/events/{service}", content=body, **options).status_code

    site.settings["providers"] = {name: relay.settings(service=name) for name in SECRETS}
    site.start_worker("--no-jobs", wait=False)
    api = site.start_api(provider_events={name: {"kind": name, "secret": key} for name, key in SECRETS.items()})
    console = site.start_server("admin").url
    receipts, mails = {}, {}
    for name in SECRETS:
        site.update_account(route=[name])
        receipts[name] = site.send(to=[f"ada@{name}.example", f"bob@{name}.example"])
        site.wait_for_state(receipts[name], "sent")
        mails[name] = relay.copies[-1].message

    metadata = {"notification_id": mails["postmark"]["X-PM-Metadata-notification_id"]}
    bounce = postmark_event("Bounce", metadata, "ada@postmark.example", Type="HardBounce", Details=DEAD)
    login = ("outboxd", SECRETS["postmark"])
    refused = [tell("postmark", bounce), tell("postmark", bounce, auth=("outboxd", "wrong"))]
    refused.append(tell("postmark", bounce, headers={"Authorization": "Basic é".encode()}))

    tags = json.loads(mails["sendgrid"]["X-SMTPAPI"])["unique_args"]
    strangers = [sendgrid_event("delivered", {"notification_id": new_key()}) for _ in range(150)]
    ours = [sendgrid_event(kind, tags, "bob@sendgrid.example") for kind in ("processed", "delivered", "open")]
    ours.append(sendgrid_event("bounce", tags, "ada@sendgrid.example", type="bounce", reason=DEAD[6:]))
    batch = json.dumps(strangers + ours)
    forged = [{}, sendgrid_headers(batch + " "), sendgrid_headers(batch, age=72 * HOUR)]
    forged.append(sendgrid_headers(batch, signer=ec.generate_private_key(ec.SECP256R1())))
    refused += [tell("sendgrid", batch, headers=headers) for headers in forged]

    variables, retried = json.loads(mails["mailgun"]["X-Mailgun-Variables"]), mailgun_signature(age=8 * HOUR)
    failure = {"severity": "permanent", "delivery-status": {"code": 550, "message": DEAD}}
    failed = mailgun_event("failed", variables, "ada@mailgun.example", retried, **failure)
    opened = mailgun_signature()
    assert tell("mailgun", mailgun_event("opened", variables, signature=opened)) == 200
    for signature in (opened, mailgun_signature(secret="wrong"), mailgun_signature(age=72 * HOUR)):
        refused.append(tell("mailgun", mailgun_event("complained", variables, "bob@mailgun.example", signature)))
    assert (set(refused), site.count("audit WHERE action = 'event'")) == ({401}, 0)

    for _ in ("the first time", "a retry"):
        answers = [
            tell("postmark", bounce, auth=login),
            tell("postmark", postmark_event("Delivery", metadata, "bob@postmark.example"), auth=login),
            tell("sendgrid", batch, headers=sendgrid_headers(batch, age=24 * HOUR)),
            tell("mailgun", failed),
            tell("mailgun", mailgun_event("delivered", variables, "bob@mailgun.example")),
            tell("postmark", postmark_event("SpamComplaint", tags, "bob@sendgrid.example"), auth=login),
        ]
        assert (set(answers), site.count("audit WHERE action = 'event'")) == ({200}, 6)

    key = site.database.run(operators.create, "test", "ada", Role.VIEWER).key
    site.http.post(f"{console}/sign-in", data={"key": key})
    for receipt in receipts.values():
        assert [one["state"] for one in site.message(receipt)["recipients"]] == ["bounced", "delivered"]
        page = site.http.get(f"{console}/messages/{receipt['id']}").text
        assert all(words in page for words in ("is-bounced", "is-delivered", "no such mailbox", "user unknown"))
    assert [row["address"][:4] for row in site.sql("SELECT address FROM suppressions")] == ["ada@"] * 3
    assert "marker" not in api.output

    site.sql(
        "UPDATE event_signatures SET seen_at = now() - interval '2 hours' WHERE signature = %s", opened["signature"]
    )
    assert site.database.run(event_signatures.forget, HOUR, 100) == 1
