"""Verifies the certificates of providers and issuers."""

import ssl
from functools import cache
from pathlib import Path

from outboxd.errors import BadSettings


@cache  # Loading the system's authorities takes tens of milliseconds.
def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Return a context that checks the chain and the host name, against `ca_file` or else the system's authorities."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise BadSettings(f"Bad settings. A ca_file cannot be read: {reason}.") from None
