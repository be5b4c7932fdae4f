"""Any LangChain chat model as a source of samples."""

from __future__ import annotations

import asyncio
import re
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import Runnable

from langchain_votive.keys import portable
from langchain_votive.messages import as_sample, to_langchain
from langchain_votive.tuning import Bound
from votive import Backend, BackendError, Batch, Draw, Request, Usage, VotiveError

ChatModel = Runnable[LanguageModelInput, BaseMessage]

_CONCURRENCY = 16
_MOST_CHOICES = 128
# Unlike 0 and 1, which some clients let through for models that take no other value.
_TRIAL_TEMPERATURE = 0.55
_SHAPES_THE_REPLY = ("tools", "tool_choice", "parallel_tool_calls", "response_format", "format")


@dataclass
class _Opened:
    """One question, as this model is asked it."""

    bound: Bound
    provider: str
    messages: list[BaseMessage]
    stop: list[str] | None
    unsupported: frozenset[str]
    """Our parameters that the client cannot send."""
    suspected: frozenset[str] = frozenset()
    """Those that a rejection seemed to be about. Only a success without them proves it."""


@dataclass(frozen=True)
class _Call:
    bound: Bound
    arguments: dict[str, Any]
    n: int
    temperature: float | None
    seed: int | None
    suspected: frozenset[str]


class LangChainBackend(Backend[_Opened]):
    """Makes a LangChain chat model a voter. `concurrency` is the most requests in flight.

    The vote's temperature and seed replace the model's own, on a copy; where the temperature cannot
    be applied, the Result warns. LangChain's cache is bypassed. Whatever was added with `bind`,
    `bind_tools` or `with_config` is kept.
    """

    def __init__(
        self, model: ChatModel, name: str | None = None, *, concurrency: int | None = None
    ) -> None:
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise VotiveError(
                f"concurrency must be a whole number of at least 1, not {concurrency!r}."
            )
        self._source = model
        self._bound = bound = _private(model)
        chat = bound.model
        self.name = name or _name(bound)
        self.supports = frozenset() if bound.is_pipeline else _features(chat)
        # Weights in this process are not safe to run from several threads.
        in_process = bound.is_pipeline or hasattr(chat, "model_path")
        self.concurrency = concurrency or (1 if in_process else _CONCURRENCY)
        self.max_n = _MOST_CHOICES if _takes_n(bound) else 1
        if getattr(chat, "max_retries", 0) != 0:
            self.retries = 1  # the client's own retries multiply ours
        self._takes_temperature = bound.sends("temperature", _TRIAL_TEMPERATURE)
        self._refused: set[str] = set()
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

    def open(self, request: Request) -> _Opened:
        bound, takes_temperature = self._bound, self._takes_temperature
        if bound.configurable:
            bound = _private(self._source)
            takes_temperature = bound.sends("temperature", _TRIAL_TEMPERATURE)
        if request.purpose == "judge":
            plain = {k: v for k, v in bound.arguments.items() if k not in _SHAPES_THE_REPLY}
            bound = replace(bound, arguments=plain)
        if request.tools and request.tool_choice != "none":
            bound = _with_tools(bound, request)
        if request.max_tokens is not None:
            bound = bound.tuned(max_tokens=request.max_tokens)
        arguments = dict(bound.arguments)
        stop = [*(arguments.pop("stop", None) or ()), *request.stop]
        bound = replace(bound, arguments=arguments)
        if stop and (own := getattr(bound.model, "stop", None)) is not None:
            stop += [own] if isinstance(own, str) else own
            bound = bound.copy(stop=None)  # ChatOllama refuses to have both
        provider = bound.model._get_ls_params().get("ls_provider", "")
        messages = [to_langchain(turn, provider) for turn in request.messages]
        takes = {"temperature": takes_temperature, "n": _takes_n(bound)}
        unsupported = frozenset(name for name, taken in takes.items() if not taken)
        return _Opened(bound, provider, messages, stop or None, unsupported)

    def draw(self, opened: _Opened, draw: Draw) -> Batch:
        call = self._call(opened, draw)
        try:
            outcome: LLMResult | Exception = call.bound.model.generate(**call.arguments)
        except Exception as error:
            outcome = error
        return self._settle(opened, call, outcome)

    async def adraw(self, opened: _Opened, draw: Draw) -> Batch:
        if not self._owns_loop():
            return await super().adraw(opened, draw)
        call = self._call(opened, draw)
        try:
            outcome: LLMResult | Exception = await call.bound.model.agenerate(**call.arguments)
        except Exception as error:
            if _is_from_another_loop(error):
                return await super().adraw(opened, draw)
            outcome = error
        return self._settle(opened, call, outcome)

    def _owns_loop(self) -> bool:
        """An async client works on one event loop; the others use the sync one, in threads."""
        running = asyncio.get_running_loop()
        with self._lock:
            self._loop = self._loop or weakref.ref(running)
        return self._loop() is running

    def _call(self, opened: _Opened, draw: Draw) -> _Call:
        suspected = opened.suspected
        without = opened.unsupported | suspected | self._refused
        n = 1 if "n" in without else draw.n
        temperature = None if "temperature" in without else draw.temperature
        if temperature is not None and "temperature above 1" in without:
            temperature = min(temperature, 1.0)
        seed = None if "seed" in without else draw.seed
        bound = opened.bound.tuned(temperature=temperature, seed=seed, n=n if n > 1 else None)
        config = bound.config
        arguments = {
            **bound.arguments,
            "messages": [opened.messages],
            "stop": opened.stop,
            "callbacks": config.get("callbacks"),
            # LangGraph keeps runs with this tag out of its message stream.
            "tags": [*config.get("tags", ()), "nostream"],
            "metadata": config.get("metadata"),
            "run_name": config.get("run_name"),
        }
        return _Call(bound, arguments, n, temperature, seed, suspected)

    def _settle(self, opened: _Opened, call: _Call, outcome: LLMResult | Exception) -> Batch:
        if isinstance(outcome, Exception):
            settings = {**vars(call.bound.model), **call.bound.arguments}
            failure = BackendError.from_client(outcome, settings)
            if (suspect := _suspect(call, outcome, failure.status)) is not None:
                with self._lock:
                    opened.suspected |= {suspect}
                return Batch([], Usage(failed_requests=1))
            raise failure
        generations = cast("list[ChatGeneration]", outcome.generations[0])
        replies = [_as_ai_message(generation.message) for generation in generations]
        self._refused.update(call.suspected)
        if "n" in call.suspected or len(replies) < call.n:
            self.max_n = max(1, len(replies))
        # Every choice carries the usage of the whole request.
        counts: Mapping[str, Any] = (replies[0].usage_metadata if replies else None) or {}
        usage = Usage(
            requests=1,
            input_tokens=counts.get("input_tokens", 0),
            output_tokens=counts.get("output_tokens", 0),
        )
        length = counts.get("output_tokens") if len(replies) == 1 else None
        return Batch(
            [as_sample(reply, opened.provider, call.temperature, length) for reply in replies],
            usage,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (*portable(Bound.of(self._source)), self.name, self.concurrency)


def _rebuilt(
    kind: type[BaseChatModel],
    settings: dict[str, Any],
    arguments: dict[str, Any],
    name: str,
    concurrency: int,
) -> LangChainBackend:
    return LangChainBackend(kind(**settings).bind(**arguments), name, concurrency=concurrency)


def _is_from_another_loop(error: BaseException) -> bool:
    """Whether an async client failed because its connections belong to an earlier event loop."""
    if isinstance(error, RuntimeError) and "event loop" in str(error).lower():
        return True
    cause = error.__cause__ or error.__context__
    return cause is not None and _is_from_another_loop(cause)


def _suspect(call: _Call, error: Exception, status: int | None) -> str | None:
    """The parameter of ours for which the request may have been turned down."""
    too_long = any("ContextOverflow" in kind.__name__ for kind in type(error).__mro__)
    by_server = status in (400, 422) and not too_long
    if not (by_server or isinstance(error, TypeError | ValueError)):
        return None
    complaint = str(error).lower()
    if call.temperature is not None and "temperature" in complaint:
        return "temperature above 1" if call.temperature > 1 else "temperature"
    if call.seed is not None and re.search(r"seed\b", complaint):
        return "seed"
    # Servers word this refusal in too many ways to recognise it.
    return "n" if by_server and call.n > 1 else None


def _private(model: object) -> Bound:
    """Our own copy of the model, which no cache answers and no listener makes stream."""
    bound = Bound.of(model)
    return bound.copy(cache=False, disable_streaming=not bound.streams)


def _name(bound: Bound) -> str:
    fields = ("model_name", "model", "model_id", "deployment_name")
    names = (bound.arguments.get("model"), *(getattr(bound.model, f, None) for f in fields))
    return next((n for n in names if n and isinstance(n, str)), type(bound.model).__name__)


def _features(model: BaseChatModel) -> frozenset[Literal["images", "tools"]]:
    features: set[Literal["images", "tools"]] = set()
    if (model.profile or {}).get("image_inputs") is not False:
        features.add("images")
    if type(model).bind_tools is not BaseChatModel.bind_tools:
        features.add("tools")
    return frozenset(features)


def _takes_n(bound: Bound) -> bool:
    """Whether one request can give several choices, so that the prompt is paid for once."""
    uses_responses_api = getattr(bound.model, "_use_responses_api", None)
    return (
        uses_responses_api is not None
        and not bound.streams
        and not uses_responses_api({**getattr(bound.model, "model_kwargs", {}), **bound.arguments})
    )


def _with_tools(bound: Bound, request: Request) -> Bound:
    """Bind through the model's own `bind_tools`, as every provider has its own format."""
    choice = {"auto": None, "required": "any"}.get(request.tool_choice or "", request.tool_choice)
    options: dict[str, Any] = {"tool_choice": choice} if choice else {}
    tooled = Bound.of(bound.model.bind_tools([dict(tool) for tool in request.tools], **options))
    earlier = {name: value for name, value in bound.arguments.items() if name != "tool_choice"}
    return replace(bound, model=tooled.model, arguments={**earlier, **tooled.arguments})


def _as_ai_message(message: BaseMessage) -> AIMessage:
    if isinstance(message, AIMessage):
        return message
    return AIMessage(message.content, response_metadata=message.response_metadata)
