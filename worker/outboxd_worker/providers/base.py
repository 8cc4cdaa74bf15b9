"""What a provider must do. It only sends and classifies replies: the worker owns retries, leases and backoff."""

from collections.abc import Sequence
from typing import Protocol

from outboxd.delivery.results import RecipientOutcome
from outboxd.mail.content import Content


class Mail(Protocol):
    notification_id: str
    dedupe_key: str  # For a provider's idempotency key. It differs from the ID when the envelope is a subset.
    content: Content
    envelope: list[str]  # The addresses still owed this mail.
    needs: int  # The features that a provider must have to carry it. Only raw mail needs any.

    def may_send(self) -> bool:
        """Return whether the mail may leave. Ask just before the step that cannot be undone; if not, give it back."""

    def note_progress(self) -> None:
        """Say that a piece of a large body has gone, so that a slow upload is not taken for a stall."""

    def report(self, outcomes: Sequence[RecipientOutcome]) -> None:
        """End the attempt, with an outcome for each address of the envelope, in order."""

    def give_back(self) -> None:
        """End with no attempt made and nothing sent."""

    def pass_over(self, lacking: int) -> None:
        """Give the mail back because the provider lacks these features, so that such mail is routed elsewhere."""


class MailSource(Protocol):
    def take(self) -> Mail | None:
        """Return the next mail, if one is ready. Whoever takes it must report it or give it back, exactly once."""


class ProviderConnection(Protocol):
    """One connection. It opens when it has mail, stays open between calls, and renews itself."""

    @property
    def is_open(self) -> bool:
        """Whether it holds a connection that has logged in and is not known to be closed."""

    async def open(self) -> RecipientOutcome | None:
        """Make sure that the provider can be reached, and keep the connection. Return what went wrong, if anything."""

    async def deliver(self, source: MailSource) -> None:
        """Send until the source is empty. Faults of the provider or of one mail become outcomes, never exceptions.

        If cancelled, abort the connection, and still end each mail that was taken.
        """

    async def check(self) -> RecipientOutcome | None:
        """Connect and log in, sending nothing. Return what went wrong, if anything."""

    async def close(self) -> None: ...


class Provider(Protocol):
    def connection(self) -> ProviderConnection: ...

    async def close(self) -> None: ...
