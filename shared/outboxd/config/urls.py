"""Checks the URLs that we connect to."""

import re
from urllib.parse import urlsplit

MAX_URL = 2000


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


def parse_database_url(url: str) -> str:
    """Check the URL's scheme. SQLAlchemy's spelling, postgresql+psycopg://, is accepted too."""
    scheme = re.match(r"(postgres(?:ql)?)(\+\w+)?://", url)
    if not scheme:
        raise ValueError("must begin with postgres:// or postgresql://")
    return f"{scheme[1]}://{url[scheme.end() :]}"
