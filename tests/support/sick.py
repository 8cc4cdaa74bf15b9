"""Ways in which a provider falls sick, as rules for a stand-in. Several use words that outboxd has never seen."""

from tests.support.relay import STORE_THEN_DROP, Hold

REJECTIONS = {
    "451 after the dot": ("dot", "451 4.3.0 Try again later"),
    "452 to RCPT": ("rcpt", "452 4.3.1 Insufficient system storage"),
    "paused at MAIL": ("mail", "554 Sending paused"),
    "over quota at RCPT": ("rcpt", "550 Kontingent erschöpft"),
    "over quota at DATA": ("data", "550 You have reached your daily email sending quota"),
    "closed after the dot": ("dot", "554 5.7.0 Cuenta cerrada"),
}
STALLS = {"never greets": "connect", "greets and stalls": "mail"}
BEFORE_ANY_COPY = [*REJECTIONS, *STALLS]
ALL = [*BEFORE_ANY_COPY, "hangs after the dot", "loses every reply"]
NO_TIMEOUTS = {"connect_timeout_seconds": 600, "timeout_seconds": 600}  # So that only failover can end a stall.


def sicken(relay, how):
    if how in REJECTIONS:
        relay.answer(*REJECTIONS[how])
    elif how == "loses every reply":
        relay.answer("dot", STORE_THEN_DROP)
    else:
        relay.answer((STALLS | {"hangs after the dot": "dot"})[how], Hold())
