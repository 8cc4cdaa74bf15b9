"""A setting that lists ranges of IP addresses."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated

from pydantic import PlainValidator
from pydantic_settings import NoDecode


def _parse_networks(given: object) -> list[IPv4Network | IPv6Network]:
    """Read a list, or the text of a variable: a JSON list, or ranges separated by commas or spaces."""
    if isinstance(given, str):
        given = [word.strip("\"'") for word in given.strip().strip("[]").replace(",", " ").split()]
    if not isinstance(given, list):
        raise ValueError("must be a list of ranges such as 10.20.0.0/16")
    return [ip_network(str(one).strip()) for one in given]


Networks = Annotated[list[IPv4Network | IPv6Network], NoDecode, PlainValidator(_parse_networks)]
