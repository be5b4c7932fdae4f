"""VotiveMiddleware, which votes before an agent runs one of the tools that it guards."""

from __future__ import annotations

import json
import warnings
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, cast

from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    InterruptOnConfig,
    ModelRequest,
    ModelResponse,
)
from langchain.agents.structured_output import (
    AutoStrategy,
    OutputToolBinding,
    ProviderStrategy,
    ProviderStrategyBinding,
    ToolStrategy,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool

from langchain_votive.backend import (
    LangChainBackend,
    Model,
    Voters,
    areport_other_backends,
    as_batch,
    component_fields,
    report_other_backends,
)
from langchain_votive.chat_model import tool_settings
from langchain_votive.messages import as_message, as_question, from_langchain, to_langchain
from votive import BackendError, Batch, ConfigError, FunctionBackend, Lead, MajorityVote, Result
from votive.answers.semantic.answer import WholeReply
from votive.answers.structured import Structured
from votive.chat.call import ChatCall
from votive.chat.replies import ABSTAIN_MESSAGE, ReplyPolicy
from votive.chat.shadow import checked_share, picked, queue_vote
from votive.judging import shortened
from votive.question import Mode, checked_compare
from votive.sample import Usage
from votive.voter import Voter, config_of, lenient

# A call passes with 7 votes of 7, 11 of 12 or 16 of 18. One that the model makes half of the time
# does so in about 2% of votes, and one that it makes 95% of the time in 96%.
_STRATEGY = MajorityVote(20, stop=Lead(7))
_MIN_CONFIDENCE = 0.85
_MOST_MODELS = 8
_MOST_SHOWN, _LONGEST_SHOWN = 5, 600

# Keys of a step's `response_metadata`, which the checkpoint keeps.
_OVERRULED = "overruled_tools"
_VOTE_ERROR = "vote_error"
# The warnings that tell a person of no error, or of one that is shown already.
_NO_ERROR = ("tie", "temperature_ignored", "seed_ignored", "usage_missing", "verifier_failed")

_Format = ToolStrategy[Any] | ProviderStrategy[Any] | None


class VotiveMiddleware(HumanInTheLoopMiddleware[Any, Any, Any]):
    """Lets an agent make one plain call a step, and votes only if it would run one of `tools`.

    The agent's own model votes, unless `voter` is given, and the plain call counts as a sample.
    `verify` checks the winning call in one more request: True, False, or the model to ask. Any of
    the Voter's arguments may follow. Below `min_confidence` (0.85), `on_unsure` decides:
    "interrupt" asks a person to approve, edit or reject the call, and "decline" ends the turn with
    `abstain_message`. Once a person has edited or rejected a call, that tool asks every time until
    the user's next message. List it last, so that it sees the request as the model does.

    With `shadow`, every call runs unasked, and that share of them is voted on in the background.
    """

    def __init__(
        self,
        tools: Sequence[str | BaseTool | Callable[..., Any]],
        voter: Voters | None = None,
        *,
        on_unsure: Literal["interrupt", "decline"] = "interrupt",
        verify: Model | bool = True,
        compare: Mapping[str, Mode] | None = None,
        abstain_message: str = ABSTAIN_MESSAGE,
        own_words: bool | None = None,
        shadow: float | None = None,
        **options: Any,
    ) -> None:
        if on_unsure not in ("interrupt", "decline"):
            raise ConfigError(f"on_unsure must be 'interrupt' or 'decline', not {on_unsure!r:.80}.")
        self._guarded = _tool_names(tools)
        self._on_unsure = on_unsure
        self._policy = ReplyPolicy(abstain_message, own_words)
        self._compare = checked_compare(compare)
        if verify is not True or not (isinstance(voter, Voter) and config_of(voter).verify):
            options["verify"] = verify
        self._uses_agents_model = voter is None
        # The agent's model is not known yet, but the other arguments can be checked now.
        models = FunctionBackend(lambda messages, temperature: "") if voter is None else voter
        if voter is None and options.get("calibration"):
            options["calibration"] = lenient(options["calibration"])
        self._voter = _for_guarding(models, options)
        self._shadow = checked_share(shadow, self._voter)
        self._backends: dict[int, LangChainBackend] = {}
        review = InterruptOnConfig(
            allowed_decisions=["approve", "edit", "reject"],
            when=lambda request: _needs_person(
                _reply_in(request.state["messages"]), request.tool_call
            ),
            description=_describe,
        )
        # The pause comes when the tool starts. The vote is in the checkpoint by then, so a resume
        # neither repeats it nor changes the call.
        guarded = self._guarded if shadow is None else ()
        super().__init__(dict.fromkeys(guarded, review), interrupt_mode="per_call")

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        response, call = self._prepare(request, handler(request))
        if call is None:
            return response
        try:
            result = call.voter.ask(call.question)
        except BackendError as error:
            return self._without_vote(response, error)
        report_other_backends(call.voter, call.question, result)
        return self._outcome(request, response, call, result)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        response, call = self._prepare(request, await handler(request))
        if call is None:
            return response
        try:
            result = await call.voter.aask(call.question)
        except BackendError as error:
            return self._without_vote(response, error)
        await areport_other_backends(call.voter, call.question, result)
        return self._outcome(request, response, call, result)

    def _prepare(
        self, request: ModelRequest[Any], response: ModelResponse[Any]
    ) -> tuple[ModelResponse[Any], ChatCall | None]:
        """Return the plain call's response with its notes, and the vote to hold now, if any."""
        self._warn_of_unknown_tools(request)
        if (first := _reply_in(response.result)) is None:
            return response, None
        if overruled := self._overruled(request.state["messages"]):
            response = _noted(response, {_OVERRULED: sorted(overruled)})
        if not any(call["name"] in self._guarded - overruled for call in first.tool_calls):
            return response, None
        if self._shadow is None:
            return response, self._vote_on(request, first)
        asked = request.override(messages=list(request.messages))

        def later() -> tuple[ChatCall, Batch]:
            call, plain = self._vote_on(asked, first), as_batch([first], asked.model)
            return call, plain if call.question.samples else Batch(plain.samples, Usage())

        return _noted(response, queue_vote(picked(self._shadow), later)), None

    def _overruled(self, messages: Sequence[BaseMessage]) -> frozenset[str]:
        """Find the guarded tools whose calls a person has edited or rejected in this turn.

        Each reply hands the list on to the next, so it outlasts the summarising of older messages.
        """
        users = (at for at, each in enumerate(messages) if isinstance(each, HumanMessage))
        turn = messages[max(users, default=-1) + 1 :] if self._shadow is None else ()
        # A rejection has the status of an error. Asking again after a real error does no harm.
        refused = {
            each.tool_call_id
            for each in turn
            if isinstance(each, ToolMessage)
            and (each.status == "error" or str(self.edit_notice) in each.text)
        }
        tools: set[str] = set()
        for reply in (each for each in turn if isinstance(each, AIMessage)):
            asked = (c for c in reply.tool_calls if c["id"] in refused and _needs_person(reply, c))
            tools.update(reply.response_metadata.get(_OVERRULED, ()), (c["name"] for c in asked))
        return self._guarded & tools

    def _without_vote(self, response: ModelResponse[Any], error: Exception) -> ModelResponse[Any]:
        if self._on_unsure == "decline":
            response = ModelResponse([AIMessage(self._policy.abstain_message)])
        return _noted(response, {"abstained": True, _VOTE_ERROR: str(error)})

    def _vote_on(self, request: ModelRequest[Any], first: AIMessage) -> ChatCall:
        backend = self._backend(request.model)
        voter = self._voter.replace(models=backend) if self._uses_agents_model else self._voter
        is_sample = voter.models[0].name == backend.name
        system = [request.system_message] if request.system_message else []
        # The vote must send the prompt and tools of the plain call, or signed thinking is refused.
        form = _response_format(request)
        answer: Any = WholeReply()
        if isinstance(form, ProviderStrategy):
            answer = Structured(form.schema_spec.json_schema, instruction=None)
        question = replace(
            as_question([*system, *request.messages], {"answer": answer}),
            samples=as_batch([first], request.model).samples if is_sample else (),
        )
        outputs = [output.tool for output in _output_tools(form).values()]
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
        first = cast(AIMessage, _reply_in(response.result))
        shown = call.show(result)
        message = as_message(call, shown)
        unsure = result.abstained and not (
            result.abstain_reason == "declined"
            and result.confidence >= (config_of(call.voter).min_confidence or 0)
        )
        if unsure and self._on_unsure == "interrupt":
            # A person reviews the leading sample, if that calls a guarded tool.
            leader = call.policy.show_leader(result, call.answer, one_call=call.one_call)
            is_close = result.abstain_reason in ("low_confidence", "uncalibrated")
            proposes = is_close and any(each.name in self._guarded for each in leader.tool_calls)
            message = as_message(call, leader) if proposes else first
        if message.tool_calls and _actions(message) == _actions(first):
            message = first  # it has been streamed, and holds all that its provider needs back
        elif message.tool_calls and result.winner is not None:
            message = _with_reasoning(message, result.winner.extra, first)
        overruled = {k: v for k, v in first.response_metadata.items() if k == _OVERRULED}
        message = message.model_copy(
            update={
                "name": first.name,
                # Summarisation reads this as the size of the context, so it stays that of one call.
                "usage_metadata": first.usage_metadata,
                "response_metadata": {**message.response_metadata, **shown.metadata, **overruled},
            }
        )
        if message.id == first.id and first.id is not None:
            others = [m for m in response.result if m is not first]
            return replace(response, result=[message, *others])
        if result.abstained and not message.tool_calls:
            return ModelResponse([message])
        return _with_output(_response_format(request), message)

    def _backend(self, model: BaseChatModel) -> LangChainBackend:
        """Reuse each model's backend, which has learned its server's limits."""
        if (known := self._backends.get(id(model))) is None:
            if len(self._backends) >= _MOST_MODELS:
                self._backends.clear()
            # The backend holds the model, so no other can take its id.
            known = self._backends.setdefault(id(model), LangChainBackend(model))
        return known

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


def _for_guarding(models: Voters, options: dict[str, Any]) -> Voter:
    """Build the Voter, with a guard's strategy and threshold where the user chose none."""
    threshold = {name: options.pop(name) for name in options.keys() & {"min_confidence"}}
    voter: Voter = component_fields(models, options, ())["voter"]
    config = config_of(voter)
    if "strategy" in config.defaults and len(voter.models) == 1 and not config.calibration:
        config = config_of(voter := voter.replace(strategy=_STRATEGY))
    if not threshold and config.min_confidence is None:
        # A vote that is too short for the usual threshold has to be unanimous.
        threshold["min_confidence"] = min(_MIN_CONFIDENCE, config.highest_confidence(verified=None))
    return voter.replace(**threshold)


def _tool_names(tools: object) -> frozenset[str]:
    listed = tools if isinstance(tools, list | tuple | set | frozenset) else [tools]
    names = [getattr(tool, "name", None) or getattr(tool, "__name__", tool) for tool in listed]
    if not names or not all(isinstance(name, str) for name in names):
        raise ConfigError(
            f"The first argument is the tools to guard, or their names, not {tools!r:.80}."
        )
    return frozenset(map(str, names))


def _reply_in(messages: Sequence[BaseMessage]) -> AIMessage | None:
    return next((m for m in reversed(messages) if isinstance(m, AIMessage)), None)


def _noted(response: ModelResponse[Any], metadata: dict[str, Any]) -> ModelResponse[Any]:
    reply = cast(AIMessage, _reply_in(response.result))
    noted = reply.model_copy(update={"response_metadata": reply.response_metadata | metadata})
    return replace(response, result=[noted if m is reply else m for m in response.result])


def _with_reasoning(message: AIMessage, extra: Mapping[str, Any], first: AIMessage) -> AIMessage:
    """Give the winning call its own reasoning blocks, if the agent's provider wrote them."""
    turn = replace(from_langchain(message), extra=extra)
    native = to_langchain(turn, first.response_metadata.get("model_provider", ""))
    metadata = {"response_metadata": message.response_metadata | native.response_metadata}
    return cast(AIMessage, native.model_copy(update=metadata))


def _actions(message: AIMessage) -> list[tuple[str, dict[str, Any]]]:
    return [(call["name"], call["args"]) for call in message.tool_calls]


def _response_format(request: ModelRequest[Any]) -> _Format:
    """Choose between the provider's structured output and a tool, as the agent does."""
    given: Any = request.response_format
    if isinstance(given, ToolStrategy | ProviderStrategy | None):
        return given
    from langchain.agents.factory import _supports_provider_strategy

    schema = given.schema if isinstance(given, AutoStrategy) else given
    native = _supports_provider_strategy(request.model, tools=request.tools)
    return ProviderStrategy(schema) if native else ToolStrategy(schema)


def _output_tools(form: _Format) -> dict[str, OutputToolBinding[Any]]:
    """Return the tools through which the agent gives its structured response."""
    specs = form.schema_specs if isinstance(form, ToolStrategy) else ()
    return {spec.name: OutputToolBinding.from_schema_spec(spec) for spec in specs}


def _with_output(form: _Format, message: AIMessage) -> ModelResponse[Any]:
    """Wrap the vote's message, and parse it if it is the agent's structured response."""
    if isinstance(form, ProviderStrategy) and not message.tool_calls:
        parsed = ProviderStrategyBinding.from_schema_spec(form.schema_spec).parse(message)
        return ModelResponse([message], parsed)
    outputs = _output_tools(form)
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


def _needs_person(reply: AIMessage | None, call: ToolCall) -> bool:
    """A guarded call needs a person unless a vote confirmed it, so also if none was held."""
    metadata = reply.response_metadata if reply else {}
    return metadata.get("abstained") is not False or call["name"] in metadata.get(_OVERRULED, ())


def _describe(tool_call: ToolCall, state: Any, runtime: object) -> str:
    reply, name = _reply_in(state["messages"]), tool_call["name"]
    metadata = reply.response_metadata if reply else {}
    if name in metadata.get(_OVERRULED, ()):
        return f"An earlier call to {name} was edited or rejected, so each new one needs approval."
    if (vote := metadata.get("vote")) is None:
        return f"No vote was held on this call to {name}. {metadata.get(_VOTE_ERROR, '')}".strip()
    return "\n".join(_findings(name, vote))


def _findings(name: str, vote: Mapping[str, Any]) -> Iterator[str]:
    """Say why a vote did not pass. A model's words are quoted, so they cannot add a line."""
    yield f"This call to {name} was not confirmed: it has confidence {vote['confidence']:.2f}."
    candidates, drawn = vote["candidates"], sum(each["samples"] for each in vote["rounds"])
    for candidate in candidates[:_MOST_SHOWN]:
        did = _quoted(answer) if (answer := candidate["answer"]) else "no call"
        yield f"{candidate['votes']} of {drawn} samples: {did}"
    if rest := candidates[_MOST_SHOWN:]:
        yield f"{sum(candidate['votes'] for candidate in rest)} more did something else."
    if (found := vote["verification"]) and found["score"] is None:
        yield f"Error: {_quoted(found['problem'])}"
    elif found:
        problem = f" Its problem: {_quoted(found['problem'])}" if found["problem"] else ""
        yield f"The verifier scores the leader {found['score']:.2f}.{problem}"
    for warning in vote["warnings"]:
        if warning["code"] not in _NO_ERROR:
            yield f"Warning: {_quoted(warning['message'])}"


def _quoted(value: object) -> str:
    half = _LONGEST_SHOWN // 2
    return shortened(json.dumps(value, ensure_ascii=False), half, half)
