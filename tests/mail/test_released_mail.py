"""released.json was written by version 0.1.0: requests, what it stored of them, and hashes of what it sent."""

import json
from copy import deepcopy
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from outboxd.intake.admission import parse_submission
from outboxd.mail.composer import compose
from outboxd.mail.content import Content, envelope
from outboxd_worker.providers.resend.payload import payload
from tests.mail.reading import NOTIFICATION_ID

CASES = json.loads(Path(__file__).with_name("released.json").read_text())
PROVIDER_HEADERS = {"X-Team": "ops"}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_stored_mail_keeps_its_bytes_through_smtp_and_resend(case):
    content = msgspec.json.decode(case["stored"], type=Content)
    mail = SimpleNamespace(content=content, envelope=envelope(content), notification_id=NOTIFICATION_ID)
    assert sha256(compose(content, NOTIFICATION_ID)).hexdigest() == case["smtp"]
    assert sha256(compose(content, NOTIFICATION_ID, PROVIDER_HEADERS)).hexdigest() == case["smtp_with_header"]
    assert sha256(payload(mail, PROVIDER_HEADERS)).hexdigest() == case["resend"]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_request_is_still_valid_and_keeps_its_fingerprint(case):
    submission = parse_submission(SimpleNamespace(user=""), "key", deepcopy(case["request"]), "request", 1)
    assert submission.fingerprint.hex() == case["fingerprint"]
