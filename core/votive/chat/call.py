"""Answer one call to a chat model by vote, in the same way for every framework and the server."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel, ValidationError

from votive.answers.base import AnswerType
from votive.answers.semantic.answer import WholeReply
from votive.answers.semantic.entailment import EntailmentJudge
from votive.answers.structured import Structured
from votive.backends.base import Batch, Request
from votive.chat.replies import ReplyPolicy, ShownReply, adds_nothing, vote_metadata
from votive.engine.config import check_readable
from votive.errors import ConfigError, InputError
from votive.parsing.json_objects import last_objects
from votive.parsing.thinking import visible
from votive.question import Question, with_prior
from votive.result import Result
from votive.sample import Sample, Usage
from votive.strategies.standard import MajorityVote
from votive.support.threads import compute, in_thread
from votive.voter import ARGUMENTS, Voter, adjusted, config_of

_SET_BY_THE_VOTE = ("temperature", "n", "logprobs", "top_logprobs")
_QUESTION_FIELDS = ("compare", "validators")


@dataclass(frozen=True)
class ChatCall:
    """One call to a component that stands in for a chat model. Create it with `build`."""

    voter: Voter
    question: Question
    policy: ReplyPolicy
    one_call: bool = False
    as_json: bool = False
    ignored: tuple[str, ...] = ()
    """The settings that were not applied, because the strategy decides them."""

    @classmethod
    def build(
        cls,
        voter: Voter,
        question: Question,
        settings: Mapping[str, Any] | None = None,
        policy: ReplyPolicy | None = None,
    ) -> ChatCall:
        """Apply a call's `settings`, which have the names and forms of chat completions.

        `tools`, `tool_choice`, `parallel_tool_calls`, `response_format`, `compare` and `validators`
        shape the vote. An argument of Voter, such as `max_tokens`, applies to a copy of `voter`.
        Those in `ignored` are dropped, and all others, such as `user`, go to the provider.
        """
        rest = dict(settings or {})
        if (limit := rest.pop("max_completion_tokens", None)) is not None:
            rest["max_tokens"] = limit
        arguments = set(ARGUMENTS) - {"models"}
        if changes := {name: rest.pop(name) for name in arguments & rest.keys()}:
            voter = adjusted(voter, **changes)
        ignored = tuple(name for name in _SET_BY_THE_VOTE if rest.pop(name, None) is not None)
        fields = {name: given for name in _QUESTION_FIELDS if (given := rest.pop(name, None))}
        tools, tool_choice = rest.pop("tools", None), rest.pop("tool_choice", None)
        one_call = rest.pop("parallel_tool_calls", None) is False
        compare = fields.get("compare") or question.compare
        if (answer := _json_answer(rest.pop("response_format", None), compare)) is not None:
            fields["answer"] = answer
        if passed_on := {name: value for name, value in rest.items() if value is not None}:
            fields["provider_settings"] = {**(question.provider_settings or {}), **passed_on}
        asked = question.answer
        question = with_tools(replace(question, **fields), tools, tool_choice)
        if question.answer is not asked:  # it was made here, and its strings need the same judge
            question.answer.judge_model = voter.answer.judge_model
        if question.tools or any(turn.role == "assistant" for turn in question.messages()):
            question = with_prior(question, instructs_in_system=True)
        voter = for_question(_for_empty_retrieval(voter, question), question)
        return cls(voter, question, policy or ReplyPolicy(), one_call, answer is not None, ignored)

    def ask(self) -> ShownReply:
        """Vote, and return the reply to show."""
        return self.show(self.voter.ask(self.question))

    async def aask(self) -> ShownReply:
        result = await self.voter.aask(self.question)
        return await compute(lambda: self.show(result))

    def show(self, result: Result[Any]) -> ShownReply:
        """Build the reply from this call's Result. With a `response_format`, it is JSON alone."""
        shown = self.policy.show(result, self.answer, one_call=self.one_call)
        if self.as_json and not result.abstained and not shown.tool_calls:
            shown = replace(shown, text=_as_json(result))
        sample, question = shown.sample, self.question
        unchanged = adds_nothing(self.answer) and not (question.context or question.images)
        if sample is None or shown.tool_calls or (unchanged and shown.text == sample.text):
            return shown
        # A provider's blocks belong to the prompt that was sent and to the reply as it was written.
        return replace(shown, sample=sample.model_copy(update={"extra": {}}))

    def as_sample(self, reply: Sample[Any]) -> Sample[Any]:
        """Give a reply that the model wrote outside this call the form that its samples have."""
        return reply

    def stream(self) -> Iterator[str | ShownReply]:
        """Yield the text of a sample that can be shown before it has won, and last the reply."""
        if (sample := self._first_sample()) is None:
            yield self.ask()
            return
        if isinstance(model := self.voter.models[0], StreamingBackend):
            pieces = model.stream(self.voter.request(sample.question))
            yield from filter(None, map(sample.add, pieces))
        while sample.reply is None:
            if text := sample.take(sample.voter.ask(sample.question)):
                yield text
        yield sample.reply

    async def astream(
        self, source: Callable[[Request], AsyncIterator[str | Batch]] | None = None
    ) -> AsyncIterator[str | ShownReply]:
        """`source` streams the sample, for a first model that is no StreamingBackend."""
        if (sample := self._first_sample()) is None:
            yield await self.aask()
            return
        model = self.voter.models[0]
        if source := partial(_in_threads, model) if isinstance(model, StreamingBackend) else source:
            async for piece in source(self.voter.request(sample.question)):
                if text := sample.add(piece):
                    yield text
        while sample.reply is None:
            if text := sample.take(await sample.voter.aask(sample.question)):
                yield text
        yield sample.reply

    @property
    def answer(self) -> AnswerType[Any]:
        return self.question.answer or self.voter.answer

    def _first_sample(self) -> PlainSample | None:
        """Tool calls and objects must win first, and with no passages there is nothing to draw."""
        question, answer = self.question, self.answer
        if not self.policy.stream_first or question.tools or question.context == ():
            return None
        schema = answer.reply_schema(reasoning=config_of(self.voter).reasoning, grounded=False)
        is_prose = schema is None and len(answer.variants()) == 1
        return FirstSample(self.voter, question, self.policy) if is_prose else None


async def _in_threads(model: StreamingBackend, request: Request) -> AsyncIterator[str | Batch]:
    """Read the blocking stream, as a framework's async client works on only one event loop."""
    pieces = model.stream(request)
    while (piece := await in_thread(lambda: next(pieces, None))) is not None:
        yield piece


def _json_answer(response_format: object, compare: Any) -> AnswerType[Any] | None:
    match response_format:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            schema: Any = {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": Mapping() as schema}}:
            pass
        case type() if issubclass(response_format, BaseModel):
            schema = response_format
        case _:
            raise InputError(
                "response_format must be a pydantic model, or have the type 'text', 'json_object' "
                f"or 'json_schema' (with json_schema.schema), not {response_format!r:.80}."
            )
    return Structured(schema, **({"compare": compare} if compare else {}))


def _as_json(result: Result[Any]) -> str:
    """Write the winning object as JSON that validates to the same object."""
    answer = result.answer
    if not isinstance(answer, BaseModel):
        return json.dumps(answer, ensure_ascii=False)
    # A dump would go through the model's aliases and validators a second time.
    for written in filter(None, last_objects(visible(result.text))):
        with suppress(ValidationError):
            if type(answer).model_validate_json(written) == answer:
                return written
    return answer.model_dump_json(by_alias=True, round_trip=True)


def _for_empty_retrieval(voter: Voter, question: Question) -> Voter:
    """With no passages no claim can pass, but the judge can still tell a greeting from those."""
    config = config_of(voter)
    if question.context != () or not config.claims or "answer" not in config.defaults:
        return voter
    if isinstance(config.claims.judge, EntailmentJudge) or question.answer or question.images:
        return voter
    # The claim check stays, since a greeting too may state a fact.
    return adjusted(voter, answer=WholeReply(config.claims.judge_model))


def for_question(voter: Voter, question: Question) -> Voter:
    """Leave out worked examples that would teach a reply of the wrong answer type."""
    config = config_of(voter)
    try:
        check_readable(config.examples, question.answer or voter.answer, config.reasoning)
    except ConfigError:
        return adjusted(voter, examples=())
    return voter


async def vote_on(voter: Voter, question: Question) -> Result[Any]:
    """Ask a client's question, which may bring its own tools or answer type."""
    return await for_question(voter, question).aask(question)


Tools = Sequence[Mapping[str, Any]]


def with_tools(question: Question, tools: Tools | None, tool_choice: object = None) -> Question:
    """Offer `tools`, in chat-completions form. If a call is required, no plain reply can win."""
    if not tools:
        return question
    choice = read_tool_choice(tool_choice, tools)
    answer = question.answer if choice in (None, "auto", "none") else _ToolCallsOnly()
    return replace(question, tools=tools, tool_choice=choice, answer=answer)


def is_server_tool(tool: object) -> bool:
    """Tell a tool that the provider runs, such as its web search, from a function or a schema."""
    if not isinstance(tool, Mapping) or tool.keys() & {"function", "title", "properties"}:
        return False
    return tool.get("type") not in ("function", "object", None) or tool.keys().isdisjoint(
        {"type", "name", "toolSpec"}
    )


def read_tool_choice(given: object, tools: Tools) -> str | None:
    """Convert any provider's tool choice to "auto", "none", "required" or a tool's name."""
    match given:
        case None | False:
            return None
        case True | "any" | "required":
            return "required"
        case {"function": {"name": name}} | {"name": name} | {"type": name}:
            return read_tool_choice(name, tools)
    names = [tool.get("function", tool).get("name", tool.get("type")) for tool in tools]
    if isinstance(given, str) and given in ("auto", "none", *names):
        return given
    raise ConfigError(
        f"tool_choice must be 'auto', 'any', 'none' or one of the tools {names}, not {given!r:.80}."
    )


class _ToolCallsOnly(AnswerType[None]):
    """Reads no plain reply and adds no instruction, for requests that require a tool call."""

    def __init__(self) -> None:
        super().__init__(instruction=None)

    def read(self, text: str) -> None:
        return None


# Text from here on may be left out of the reply, so it waits for the end of the sample.
_HELD_TO_THE_END = r"""(?x) (?i: (?:\b(?:the|my)\ )? (?:\b(?:final|short)\ )? \banswer[*_ ]{0,3}: )
    | NOT\\?[_ -]IN\\?[_ -]CONTEXT"""
# These last characters may yet turn into such text, or into a thinking tag.
_UNFINISHED = r"""(?x) (?i: (?:\b(?:the|my)\ )? (?:\b(?:final|short)\ )? ) (?:NOT\ (?:IN\ )?)?
    [!-~◁▷]{0,60} \Z"""
_LEAD_IN = " \t\n>#*_`-"


@runtime_checkable
class StreamingBackend(Protocol):
    """Yields a sample's text as it comes, and last a Batch with that sample and its usage.

    If the stream fails to open, nothing is yielded. The engine then draws the sample, with its
    retries and its handling of refused parameters, and reports any error that remains.
    """

    def stream(self, request: Request) -> Iterator[str | Batch]: ...


def check_stream_first(voter: Voter) -> None:
    """Raise ConfigError if the Voter would edit a reply, which a streamed reply does not allow."""
    if (claims := config_of(voter).claims) and claims.unsupported == "drop":
        raise ConfigError(
            "stream_first shows a claim before it is checked, so it cannot be dropped. Use "
            "ClaimCheck(unsupported='flag'), or leave stream_first off."
        )


def plain_voter(voter: Voter, **changes: Any) -> Voter:
    """Return a Voter that takes one sample of the first model, and neither checks nor logs it."""
    unused = dict.fromkeys(("claims", "calibration", "min_confidence", "reader", "verify", "log"))
    return voter.replace(models=voter.models[0], strategy=MajorityVote(1), **unused | changes)


class PlainSample:
    """One sample, streamed as it is written. `voter` reads it, or draws one if none came.

    It does no I/O. `ChatCall.stream` gives it each piece from the model, and then asks its `voter`
    its `question` until it has a `reply`.
    """

    def __init__(
        self, voter: Voter, question: Question, show: Callable[[Result[Any]], ShownReply]
    ) -> None:
        self.voter, self.question, self._show = voter, question, show
        self.reply: ShownReply | None = None
        self._shown = ""

    def add(self, piece: str | Batch) -> str:
        """Take the next piece from the model, and return the text that can be shown now."""
        if isinstance(piece, Batch):
            self._keep(piece.samples, piece.usage)
            return ""
        self._shown += piece
        return piece

    def take(self, result: Result[Any]) -> str:
        """Take the Result of `question`, and return the rest of the text to show."""
        self.reply = replace(self._show(result), streamed=True)
        return "" if self._shown else self.reply.text

    def _keep(self, samples: Sequence[Sample[Any]], usage: Usage) -> None:
        self.question = with_prior(replace(self.question, samples=samples[:1]), usage=(usage,))


class FirstSample(PlainSample):
    """A sample that is shown as a reply would be, and then put to the vote."""

    def __init__(self, voter: Voter, question: Question, policy: ReplyPolicy) -> None:
        check_stream_first(voter)
        alone = plain_voter(voter, answer=voter.answer)
        super().__init__(alone, with_prior(question, is_plain=True), self._verdict)
        self._judging, self._policy = voter, policy
        self._answer = question.answer or voter.answer
        self._as_written = adds_nothing(self._answer)
        self._pending, self._held = "", False

    def add(self, piece: str | Batch) -> str:
        if isinstance(piece, Batch) or self._as_written:
            return super().add(piece)
        if self._held:
            return ""
        self._pending += piece
        # The bars keep the white space at both ends. The last is lost inside a thinking block.
        text = visible(f"|{self._pending}|")
        if len(text) < 2 or not text.endswith("|"):
            return ""
        text = text.removeprefix("|")[:-1]
        text = text if self._shown else text.lstrip()
        held = re.search(_HELD_TO_THE_END, text)
        self._held = held is not None
        end = held or re.compile(_UNFINISHED).search(text, max(0, len(text) - 80))
        ready = text[: end.start() if end else None].rstrip(_LEAD_IN)
        self._pending = text[len(ready) :]
        return super().add(ready)

    def take(self, result: Result[Any]) -> str:
        rest = ""
        if self.voter is not self._judging:
            self._keep(result.samples, result.usage)
            self._alone, rest = result, super().add(self._rest(result))
            if not result.abstained:
                question = with_prior(self.question, reply=self._shown, is_plain=False)
                # A reply whose claims are checked must not bear itself out.
                samples = () if config_of(self._judging).claims else question.samples
                self.voter, self.question = self._judging, replace(question, samples=samples)
                return rest
        super().take(result)
        return rest

    def _rest(self, alone: Result[Any]) -> str:
        """Return what is left to show of the sample, now that it is whole."""
        shown = self._shown
        policy = replace(self._policy, own_words=True) if shown else self._policy
        whole = policy.show(alone, self._answer).text
        if alone.abstained and not self._as_written and not whole.startswith(shown):
            # An unreadable reply that has begun is finished, as a plain call would finish it.
            whole = re.split(_HELD_TO_THE_END, visible(alone.samples[0].text))[0].rstrip(_LEAD_IN)
        if whole.startswith(shown):
            return whole[len(shown) :]
        _, found, rest = whole.partition(shown[-40:])
        return "" if self._as_written else rest if found else f"\n\n{whole}"

    def _verdict(self, result: Result[Any]) -> ShownReply:
        sample = None if result.abstained else self._alone.samples[0]
        return ShownReply(self._shown, (), vote_metadata(result, self._answer), result, sample)
