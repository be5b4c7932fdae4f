"""Run the app with uvicorn."""

from __future__ import annotations

import socket
from collections.abc import Mapping

import uvicorn

from votive.errors import ConfigError
from votive.server.app import create_app
from votive.server.settings import ServerSettings
from votive.voter import Voter


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    # Connections inherit this. Without it, each response waits 40 ms between its head and body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_server(voters: Mapping[str, Voter], settings: ServerSettings) -> uvicorn.Server:
    """At a signal, the server takes no more requests, and stops when its votes have ended."""
    # No access log: a URL may hold a key. Idle connections outlast those in the clients' pools.
    config = uvicorn.Config(
        create_app(voters, settings),
        access_log=False,
        log_level="warning",
        ws="none",
        timeout_keep_alive=75,
    )
    return uvicorn.Server(config)
