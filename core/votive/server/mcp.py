"""The tools of `votive mcp`."""

import asyncio
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import BaseModel, Field

from votive.chat.call import vote_on
from votive.chat.replies import ReplyPolicy, tool_report
from votive.errors import VotiveError
from votive.question import Question
from votive.result import AbstainReason, Claim, Result
from votive.server.bodies import MAX_OPTIONS, AnswerSpec
from votive.storage.descriptions import SimpleType
from votive.support.threads import compute, loop_is_shared
from votive.support.version import VERSION
from votive.voter import Voter, config_of

MAX_CHARACTERS = 2_000_000
PROGRESS_SECONDS = 5.0
_CHOICES = Field(description="The possible answers, if it is one of them.", max_length=MAX_OPTIONS)
# An agent that reads only the text must see these, as they put the confidence in doubt.
_CONFIDENCE_WARNINGS = ("calibration_mismatch", "calibration_unmeasured", "identical_samples")


class Checked(BaseModel):
    answer: Any = Field(description="The winning value, or null if the vote abstained.")
    text: str = Field(description="The reply to show.")
    confidence: float = Field(description="From 0 to 1. A probability only if calibrated.")
    calibrated: bool
    abstained: bool
    abstain_reason: AbstainReason | None
    claims: list[Claim] = Field(description="Each claim's verdict. Sources index the passages.")
    warnings: list[str]
    cost: float | None = Field(description="In dollars, where prices are known.")


def create_server(voter: Voter, with_passages: Voter) -> MCPServer:
    """`with_passages` checks replies, and answers questions that have passages and no type."""
    server = MCPServer("votive", version=VERSION, log_level="WARNING")
    hints = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    # A threshold that was chosen for votes says nothing about claims.
    has_claims = config_of(with_passages).claims is not None
    checker = with_passages if has_claims else with_passages.replace(min_confidence=None)

    @server.tool(annotations=hints)
    async def checked_answer(
        context: Context[Any, Any],
        question: Annotated[str, Field(description="The whole question, with every fact needed.")],
        passages: Annotated[list[str] | None, Field(description="Texts to answer from.")] = None,
        choices: Annotated[list[str] | None, _CHOICES] = None,
        answer_type: Annotated[
            SimpleType | None, Field(description="The kind of value wanted, without choices.")
        ] = None,
    ) -> Annotated[CallToolResult, Checked]:
        """Ask a model several times, and get the answer that wins, with a confidence.

        Use it where a wrong answer would be costly. Do not rely on an answer of low confidence.
        """
        with _working(context, question, *passages or (), *choices or ()):
            spec = AnswerSpec(type=answer_type) if answer_type else None
            spec = AnswerSpec(type="choice", options=choices) if choices else spec
            answer = await compute(spec.build) if spec else None
            asked = Question(question, context=passages or None, answer=answer)
            return _report(await vote_on(with_passages if passages and not spec else voter, asked))

    @server.tool(annotations=hints)
    async def check_reply(
        context: Context[Any, Any],
        reply: Annotated[str, Field(description="The text to check.")],
        passages: Annotated[list[str], Field(description="Its sources.", min_length=1)],
        question: Annotated[str | None, Field(description="What the reply answers.")] = None,
    ) -> Annotated[CallToolResult, Checked]:
        """Check each claim of a reply against passages, and name those that they do not support."""
        with _working(context, reply, question or "", *passages):
            question = question or "What do the passages say?"
            return _report(await checker.acheck(question, reply, passages))

    return server


async def _report_progress(context: Context[Any, Any]) -> None:
    """Tell the client that the vote goes on, so that it restarts its timeout."""
    for step in itertools.count():
        seconds = step * PROGRESS_SECONDS
        await context.report_progress(seconds, message=f"Voting, {seconds:.0f} s so far")
        await asyncio.sleep(PROGRESS_SECONDS)


@contextmanager
def _working(context: Context[Any, Any], *texts: str) -> Iterator[None]:
    """Check the size of a call's texts, and send progress until it ends."""
    if sum(map(len, texts)) > MAX_CHARACTERS:
        raise ToolError(f"The texts are over the limit of {MAX_CHARACTERS:,} characters in all.")
    loop_is_shared.set(True)
    progress = asyncio.create_task(_report_progress(context))
    try:
        yield
    except VotiveError as error:
        # The SDK passes on the message of no other exception.
        raise ToolError(str(error)) from None
    finally:
        progress.cancel()


def _report(result: Result[Any]) -> CallToolResult:
    shown = ReplyPolicy().show(result)
    own = {"text": shown.text, "claims": result.claims, "warnings": list(map(str, result.warnings))}
    checked = Checked.model_validate(shown.metadata | own)
    notes = [f"Warning: {w.message}" for w in result.warnings if w.code in _CONFIDENCE_WARNINGS]
    texts = (tool_report(result, notes), checked.model_dump_json())
    return CallToolResult(
        content=[TextContent(type="text", text=text) for text in texts],
        structured_content=checked.model_dump(mode="json"),
    )
