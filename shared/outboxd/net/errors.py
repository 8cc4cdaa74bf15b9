"""Describes why a connection could not be made."""

import os
import re
import socket
import ssl

from outboxd.delivery.results import Hint

_NOTHING_IN_COMMON = re.compile(
    r"HANDSHAKE_FAILURE|PROTOCOL_VERSION|UNSUPPORTED_PROTOCOL|CIPHER|TOO_SMALL|SECURITY|LEGACY"
)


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
    if isinstance(error, ssl.SSLError) and _NOTHING_IN_COMMON.search(error.reason or ""):
        return no_common_tls(error.reason)
    if isinstance(error, ssl.SSLError):
        text = f"The TLS handshake failed ({error.reason}). Check that this port expects TLS"
        return CannotConnect(text, Hint.TLS_FAILED)
    if isinstance(error, socket.gaierror):
        return CannotConnect(f"Cannot look up the host: {error.strerror}", Hint.UNREACHABLE)
    reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
    return CannotConnect(f"Cannot connect: {reason or type(error).__name__}", Hint.UNREACHABLE)


def no_common_tls(how: str | None) -> CannotConnect:
    return CannotConnect(
        f"The TLS handshake failed ({how}). The server may offer only old ciphers or TLS versions", Hint.OLD_TLS
    )
