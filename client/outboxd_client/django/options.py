"""outboxd's options for a mail, which Django's EmailMessage has no place for."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Unpack

from django.core.mail import EmailMessage

from outboxd_client.keys import Name
from outboxd_client.message import DeliveryOptions


class Options(DeliveryOptions, total=False):
    key: Name | None


_current = ContextVar[Mapping[str, Any]]("outboxd_mail_options", default=MappingProxyType({}))


class mail_options(AbstractContextManager[None]):
    """Apply options to all mail that is sent inside a `with` block, including mail that other apps build."""

    # This is a class because @contextmanager would also make it a decorator, which does nothing for an async view.
    def __init__(self, **options: Unpack[Options]) -> None:
        self._options = _checked(options)
        self._undo = ExitStack()

    def __enter__(self) -> None:
        self._undo.callback(_current.reset, _current.set({**_current.get(), **self._options}))

    def __exit__(self, *exception: object) -> None:
        self._undo.close()


def options_for(message: EmailMessage) -> dict[str, Any]:
    """Return the options of the enclosing blocks, overridden by the message's own `outboxd` attribute."""
    return {**_current.get(), **_checked(getattr(message, "outboxd", {}))}


def _checked(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Refuse a misspelt option here. outboxd would reject the row only after the transaction has committed."""
    for name in options.keys() - Options.__optional_keys__:
        raise TypeError(f"{name!r} is not an outboxd option. Use: {', '.join(sorted(Options.__optional_keys__))}.")
    return options
