"""Whatever a relay does, a verdict never lies about the copies that it holds."""

import asyncio
import random
from collections import Counter

import pytest

from tests.providers.mails import Mail, MailSource, attachment
from tests.support.relay import DROP, STORE_THEN_DROP, Relay

FAULTS = [DROP, "421 4.3.2 Going down", "451 4.3.0 Later", "550 5.7.1 No", "454 Throttling failure", "what?"]


@pytest.mark.parametrize("tls", ["none", "implicit"])
@pytest.mark.parametrize("pipelining", [True, False])
async def test_sent_means_one_copy_and_only_unknown_may_hide_one(connect, tls, pipelining):
    dice, large = random.Random(7), [attachment(400_000)]
    mails = [
        Mail("a@example.org", "b@example.org", allowed=dice.random() > 0.02, attachments=large if n % 25 == 0 else [])
        for n in range(600)
    ]

    def script(step):
        if dice.random() > 0.04:
            return None
        return dice.choice(FAULTS + [STORE_THEN_DROP] * 3 * (step.stage == "dot"))

    with Relay(tls=tls, pipelining=pipelining) as relay:
        relay.script = script
        feed = MailSource(*mails)
        await asyncio.gather(*(connect(relay.settings(renew_after_mails=20)).deliver(feed) for _ in range(4)))
    copies = Counter((copy.notification_id, address) for copy in relay.copies for address in copy.recipients)
    seen = set()
    for mail in mails:
        for index, address in enumerate(mail.envelope):
            result = mail.outcomes[index].result if mail.outcomes else "given back"
            seen.add((result, copies[mail.notification_id, address]))
    unsent = {(result, 0) for result in ("unknown", "deferred", "refused", "unavailable", "given back")}
    assert seen - {("unknown", 1)} == unsent | {("sent", 1)}
