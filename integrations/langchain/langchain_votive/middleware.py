"""VotiveMiddleware, which votes before an agent runs one of the tools that it guards."""

from __future__ import annotations

import dataclasses
import threading
import warnings
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, cast

from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    InterruptOnConfig,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain.agents.structured_output import OutputToolBinding, ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool

from langchain_votive.backend import LangChainBackend, as_batch
from langchain_votive.messages import as_question
from langchain_votive.replies import as_message
from langchain_votive.schemas import tool_settings
from langchain_votive.usage import areport_other_backends, report_other_backends
from langchain_votive.voters import Voters, component_fields
from votive import ConfigError, FunctionBackend, Question, Result, Voter
from votive.chat.call import AnyReply, ChatCall
from votive.chat.replies import ABSTAIN_MESSAGE, ReplyPolicy
from votive.voter import config_of

_MIN_CONFIDENCE = 0.7
_MOST_MODELS = 8


class VotiveMiddleware(HumanInTheLoopMiddleware[Any, Any, Any]):
    """Lets an agent make one plain call a step, and votes only if it would run one of `tools`.

    The agent's own model votes, unless `voter` is given, and the plain call counts as a sample.
    Any of the Voter's arguments may follow. Below `min_confidence` (0.7), `on_unsure` decides:
    "interrupt" asks a person to approve, edit or reject the call, and "decline" ends the turn with
    `abstain_message`. List it last, so that it sees the request as the model does.
    """

    def __init__(
        self,
        tools: Sequence[str | BaseTool | Callable[..., Any]],
        voter: Voters | None = None,
        *,
        on_unsure: Literal["interrupt", "decline"] = "interrupt",
        compare: Mapping[str, str] | None = None,
        abstain_message: str = ABSTAIN_MESSAGE,
        own_words: bool | None = None,
        **options: Any,
    ) -> None:
        if on_unsure not in ("interrupt", "decline"):
            raise ConfigError(f"on_unsure must be 'interrupt' or 'decline', not {on_unsure!r:.80}.")
        self._guarded = _tool_names(tools)
        self._on_unsure = on_unsure
        self._policy = ReplyPolicy(abstain_message, own_words)
        self._compare = Question("-", compare=cast(Any, compare)).compare
        if not isinstance(voter, Voter) or config_of(voter).min_confidence is None:
            options.setdefault("min_confidence", _MIN_CONFIDENCE)
        self._uses_agents_model = voter is None
        # The agent's model is not known yet, but the other arguments can be checked now.
        models = FunctionBackend(lambda messages, temperature: "") if voter is None else voter
        self._voter: Voter = component_fields(models, options, ())["voter"]
        self._backends: dict[int, tuple[BaseChatModel, LangChainBackend]] = {}
        self._lock = threading.Lock()
        review = InterruptOnConfig(
            allowed_decisions=["approve", "edit", "reject"],
            when=_unconfirmed,
            description=_describe,
        )
        # The pause comes when the tool starts. The vote is in the checkpoint by then, so a resume
        # neither repeats it nor changes the call.
        super().__init__(dict.fromkeys(self._guarded, review), interrupt_mode="per_call")

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        response = handler(request)
        if (call := self._vote_on(request, response)) is None:
            return response
        result = call.voter.ask(call.question)
        report_other_backends(call.voter, call.question, result)
        return self._outcome(request, response, call, result)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        response = await handler(request)
        if (call := self._vote_on(request, response)) is None:
            return response
        result = await call.voter.aask(call.question)
        await areport_other_backends(call.voter, call.question, result)
        return self._outcome(request, response, call, result)

    def _vote_on(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> ChatCall | None:
        """Prepare the vote, or return None if the plain call runs no guarded tool."""
        self._warn_of_unknown_tools(request)
        first = _reply_in(response)
        if first is None or not any(call["name"] in self._guarded for call in first.tool_calls):
            return None
        backend = self._backend(request.model)
        voter = self._voter.replace(models=backend) if self._uses_agents_model else self._voter
        is_sample = voter.models[0].name == backend.name
        system = [request.system_message] if request.system_message else []
        question = dataclasses.replace(
            as_question([*system, *request.messages], {"answer": AnyReply()}),
            samples=as_batch(first, request.model).samples if is_sample else (),
        )
        outputs = [output.tool for output in _output_tools(request).values()]
        settings = {
            **request.model_settings,
            **tool_settings([*request.tools, *outputs], request.model_settings.get("strict")),
            "tool_choice": "any" if outputs else request.tool_choice,
            "compare": self._compare,
            "claims": None,
            "strict": None,
        }
        return ChatCall.build(voter, question, settings, self._policy)

    def _outcome(
        self,
        request: ModelRequest[Any],
        response: ModelResponse[Any],
        call: ChatCall,
        result: Result[Any],
    ) -> ModelResponse[Any]:
        first = cast(AIMessage, _reply_in(response))
        shown = call.show(result)
        message = as_message(call, shown)
        unsure = shown.result.abstained and not (
            shown.result.abstain_reason == "declined"
            and result.confidence >= (config_of(call.voter).min_confidence or 0)
        )
        if unsure and self._on_unsure == "interrupt":
            message = self._proposal(call, shown.result) or first
        if message.tool_calls and _actions(message) == _actions(first):
            message = first  # it has been streamed, and holds all that its provider needs back
        message = message.model_copy(
            update={
                "name": first.name,
                # Summarisation reads this as the size of the context, so it stays that of one call.
                "usage_metadata": first.usage_metadata,
                "response_metadata": {**message.response_metadata, **shown.metadata},
            }
        )
        if message.id == first.id and first.id is not None:
            others = [m for m in response.result if m is not first]
            return dataclasses.replace(response, result=[message, *others])
        return _with_output(request, message)

    def _proposal(self, call: ChatCall, result: Result[Any]) -> AIMessage | None:
        """Return the leading sample of an unsure vote, if it calls a guarded tool."""
        leader = result.winner if result.abstain_reason == "low_confidence" else None
        if leader is None or not any(each.name in self._guarded for each in leader.tool_calls):
            return None
        return as_message(call, call.propose(result))

    def _backend(self, model: BaseChatModel) -> LangChainBackend:
        """Reuse each model's backend, which has learned its server's limits."""
        with self._lock:
            if id(model) not in self._backends:
                if len(self._backends) == _MOST_MODELS:
                    del self._backends[next(iter(self._backends))]
                self._backends[id(model)] = (model, LangChainBackend(model))
            return self._backends[id(model)][1]

    def _warn_of_unknown_tools(self, request: ModelRequest[Any]) -> None:
        offered = {
            tool.name if isinstance(tool, BaseTool) else tool.get("function", tool).get("name", "")
            for tool in request.tools
        }
        if unknown := sorted(self._guarded - offered):
            warnings.warn(
                f"VotiveMiddleware guards {unknown}, but the model's tools are {sorted(offered)}.",
                stacklevel=2,
            )


def _tool_names(tools: object) -> frozenset[str]:
    listed = tools if isinstance(tools, list | tuple | set | frozenset) else [tools]
    names = [getattr(tool, "name", None) or getattr(tool, "__name__", tool) for tool in listed]
    if not names or not all(isinstance(name, str) for name in names):
        raise ConfigError(
            f"The first argument is the tools to guard, or their names, not {tools!r:.80}."
        )
    return frozenset(map(str, names))


def _reply_in(response: ModelResponse[Any]) -> AIMessage | None:
    return next((m for m in reversed(response.result) if isinstance(m, AIMessage)), None)


def _actions(message: AIMessage) -> list[tuple[str, dict[str, Any]]]:
    return [(call["name"], call["args"]) for call in message.tool_calls]


def _output_tools(request: ModelRequest[Any]) -> dict[str, OutputToolBinding[Any]]:
    """Offer the agent's `response_format` as tools, so that samples can choose to finish."""
    strategy = request.response_format
    if strategy is None:
        return {}
    if not isinstance(strategy, ToolStrategy):
        schema: Any = getattr(strategy, "schema", strategy)
        strategy = ToolStrategy(schema)
    return {spec.name: OutputToolBinding.from_schema_spec(spec) for spec in strategy.schema_specs}


def _with_output(request: ModelRequest[Any], message: AIMessage) -> ModelResponse[Any]:
    """Wrap the vote's message, and parse it if it is the agent's structured response."""
    outputs = _output_tools(request)
    response: ModelResponse[Any] = ModelResponse([message])
    for call in message.tool_calls:
        if call["name"] in outputs:
            answer = ToolMessage("", tool_call_id=call["id"], name=call["name"])
            try:
                response.structured_response = outputs[call["name"]].parse(call["args"])
                answer.content = f"Returning structured response: {response.structured_response}"
            except ValueError as error:
                answer.content, answer.status = f"Error: {error}", "error"
            response.result.append(answer)
    return response


def _vote_in(state: Any) -> Mapping[str, Any]:
    replies = (m for m in reversed(state["messages"]) if isinstance(m, AIMessage))
    return next((reply.response_metadata for reply in replies), {})


def _unconfirmed(request: ToolCallRequest) -> bool:
    """A guarded call needs a person unless a vote confirmed it, so also if none was held."""
    return _vote_in(request.state).get("abstained") is not False


def _describe(tool_call: ToolCall, state: Any, runtime: object) -> str:
    if (vote := _vote_in(state).get("vote")) is None:
        return f"No vote was held on this call to {tool_call['name']}."
    votes = ", ".join(str(candidate["votes"]) for candidate in vote["candidates"])
    return (
        f"The vote did not confirm this call to {tool_call['name']}. The votes were {votes or 0} "
        f"of {vote['evidence']['samples']:g}, and the leader's confidence {vote['confidence']:.2f}."
    )
