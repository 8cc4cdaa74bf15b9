"""Describes why a connection could not be made."""

import os
import socket
import ssl

from outboxd.delivery.results import Hint


class CannotConnect(Exception):
    """Its text is safe to store and show."""

    def __init__(self, text: str, hint: Hint) -> None:
        super().__init__(text)
        self.hint = hint


def why_no_connection(error: BaseException) -> CannotConnect:
    """Describe the root cause of a network or TLS error, in the same words whichever library wrapped it."""
    if isinstance(error, TimeoutError):
        return CannotConnect("Timed out while connecting", Hint.UNREACHABLE)
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, ssl.SSLCertVerificationError):
        return CannotConnect(f"The certificate is not trusted: {error.verify_message}", Hint.BAD_CERTIFICATE)
    if isinstance(error, ssl.SSLError):
        text = f"The TLS handshake failed ({error.reason}). Check that this port expects TLS"
        return CannotConnect(text, Hint.TLS_FAILED)
    if isinstance(error, socket.gaierror):
        return CannotConnect(f"Cannot look up the host: {error.strerror}", Hint.UNREACHABLE)
    reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
    return CannotConnect(f"Cannot connect: {reason or type(error).__name__}", Hint.UNREACHABLE)
