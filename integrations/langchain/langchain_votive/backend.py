"""Any LangChain chat model as a source of samples, drawn whole or streamed for `stream_first`."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import Runnable

from langchain_votive.bound_model import BoundModel, portable, retries_by_itself, turn_off_retries
from langchain_votive.callbacks import count_unnamed
from langchain_votive.messages import as_sample, keep_reasoning, logprobs_of, to_langchain
from votive import Batch, Draw, Request, Usage
from votive.adapters import (
    Failure,
    Feature,
    ParameterSupport,
    ProviderBackend,
    QuestionState,
    Reply,
    read_usage,
)
from votive.backends.parameters import TOKEN_LIMITS
from votive.backends.prompt_cache import is_worth_caching
from votive.backends.provider import adapted, is_server_client
from votive.backends.server_errors import Route
from votive.support.checks import check_count

if TYPE_CHECKING:
    from votive import Price


ChatModel = Runnable[LanguageModelInput, BaseMessage]

# Unlike 0 and 1, which some clients let through for models that take no other value.
_TRIAL_TEMPERATURE = 0.55
_TRIAL_COUNT = 4321
_SHAPES_THE_REPLY = ("tools", "tool_choice", "parallel_tool_calls", "response_format", "format")


@dataclass(frozen=True)
class _ClientSupport:
    """What the client would put in a request. What the server takes is learned from replies."""

    ignored: frozenset[str]
    token_limits: tuple[str, ...]
    """The names that the token limit can be sent under, the client's own first."""

    @classmethod
    def of(cls, bound: BoundModel) -> _ClientSupport:
        limit = bound.sent_as("max_tokens", _TRIAL_COUNT)
        ignored = set() if limit else set(TOKEN_LIMITS)
        for name, value in (("temperature", _TRIAL_TEMPERATURE), ("seed", _TRIAL_COUNT)):
            if not bound.sent_as(name, value):
                ignored.add(name)
        names: tuple[str, ...] = TOKEN_LIMITS if limit != TOKEN_LIMITS[1] else TOKEN_LIMITS[::-1]
        return cls(frozenset(ignored), names if bound.uses_chat_completions else names[:1])


class _Question(QuestionState):
    """One question, with the model and the messages that its requests use."""

    def __init__(self, request: Request, bound: BoundModel, client: _ClientSupport) -> None:
        super().__init__(request)
        self.bound, self.client = bound, client
        self.provider = bound.model._get_ls_params().get("ls_provider", "")
        self.messages = [to_langchain(turn, self.provider) for turn in request.messages]
        if bound.uses_responses_api:
            self.route = Route.of("responses")
        self.own_temperature = bound.temperature
        # Some clients raise when they are given a temperature that they will not send.
        self.left_out |= client.ignored & {"temperature"}
        if not _takes_n(bound):
            self.left_out.add("n")
        if not (bound.uses_chat_completions or bound.has_logprobs_field):
            self.left_out.add("logprobs")

    @cached_property
    def marked_messages(self) -> list[BaseMessage]:
        return [to_langchain(turn, self.provider, marked=True) for turn in self.request.messages]

    @cached_property
    def on_responses(self) -> tuple[BoundModel, _ClientSupport]:
        """The model on the Responses API, where the client sends other parameters."""
        bound = self.bound.on_responses_api()
        return bound, _ClientSupport.of(bound)

    def route_for(self, parameters: Mapping[str, Any]) -> tuple[BoundModel, _ClientSupport]:
        return self.on_responses if "api" in parameters else (self.bound, self.client)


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
        if concurrency is not None:
            concurrency = check_count("concurrency", concurrency)
        self._source = model
        self._bound = bound = _private(model)
        chat = bound.model
        self.name = name or _name(bound)
        self.supports = _features(bound)
        # Weights in this process are not safe to run from several threads.
        in_process = bound.is_pipeline or hasattr(chat, "model_path")
        self.concurrency = concurrency or (1 if in_process else None)
        self.expects_usage = is_server_client(type(chat).model_fields)
        self.configure(
            _name(bound),
            chat,
            price=price,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
            warm_cache=warm_cache,
            logprobs=logprobs,
        )
        self._client_support = _ClientSupport.of(bound)
        self.parameter_support = ParameterSupport(
            token_limits=self._client_support.token_limits,
            max_n=None if _takes_n(bound) else 1,
            route=Route.of("auto" if bound.may_change_api else "chat"),
            cache_parameters=frozenset({"cache_markers", "prompt_cache_key"}),
        )
        self.reasoning_effort = bound.reasoning_effort
        self.needs_native_schema = bound.needs_native_schema
        if retries_by_itself(chat):
            self.retries = 1  # the client's own retries multiply ours
        self._loop: weakref.ref[asyncio.AbstractEventLoop] | None = None
        self._lock = threading.Lock()

    @property
    def context_window(self) -> int | None:
        model = self._bound.model
        sizes = (getattr(model, name, None) for name in ("num_ctx", "n_ctx"))
        return next(filter(None, sizes), (model.profile or {}).get("max_input_tokens"))

    @property
    def sampling(self) -> Mapping[str, object]:
        bound = _private(self._source) if self._bound.configurable else self._bound
        return {**bound.sampling, "model": None if _name(bound) == self.name else _name(bound)}

    def open(self, request: Request) -> _Question:
        bound, client = self._bound, self._client_support
        if bound.configurable:
            bound = _private(self._source)
            client = _ClientSupport.of(bound)
        if request.provider_settings:
            bound = bound.with_arguments(request.provider_settings)
        if request.purpose == "judge":
            plain = {k: v for k, v in bound.arguments.items() if k not in _SHAPES_THE_REPLY}
            bound = replace(bound, arguments=plain)
        if request.tools and request.tool_choice != "none":
            bound = _with_tools(bound, request)
        arguments = dict(bound.arguments)
        given = (arguments.pop("stop", None), request.stop, getattr(bound.model, "stop", None))
        stop = [s for part in given for s in ([part] if isinstance(part, str) else part or ())]
        bound = replace(bound, arguments=arguments)
        if given[-1]:
            bound = bound.copy(stop=None)  # ChatOllama refuses to have both
        to_claude = _provider(bound.model) == "anthropic" and not bound.has_cache_control
        sent = adapted(self, replace(request, stop=tuple(stop)), to_claude=to_claude)
        state = _Question(sent, bound, client)
        if self.parameter_support.uses_responses(state):
            state.left_out.add("logprobs")  # the client drops them from this API's replies
        if bound.uses_responses_api is None and not (to_claude and is_worth_caching(self, request)):
            state.left_out.add("prompt_cache_key")
        return state

    def send(self, state: _Question, parameters: Mapping[str, Any], draw: Draw) -> Reply | Failure:
        model, arguments = _call(state, parameters)
        try:
            result = model.generate(**arguments)
        except Exception as error:
            return Failure.from_exception(error, {**vars(model), **arguments})
        count_unnamed(result, self.name, arguments["callbacks"], model.callbacks)
        return _read(result, state, parameters)

    async def asend(
        self, state: _Question, parameters: Mapping[str, Any], draw: Draw
    ) -> Reply | Failure:
        if not self._owns_loop():
            return await super().asend(state, parameters, draw)
        model, arguments = _call(state, parameters)
        try:
            result = await model.agenerate(**arguments)
        except Exception as error:
            if _is_from_another_loop(error):
                return await super().asend(state, parameters, draw)
            return Failure.from_exception(error, {**vars(model), **arguments})
        count_unnamed(result, self.name, arguments["callbacks"], model.callbacks)
        return _read(result, state, parameters)

    def _owns_loop(self) -> bool:
        """An async client works on one event loop; the others use the sync one, in threads."""
        running = asyncio.get_running_loop()
        with self._lock:
            self._loop = self._loop or weakref.ref(running)
        return self._loop() is running

    def __reduce__(self) -> tuple[Any, ...]:
        model = portable(BoundModel.of(self._source))
        return _rebuilt, (*model, self.name, self.concurrency, self.options.arguments())


def _rebuilt(
    kind: type[BaseChatModel],
    settings: dict[str, Any],
    arguments: dict[str, Any],
    name: str,
    concurrency: int | None,
    options: Mapping[str, Any],
) -> LangChainBackend:
    model = kind(**settings).bind(**arguments)
    return LangChainBackend(model, name, concurrency=concurrency, **options)


def _is_from_another_loop(error: BaseException) -> bool:
    """Return whether an async client failed because it belongs to an earlier event loop."""
    if isinstance(error, RuntimeError) and "event loop" in str(error).lower():
        return True
    cause = error.__cause__ or error.__context__
    return cause is not None and _is_from_another_loop(cause)


def _call(state: _Question, parameters: Mapping[str, Any]) -> tuple[BaseChatModel, dict[str, Any]]:
    """Return the model for one request, and the arguments of its `generate`."""
    bound, client = state.route_for(parameters)
    bound = bound.with_parameters(parameters, client.token_limits[0])
    config = bound.config
    return bound.model, {
        # Every client leaves the choice to the model unless it is given one.
        **{
            k: v for k, v in bound.arguments.items() if k not in parameters.keys() & {"tool_choice"}
        },
        "messages": [state.marked_messages if "cache_markers" in parameters else state.messages],
        "stop": parameters.get("stop"),
        "callbacks": config.get("callbacks"),
        # LangGraph keeps runs with this tag out of its message stream.
        "tags": [*config.get("tags", ()), "nostream"],
        "metadata": config.get("metadata"),
        "run_name": config.get("run_name"),
    }


def _read(result: LLMResult, state: _Question, parameters: Mapping[str, Any]) -> Reply:
    generations = cast("list[ChatGeneration]", result.generations[0])
    replies = [_as_ai_message(generation.message) for generation in generations]
    # Every choice carries the usage of the whole request.
    first = replies[0] if replies else AIMessage("")
    return Reply(
        [as_sample(reply, state.provider, state.request.stop) for reply in replies],
        read_usage(first.usage_metadata) or read_usage(first.response_metadata.get("token_usage")),
        logprobs_of(first),
        state.route_for(parameters)[1].ignored,
        first.response_metadata.get("headers"),
    ).described_by({**(result.llm_output or {}), **first.response_metadata})


def _private(model: object) -> BoundModel:
    """Copy the model with its cache and retries off, and streaming too unless it was asked for."""
    bound = BoundModel.of(model)
    bound = bound.copy(cache=False, disable_streaming=not bound.streams)
    turn_off_retries(bound.model)
    if bound.uses_responses_api is None or bound.streams:
        return bound
    bound = bound.copy(include_response_headers=True)
    keep_reasoning(bound.model)
    return bound


def _name(bound: BoundModel) -> str:
    fields = ("model_name", "model", "model_id", "deployment_name")
    names = (bound.arguments.get("model"), *(getattr(bound.model, f, None) for f in fields))
    return next((n for n in names if n and isinstance(n, str)), type(bound.model).__name__)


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


def _with_tools(bound: BoundModel, request: Request) -> BoundModel:
    """Bind through the model's own `bind_tools`, as every provider has its own format."""
    choice = {"auto": None, "required": "any"}.get(request.tool_choice or "", request.tool_choice)
    options: dict[str, Any] = {"tool_choice": choice} if choice else {}
    tooled = BoundModel.of(
        bound.model.bind_tools([dict(tool) for tool in request.tools], **options)
    )
    earlier = {name: value for name, value in bound.arguments.items() if name != "tool_choice"}
    return replace(bound, model=tooled.model, arguments={**earlier, **tooled.arguments})


def _as_ai_message(message: BaseMessage) -> AIMessage:
    if isinstance(message, AIMessage):
        return message
    return AIMessage(message.content, response_metadata=message.response_metadata)


def stream_sample(backend: LangChainBackend, request: Request) -> Iterator[str | Batch]:
    """Yield the text as it comes, and last the whole sample with its usage.

    If the stream fails to open, nothing is yielded. The engine then draws the sample, with its
    retries and its handling of refused parameters, and reports any error that remains.
    """
    model, arguments = _stream_call(backend, request)
    chunks = []
    try:
        for chunk in model.stream(**arguments):
            chunks.append(chunk)
            yield str(chunk.text)
    except Exception:
        if chunks:
            raise
    else:
        yield as_batch(joined(chunks), model)


async def astream_sample(backend: LangChainBackend, request: Request) -> AsyncIterator[str | Batch]:
    model, arguments = _stream_call(backend, request)
    chunks = []
    try:
        async for chunk in model.astream(**arguments):
            chunks.append(chunk)
            yield str(chunk.text)
    except Exception:
        if chunks:
            raise
    else:
        yield as_batch(joined(chunks), model)


def as_batch(reply: AIMessage, model: BaseChatModel) -> Batch:
    """Convert a reply that `model` gave outside a vote."""
    usage = read_usage(reply.usage_metadata) or Usage(requests=1)
    return Batch([as_sample(reply, _provider(model), ())], usage)


def _stream_call(
    backend: LangChainBackend, request: Request
) -> tuple[BaseChatModel, dict[str, Any]]:
    """Return the model as the user set it up, and the arguments of its `stream`."""
    bound = BoundModel.of(backend._source).copy(cache=False)
    if "stream_usage" in type(bound.model).model_fields:
        bound = bound.copy(stream_usage=True)
    if request.max_tokens is not None:
        bound = bound.tuned(max_tokens=request.max_tokens)
    if request.provider_settings:
        bound = bound.with_arguments(request.provider_settings)
    return bound.model, {
        **bound.arguments,
        **({"stop": list(request.stop)} if request.stop else {}),
        "input": [to_langchain(turn, _provider(bound.model)) for turn in request.messages],
        "config": bound.config,
    }


def _provider(model: BaseChatModel) -> str:
    return model._get_ls_params().get("ls_provider", "")


def joined(chunks: list[AIMessageChunk]) -> AIMessage:
    # A model that cannot stream yields one whole message.
    return chunks[0] if len(chunks) == 1 else add_ai_message_chunks(*chunks)
