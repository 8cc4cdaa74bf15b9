"""Checks the URLs that we connect to, and our own."""

import re
from urllib.parse import urlsplit

from pydantic import AnyHttpUrl

MAX_URL = 2000
MAX_PUBLIC_URL = 400  # With the longest token, a link still fits in one line of a mail.


def parse_url(given: str) -> str:
    """Return an http or https URL without surrounding space. Raise ValueError, which never quotes it, if it is bad."""
    url = given.strip()
    try:
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_http = False
    if not is_http:
        raise ValueError("must be a URL such as https://example.com/path")
    if " " in url or not url.isprintable() or len(url) > MAX_URL:
        raise ValueError(f"must have no spaces or control characters, and at most {MAX_URL} characters")
    if "@" in parts.netloc:
        raise ValueError("must have no user name or password")
    return url


def parse_secure_url(given: str) -> str:
    """Like `parse_url`, for a URL that is sent a secret: plain http is allowed only to this machine."""
    parts = urlsplit(url := parse_url(given))
    if parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError("must be an https:// URL (http:// is for this machine only)")
    return url


def parse_public_url(given: str) -> str:
    """Return the start of our own links as a mail's header can hold it: in ASCII, and with no slash at the end."""
    url = parse_secure_url(given)
    if re.search(r"[?#{}]", url):
        raise ValueError("must have no query or fragment, as in https://example.com/mail")
    try:
        url = str(AnyHttpUrl(url)).rstrip("/")
    except ValueError:
        raise ValueError("must be a URL such as https://example.com/mail") from None
    if len(url) > MAX_PUBLIC_URL:
        raise ValueError(f"must have at most {MAX_PUBLIC_URL} characters")
    return url


def parse_database_url(url: str) -> str:
    """Check the URL's scheme. SQLAlchemy's spelling, postgresql+psycopg://, is accepted too."""
    scheme = re.match(r"(postgres(?:ql)?)(\+\w+)?://", url)
    if not scheme:
        raise ValueError("must begin with postgres:// or postgresql://")
    return f"{scheme[1]}://{url[scheme.end() :]}"
