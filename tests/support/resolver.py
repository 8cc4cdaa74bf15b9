"""Stands in for DNS, and keeps a test's own process from connecting to anything but loopback."""

import socket
from ipaddress import ip_address

import pytest


@pytest.fixture
def dns(monkeypatch):
    """A table of each name's addresses, or of a function that returns them. Other names are unknown."""
    names, strays = {"localhost": ["127.0.0.1"]}, []
    getaddrinfo, connect = socket.getaddrinfo, socket.socket.connect

    def look_up(host, port, family=0, type=0, proto=0, flags=0):
        found = names.get(host, [host])
        return [
            answer
            for address in (found() if callable(found) else found)
            for answer in getaddrinfo(address, port, 0, type, proto, socket.AI_NUMERICHOST)
        ]

    def connect_to_loopback(sock, address):
        if sock.family != socket.AF_UNIX and not ip_address(look_up(*address[:2])[0][4][0]).is_loopback:
            strays.append(address)
            raise OSError("Tests connect only to loopback.")
        return connect(sock, address)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(socket.socket, "connect", connect_to_loopback)
    yield names
    assert strays == []
