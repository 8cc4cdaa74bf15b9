"""outboxd against Postfix: from SMTP in, through a queue on disk, to the same relay on loopback."""

import sys
import time
from collections.abc import Callable, Iterator

from bench import smtp_load
from bench.lab import Lab, Relay
from bench.report import Row
from bench.sides import Outboxd
from tests.support.postfix import ForwardingPostfix, obstacle

CONNECTIONS_IN, CONNECTIONS_OUT = 20, 10
WARM_UP_MAILS = 200
# A name, a body, and outboxd's and Postfix's numbers of mails, which differ so that each runs for several seconds.
MAILS = [
    ("1 kB of HTML", smtp_load.html(1_000), 15_000, 5_000),
    ("50 kB of HTML", smtp_load.html(50_000), 8_000, 4_000),
    ("50 kB attachment", smtp_load.attachment(50_000), 6_000, 4_000),
]

# Postfix at its best: it keeps its connections, opens all ten at once, and never slows its clients.
POSTFIX_SETTINGS = {
    "smtp_destination_concurrency_limit": CONNECTIONS_OUT,
    "initial_destination_concurrency": CONNECTIONS_OUT,
    "smtp_connection_cache_destinations": "static:all",
    "smtp_tls_security_level": "none",
}


def smtp(lab: Lab) -> Iterator[Row]:
    if reason := obstacle():
        print(f"  Left out. {reason}", file=sys.stderr)
        return
    for name, body, our_mails, their_mails in MAILS:
        theirs, ours = _postfix_rate(lab.mails(their_mails), body), _our_rate(lab, lab.mails(our_mails), body)
        yield Row(f"SMTP in to relay, {name}", "/s", ours, theirs, "Postfix", at_least=2)


def _postfix_rate(mails: int, body: bytes) -> float:
    with Relay() as relay, ForwardingPostfix(relay.port, **POSTFIX_SETTINGS) as postfix:
        return _rate(postfix.port, None, relay, mails, body, postfix.child.check)


def _our_rate(lab: Lab, mails: int, body: bytes) -> float:
    with Relay() as relay, Outboxd.running(lab) as side:
        side.deployment.environment["OUTBOXD_PROVIDERS__RELAY__CONNECTIONS"] = str(CONNECTIONS_OUT)
        side.start_worker(relay)
        return _rate(side.deployment.serve("smtp"), side.api.keys[0], relay, mails, body, side.deployment.check)


def _rate(port: int, password: str | None, relay: Relay, mails: int, body: bytes, check: Callable[[], None]) -> float:
    """Return mails a second, from the first connection in to the last arrival at the relay."""
    smtp_load.send(port, password, range(WARM_UP_MAILS), body, CONNECTIONS_IN)
    relay.wait_for(WARM_UP_MAILS, check)
    relay.forget()
    began = time.time()
    smtp_load.send(port, password, range(WARM_UP_MAILS, WARM_UP_MAILS + mails), body, CONNECTIONS_IN)
    relay.wait_for(mails, check)
    return mails / (relay.verified_tally(mails)["last"] - began)
