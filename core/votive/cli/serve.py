"""`votive serve` and `votive mcp`: Voters for other languages and for agents."""

from __future__ import annotations

import dataclasses
import gc
import logging
from pathlib import Path

import votive
from votive.cli.flags import flag, switch
from votive.cli.voter_flags import VoterFlags
from votive.errors import ConfigError
from votive.support.checks import require_extra
from votive.voter import Voter


def serve_command(
    flags: VoterFlags,
    host: str = flag(
        "Where to listen. Any but loopback needs a key.", "ADDRESS", default="127.0.0.1"
    ),
    port: int = flag("The port; 0 takes a free one.", "N", default=8000, min=0, max=65535),
    api_key: str | None = flag("The key that clients send.", "KEY", envvar="VOTIVE_API_KEY"),
    passages_from: list[str] | None = flag(
        "A chat's passages: system, tools or a <tag>. Repeatable.", "WHERE"
    ),
    abstain_message: str | None = flag("The reply when a vote abstains.", "TEXT"),
    allow_image_urls: bool = switch("Pass http(s) image URLs on to the models."),
    max_body_mb: float = flag("Refuse a larger request.", "MB", default=20),
    max_queue: int = flag("Refuse a request past this many votes at once.", "N", default=256),
    shadow: float | None = flag(
        "Give plain replies, and vote on this share of them later.", "SHARE"
    ),
    log: Path | None = flag("Add each question and Result to this.", "FILE"),
) -> None:
    """Serve Voters as an OpenAI-compatible API.

    Repeat --voter to serve several, each under the name of its file.

    \b
    Examples:
      votive serve -m openai:gpt-5.4-mini --port 8000
      votive serve --voter support.json --voter billing.json
    """
    require_extra("serve", "votive serve", "fastapi", "uvicorn")
    from votive.chat.replies import ReplyPolicy
    from votive.chat.shadow import checked_share
    from votive.server.app import create_server, listen
    from votive.server.transport import ServerSettings

    settings = ServerSettings(
        host=host,
        api_key=api_key,
        max_body_mb=max_body_mb,
        max_queue=max_queue,
        image_urls=allow_image_urls,
        shadow=shadow,
        passages_from=passages_from or None,
        policy=ReplyPolicy(abstain_message) if abstain_message else ReplyPolicy(),
    )
    voters = {name: each.replace(log=log) for name, each in _named_voters(flags).items()}
    for voter in voters.values():
        checked_share(shadow, voter)
    server = create_server(voters, settings)
    with listen(host, port) as listener:
        logger = logging.getLogger("votive.server")
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        address = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        logger.info("Serving %s at http://%s/v1", ", ".join(voters), address)
        gc.freeze()  # or each full collection would pause every client to walk the libraries
        server.run([listener])


def mcp_command(flags: VoterFlags) -> None:
    """Give an agent tools for checked answers, by MCP.

    The agent starts this command, and talks to it over standard input and output.

    \b
    Example:
      votive mcp -m openai:gpt-5.4-mini --max-cost 0.05
    """
    require_extra("mcp", "votive mcp", "mcp")
    from votive.server.mcp import create_server

    voter = with_passages = _chat_voter(flags)
    # Unless flags say what is voted on, an answer from passages has its claims checked.
    if not (_chooses_answer(flags) or flags.calibration):
        claims = votive.ClaimCheck(flags.judge_of(flags.backend))
        with_passages = voter.replace(answer=None, claims=claims)
    create_server(voter, with_passages).run("stdio")


def _named_voters(flags: VoterFlags) -> dict[str, Voter]:
    if not flags.voter:
        return {"votive": _chat_voter(flags)}
    built = {path: dataclasses.replace(flags, voter=[path]).build() for path in flags.voter}
    voters = {path.stem.removesuffix(".voter"): voter for path, voter in built.items()}
    if len(voters) < len(built):
        raise ConfigError("A Voter is served under its file's name, so the names must differ.")
    return voters


def _chat_voter(flags: VoterFlags) -> Voter:
    """Vote on whole replies, as the chat models do, unless the flags choose what is voted on."""
    if _chooses_answer(flags):
        return flags.build()
    from votive.chat.arguments import for_chat

    return for_chat(dataclasses.replace(flags, judge=None).build(), flags.judge_of(flags.backend))


def _chooses_answer(flags: VoterFlags) -> bool:
    return flags.names_answer or flags.checks_claims or bool(flags.voter)
