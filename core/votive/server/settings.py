"""What the operator of a server decides."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass, field

from votive.chat.passages import check_passages_from
from votive.chat.replies import ReplyPolicy
from votive.errors import ConfigError
from votive.support.checks import check_count, check_number


@dataclass(frozen=True)
class ServerSettings:
    host: str = "127.0.0.1"
    api_key: str | None = field(default=None, repr=False)
    max_body_mb: float = 20
    max_queue: int = 256
    """Limits the votes that run or wait at once."""
    image_urls: bool = False
    passages_from: str | None = None
    policy: ReplyPolicy = field(default_factory=ReplyPolicy)
    keep_alive: float = 10
    """The seconds of silence after which a stream gets a comment."""

    def __post_init__(self) -> None:
        if not self.api_key and not is_loopback(self.host):
            raise ConfigError(
                f"Anyone who reaches {self.host!r:.60} could spend through this server. Set a key "
                "in VOTIVE_API_KEY, or listen on 127.0.0.1."
            )
        check_number("--max-body-mb", self.max_body_mb, least=0.001)
        check_count("--max-queue", self.max_queue)
        if self.passages_from is not None:
            check_passages_from(self.passages_from)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
