"""What a health rule reports."""

from typing import Literal

from msgspec import Struct

from outboxd.oncall.advice import Advice

Severity = Literal["warning", "critical"]


class HealthProblem(Struct):
    rule: str  # Its label in the metric that the alerts read.
    level: Severity
    text: str
    advice: Advice
