"""Any LangChain chat model as a source of samples, drawn whole or streamed for `stream_first`."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, UsageMetadata
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import Runnable, ensure_config

from langchain_votive.bound_model import BoundModel, portable, turn_off_retries
from langchain_votive.callbacks import add_to_counters, by_name, usage_event
from langchain_votive.messages import as_sample, keep_reasoning, logprobs_of, to_langchain
from votive import Backend, Batch, Draw, Price, Question, Request, Result, Usage, Voter
from votive.adapters import Failure, Feature, ParameterSupport, ProviderBackend, QuestionState
from votive.backends.parameters import Route
from votive.backends.prompt_cache import is_worth_caching
from votive.backends.provider import adapted, common_options, is_server_client
from votive.backends.replies import Reply, nested, read_usage
from votive.chat.arguments import build_voter
from votive.chat.replies import usage_by_model
from votive.errors.client import error_chain

ChatModel = Runnable[LanguageModelInput, BaseMessage]
Model = ChatModel | Backend[Any] | str
Voters = Voter | Model | Sequence[Model]
_Arguments = dict[str, Any]

_SHAPES_THE_REPLY = ("tools", "tool_choice", "parallel_tool_calls", "response_format", "format")


class _Question(QuestionState):
    """One question, with the model and the messages that its requests use."""

    def __init__(self, request: Request, bound: BoundModel) -> None:
        super().__init__(request)
        self.bound, self.provider = bound, bound.provider
        self.messages = [to_langchain(turn, self.provider) for turn in request.messages]
        if bound.uses_responses_api:
            self.route = Route.of("responses")
        self.own_temperature = next(iter(bound.given("temperature")), None)
        # Some clients raise when they are given a temperature that they will not send.
        self.left_out |= bound.ignored & {"temperature"}
        if not _takes_n(bound):
            self.left_out.add("n")
        if not (bound.uses_chat_completions or bound.has_logprobs_field):
            self.left_out.add("logprobs")

    @cached_property
    def _on_responses_api(self) -> BoundModel:
        return self.bound.on_responses_api()

    def call(self, parameters: Mapping[str, Any]) -> tuple[BoundModel, dict[str, Any]]:
        """Return the model for one request, and the arguments of its `generate`."""
        bound = self._on_responses_api if "api" in parameters else self.bound
        bound, config, messages = bound.with_parameters(parameters), bound.config, self.messages
        if "cache_markers" in parameters:
            messages = [to_langchain(t, self.provider, marked=True) for t in self.request.messages]
        return bound, {
            **bound.arguments,
            **{name: config.get(name) for name in ("callbacks", "metadata", "run_name")},
            "messages": [messages],
            "stop": parameters.get("stop"),
            # LangGraph keeps runs with this tag out of its message stream.
            "tags": [*config.get("tags", ()), "nostream"],
        }


class LangChainBackend(ProviderBackend[_Question]):
    """Makes a LangChain chat model a voter. `concurrency` is the most requests in flight.

    The vote's temperature and seed replace the model's own, on a copy; where the temperature cannot
    be applied, the Result warns. LangChain's cache is bypassed. Whatever was added with `bind`,
    `bind_tools` or `with_config` is kept. The other options are those of `OpenAIBackend`.
    """

    def __init__(
        self,
        model: ChatModel,
        name: str | None = None,
        *,
        concurrency: int | None = None,
        price: Price | None = None,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        warm_cache: bool = True,
        logprobs: bool = False,
    ) -> None:
        self._source = model
        self._bound = bound = self._private()
        chat = bound.model
        self.name = name or bound.name
        self.supports = _features(bound)
        # Weights in this process are not safe to run from several threads.
        self.concurrency = 1 if bound.is_pipeline or hasattr(chat, "model_path") else None
        self.expects_usage = is_server_client(type(chat).model_fields)
        self.configure(bound.name, chat, **common_options(locals()))
        has_both_apis = getattr(chat, "use_responses_api", False) is None  # and none was chosen
        self.parameter_support = ParameterSupport(
            token_limits=bound.token_limits,
            max_n=None if _takes_n(bound) else 1,
            route=Route.of("auto" if has_both_apis else "chat"),
            cache_parameters=frozenset({"cache_markers", "prompt_cache_key"}),
        )
        # An agent's `response_format` should then not be a tool, since Claude may not be forced.
        takes_schema = (chat.profile or {}).get("structured_output")
        self.needs_native_schema = bool(takes_schema) and "output_config" in type(chat).model_fields

    @property
    def context_window(self) -> int | None:
        model = self._bound.model
        sizes = (getattr(model, name, None) for name in ("num_ctx", "n_ctx"))
        return next(filter(None, sizes), (model.profile or {}).get("max_input_tokens"))

    @property
    def sampling(self) -> Mapping[str, object]:
        bound = self._current
        return {**bound.sampling, "model": None if bound.name == self.name else bound.name}

    def open(self, request: Request) -> _Question:
        bound = self._current.with_arguments(request.provider_settings)
        if request.purpose == "judge":
            plain = {k: v for k, v in bound.arguments.items() if k not in _SHAPES_THE_REPLY}
            bound = replace(bound, arguments=plain)
        if request.tools and request.tool_choice != "none":
            bound = bound.with_tools(request.tools, request.tool_choice)
        arguments = dict(bound.arguments)
        given = (arguments.pop("stop", None), request.stop, getattr(bound.model, "stop", None))
        stop = [s for part in given for s in ([part] if isinstance(part, str) else part or ())]
        bound = replace(bound, arguments=arguments)
        if given[-1]:
            bound = bound.copy(stop=None)  # ChatOllama refuses to have both
        own = (arguments, nested(bound.model, "model_kwargs"))
        to_claude = bound.provider == "anthropic" and "cache_control" not in str(own)
        sent = adapted(self, replace(request, stop=tuple(stop)), to_claude=to_claude)
        state = _Question(sent, bound)
        if self.parameter_support.uses_responses(state):
            state.left_out.add("logprobs")  # the client drops them from this API's replies
        if bound.uses_responses_api is None and not (to_claude and is_worth_caching(self, request)):
            state.left_out.add("prompt_cache_key")
        return state

    def send(self, state: _Question, parameters: Mapping[str, Any], draw: Draw) -> Reply | Failure:
        bound, arguments = state.call(parameters)
        try:
            result = bound.model.generate(**arguments)
        except Exception as error:
            return Failure.from_exception(error, {**vars(bound.model), **arguments})
        return self._read(result, state, bound)

    async def asend(
        self, state: _Question, parameters: Mapping[str, Any], draw: Draw
    ) -> Reply | Failure:
        if self._owns_loop():
            bound, arguments = state.call(parameters)
            try:
                result = await bound.model.agenerate(**arguments)
            except Exception as error:
                if not _is_from_another_loop(error):
                    return Failure.from_exception(error, {**vars(bound.model), **arguments})
            else:
                return self._read(result, state, bound)
        return await super().asend(state, parameters, draw)

    def stream(self, request: Request) -> Iterator[str | Batch]:
        """Stream from the model as the user set it up, with its own temperature."""
        bound = BoundModel.of(self._source).copy(cache=False)
        if "stream_usage" in type(bound.model).model_fields:
            bound = bound.copy(stream_usage=True)
        if request.max_tokens is not None:
            bound = bound.tuned(max_tokens=request.max_tokens)
        stop = {"stop": list(request.stop)} if request.stop else {}
        arguments = {**bound.with_arguments(request.provider_settings).arguments, **stop}
        messages = [to_langchain(turn, bound.provider) for turn in request.messages]
        chunks = []
        try:
            for chunk in bound.model.stream(messages, bound.config, **arguments):
                chunks.append(chunk)
                yield str(chunk.text)
        except Exception:
            if chunks:
                raise
        else:
            yield as_batch(chunks, bound.model)

    @property
    def _current(self) -> BoundModel:
        return self._private() if self._bound.configurable else self._bound

    def _private(self) -> BoundModel:
        """Copy the model with its cache and retries off, and streaming too unless asked for."""
        bound = BoundModel.of(self._source)
        bound = bound.copy(cache=False, disable_streaming=not bound.streams)
        if not turn_off_retries(bound.model) and getattr(bound.model, "max_retries", 0) != 0:
            self.retries = 1  # the client's own retries multiply ours
        if bound.uses_responses_api is not None and not bound.streams:
            bound = bound.copy(include_response_headers=True)
            keep_reasoning(bound.model)
        return bound.probed()

    def _read(self, result: LLMResult, state: _Question, bound: BoundModel) -> Reply:
        generations = cast("list[ChatGeneration]", result.generations[0])
        replies = [_as_ai_message(generation.message) for generation in generations]
        # Every choice carries the usage of the whole request.
        first = replies[0] if replies else AIMessage("")
        output, metadata = result.llm_output or {}, first.response_metadata
        # LangChain's counters skip a reply that names no model, as do those with several choices.
        if first.usage_metadata and not metadata.get("model_name"):
            counts = [(output.get("model_name") or self.name, first.usage_metadata)]
            add_to_counters(counts, bound.config.get("callbacks"), bound.model.callbacks)
        return Reply(
            [as_sample(reply, state.provider, state.request.stop) for reply in replies],
            read_usage(first.usage_metadata) or read_usage(metadata.get("token_usage")),
            logprobs_of(first),
            bound.ignored,
            metadata.get("headers"),
        ).described_by({**output, **metadata})

    def _owns_loop(self) -> bool:
        """An async client works on one event loop; the others use the sync one, in threads."""
        running = asyncio.get_running_loop()
        return vars(self).setdefault("_loop", weakref.ref(running))() is running

    def __reduce__(self) -> tuple[Any, ...]:
        options = {"name": self.name, **self.options}
        return _rebuilt, (*portable(BoundModel.of(self._source)), options)


def _rebuilt(
    kind: type[BaseChatModel], settings: _Arguments, bound: _Arguments, options: _Arguments
) -> LangChainBackend:
    return LangChainBackend(kind(**settings).bind(**bound), **options)


def _is_from_another_loop(error: BaseException) -> bool:
    """Return whether an async client failed because it belongs to an earlier event loop."""
    causes = error_chain(error)
    return any(isinstance(e, RuntimeError) and "event loop" in str(e).lower() for e in causes)


def _features(bound: BoundModel) -> frozenset[Feature]:
    # A model that cannot score options says so when it is asked, and the Result then warns.
    features: set[Feature] = {"schema", "options"}
    if not bound.is_pipeline:
        features.add("langchain_blocks")
        if (bound.model.profile or {}).get("image_inputs") is not False:
            features.add("images")
        if type(bound.model).bind_tools is not BaseChatModel.bind_tools:
            features.add("tools")
    return frozenset(features)


def _takes_n(bound: BoundModel) -> bool:
    """Return whether one request can give several choices, so that the prompt is paid once."""
    return bound.uses_chat_completions and not bound.streams


def _as_ai_message(message: BaseMessage) -> AIMessage:
    if isinstance(message, AIMessage):
        return message
    return AIMessage(message.content, response_metadata=message.response_metadata)


def as_batch(parts: Sequence[Any], model: object) -> Batch:
    """Convert a reply that `model` gave outside a vote: its chunks, or one whole message."""
    reply = parts[0] if len(parts) == 1 else add_ai_message_chunks(*parts)
    usage = read_usage(reply.usage_metadata) or Usage(requests=1)
    return Batch([as_sample(reply, BoundModel.of(model).provider, ())], usage)


def component_fields(
    voters: Voters | None, options: _Arguments, fields: Collection[str], *, drop_in: bool = False
) -> _Arguments:
    """Return the `options` that are a component's own `fields`, and a `voter` made of the rest.

    An unknown option raises ConfigError. LangChain would ignore it, even a misspelt min_confidence.
    """
    own = set(fields) - {"voter"}
    voter = build_voter(voters, options, wrap=_wrap, drop_in=drop_in, own_arguments=own)
    return {name: value for name, value in options.items() if name in own} | {"voter": voter}


def _wrap(model: Any) -> Any:
    return LangChainBackend(model) if isinstance(model, Runnable) else model


def report_other_backends(voter: Voter, question: Question, result: Result[Any]) -> None:
    """Add a child run with the usage of each backend that is not a LangChain model."""
    for name, counts in _unreported(voter, question, result).items():
        manager = CallbackManager.configure(**_child_run(name))
        (run,) = manager.on_chat_model_start({"name": name}, [[]], name=name)
        run.on_llm_end(usage_event(name, counts))


async def areport_other_backends(voter: Voter, question: Question, result: Result[Any]) -> None:
    for name, counts in _unreported(voter, question, result).items():
        manager = AsyncCallbackManager.configure(**_child_run(name))
        (run,) = await manager.on_chat_model_start({"name": name}, [[]], name=name)
        await run.on_llm_end(usage_event(name, counts))


def _unreported(voter: Voter, question: Question, result: Result[Any]) -> dict[str, UsageMetadata]:
    spent = usage_by_model(voter, result, question.answer)
    return by_name(pair for pair in spent if not isinstance(pair[0], LangChainBackend))


def _child_run(name: str) -> dict[str, Any]:
    config = ensure_config()
    return {
        "inheritable_callbacks": config.get("callbacks"),
        "inheritable_tags": config.get("tags"),
        "local_tags": ["nostream"],
        "inheritable_metadata": config.get("metadata"),
        "local_metadata": {"ls_model_name": name, "ls_model_type": "chat"},
    }
