"""Checks a Redis URL. redis-py passes its options on unchecked, so a bad one would fail only at the first command."""

import re
from typing import Annotated, Literal
from urllib.parse import parse_qsl, urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    DirectoryPath,
    Field,
    FilePath,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

BAD_PASSWORD = "has a bad host or port. Percent-encode any / ? # or @ in its password"

Seconds = Annotated[float, Field(gt=0, le=86_400)]
Word = Annotated[str, Field(pattern=r"^[!-~]+$")]


class Options(BaseModel):
    """The options that work with both of redis-py's clients and with Dramatiq."""

    model_config = ConfigDict(extra="forbid")

    db: NonNegativeInt | None = None
    username: str | None = None
    password: str | None = None
    client_name: Word | None = None
    encoding: Annotated[str, Field(pattern=r"^(?i)utf-?8$")] | None = None
    protocol: Literal["2", "3"] | None = None
    max_connections: PositiveInt | None = None
    health_check_interval: NonNegativeInt | None = None
    retry_on_timeout: bool | None = None
    socket_timeout: Seconds | None = None
    socket_connect_timeout: Seconds | None = None
    socket_read_size: PositiveInt | None = None


class TcpOptions(Options):
    socket_keepalive: bool | None = None


class TlsOptions(TcpOptions):
    ssl_cert_reqs: Literal["none", "optional", "required"] | None = None
    ssl_check_hostname: bool | None = None
    ssl_ca_certs: FilePath | None = None
    ssl_ca_path: DirectoryPath | None = None
    ssl_ca_data: str | None = None
    ssl_certfile: FilePath | None = None
    ssl_keyfile: FilePath | None = None
    ssl_password: str | None = None
    ssl_ciphers: str | None = None
    ssl_min_version: Literal["771", "772"] | None = None  # TLS 1.2 and 1.3.
    ssl_include_verify_flags: str | None = None
    ssl_exclude_verify_flags: str | None = None


OPTIONS: dict[str, type[Options]] = {"redis": TcpOptions, "rediss": TlsOptions, "unix": Options}


def check_redis_url(url: str) -> str:
    """Return the URL, or raise a ValueError that quotes none of its values."""
    if not re.match(r"(rediss?|unix)://", url):
        raise ValueError("must begin with redis://, rediss:// or unix://")
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise ValueError(BAD_PASSWORD) from None
    if problem := _problem(url):
        # An @ after the host means that a password was cut short, and the problem's text could quote the rest of it.
        raise ValueError(BAD_PASSWORD if "@" in parts.path + parts.query + parts.fragment else problem)
    return url


def _problem(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.scheme != "unix" and not re.fullmatch(r"/?[0-9]*/?", parts.path):
        return "its path must be a database's number, such as /0"
    given, options = parse_qsl(parts.query), OPTIONS[parts.scheme]
    for name, value in given:
        if name not in options.model_fields:
            return f"{parts.scheme}:// has no option {name}. Its options are {', '.join(options.model_fields)}"
        try:
            options.model_validate({name: value})
        except ValidationError as error:
            return f"the option {name} is bad: {error.errors()[0]['msg']}"
    if given:
        from redis.connection import parse_url  # Slow to import, and most URLs have no options.

        try:
            parse_url(url)  # type: ignore[no-untyped-call]
        except ValueError as error:
            return str(error)
    return None
