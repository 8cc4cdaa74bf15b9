"""Decides which addresses a URL from outside may reach: the public ones, and any ranges that the settings allow."""

import re
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Some Python versions call these global. They are for protocols, 6to4, documentation, and Azure's host agent.
_NOT_PUBLIC = [ip_network(one) for one in ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20", "168.63.129.16")]
_ENDS_IN_A_NUMBER = re.compile(r"(.*\.)?([0-9]+|0x[0-9a-f]*)\.*", re.IGNORECASE)


class NotPublic(OSError):
    """Its text names no address, because whoever chose the URL may be shown it."""


def resolve(host: str, allowed: Sequence[Network]) -> list[Address]:
    """Return a host's addresses. Raise NotPublic if any one is not allowed, or socket.gaierror if there is none."""
    if literal := parse_literal(host):
        addresses = [literal]
    else:
        addresses = [ip_address(answer[4][0]) for answer in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    if not all(is_allowed(address, allowed) for address in addresses):
        raise NotPublic("the host has an address that is not public, and webhook_allowed_networks does not list it")
    return addresses


def parse_literal(host: str) -> Address | None:
    """Return the address that a host spells, or None for a name."""
    try:
        return ip_address(host)
    except ValueError:
        if _ENDS_IN_A_NUMBER.fullmatch(host):  # Resolvers and proxies disagree about what 010.1 or 0x7f.1 means.
            raise NotPublic("the host must be a name, or an address in its usual form") from None
        return None


def is_allowed(address: Address, allowed: Sequence[Network]) -> bool:
    address = _unwrapped(address)
    return _is_public(address) or any(address in network for network in allowed)


def _unwrapped(address: Address) -> Address:
    """Return the IPv4 address that an IPv6 address stands for, if it does."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address


def _is_public(address: Address) -> bool:
    is_unicast = address in _GLOBAL_UNICAST if address.version == 6 else not address.is_multicast
    return is_unicast and address.is_global and not any(address in network for network in _NOT_PUBLIC)
