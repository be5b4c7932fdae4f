"""A LlamaIndex LLM as a source of samples."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from llama_index.core import Settings
from llama_index.core.constants import DEFAULT_CONTEXT_WINDOW
from llama_index.core.llms import LLM, ChatResponse, LLMMetadata
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.votive import credentials, messages, sampling
from llama_index.votive.sampling import Tuned

from votive import Backend, BackendError, Batch, Caveat, Draw, Request, Usage, VotiveError

_REMOTE_CONCURRENCY = 8
_REMOTE_FIELDS = {"api_key", "api_base", "base_url", "max_retries"}
# Settings.tokenizer is seldom the model's own, and others split text a little finer.
_TOKENIZER_MARGIN = 1.15
# Models that refuse a choice of temperature still take this one.
_NEUTRAL_TEMPERATURE = 1.0
# Listed, so that a field which a later client adds does not make a recording look changed.
_SHAPES_A_SAMPLE = re.compile(
    r"system_prompt|(additional|generate)_kwargs|max_(new_)?tokens|top_[kp]|json_mode"
    r"|reasoning_effort|thinking(_dict)?"
)


class LlamaIndexBackend(Backend[Request]):
    """Makes any LlamaIndex `llm` a voter. Each sample is one `chat` call.

    The temperature is set on a copy, by the route that the class really reads; where there is
    none, the Result warns. `llm` itself is never changed. `concurrency` is the most requests in
    flight: by default 8 for a client of a server, and one at a time for anything else.

    Async votes call the blocking client in threads. An LLM's async client is bound to the first
    event loop that uses it, and many an `achat` blocks.
    """

    max_n = 1

    def __init__(
        self, llm: LLM, name: str | None = None, *, concurrency: int | None = None
    ) -> None:
        if not isinstance(llm, LLM):
            raise VotiveError(
                f"LlamaIndexBackend needs a LlamaIndex LLM, not a {type(llm).__name__}."
            )
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise VotiveError(
                f"concurrency must be a whole number of at least 1, not {concurrency!r}."
            )
        self.llm = llm
        metadata = _offline_metadata(llm)
        self.name = name or _name(llm, metadata)
        self.concurrency = concurrency or _default_concurrency(llm)
        if metadata.is_chat_model and not _flattens_chat(llm):
            self.supports |= {"images"}
        if isinstance(llm, FunctionCallingLLM) and metadata.is_function_calling_model:
            self.supports |= {"tools"}
        if isinstance(own_retries := getattr(llm, "max_retries", None), int):
            # Retries at two levels would multiply.
            self.retries = max(own_retries, 0) if sampling.has_sdk_client(llm) else 0
        self._lock = threading.Lock()
        self._connected: LLM | None = None
        self._copies: dict[str, LLM] = {}
        self._refused: set[str | float] = set()
        """The parameters, and the values of the temperature, that the server will not take."""

    @property
    def context_window(self) -> int | None:
        try:
            window = self._connection().metadata.context_window
        except Exception:
            # The server is down or the key is missing, which the first request will report.
            return None
        return window - self.count_tokens(self.llm.system_prompt or "") if window > 0 else None

    @property
    def sampling(self) -> Mapping[str, object]:
        names = filter(_SHAPES_A_SAMPLE.fullmatch, type(self.llm).model_fields)
        model = _name(self.llm, _offline_metadata(self.llm))
        given = {name: getattr(self.llm, name) for name in names}
        return {**given, "model": None if model == self.name else model}

    def count_tokens(self, text: str) -> int:
        return math.ceil(len(Settings.tokenizer(text)) * _TOKENIZER_MARGIN)

    def draw(self, opened: Request, draw: Draw) -> Batch:
        refused = self._refused.copy()
        neutral = draw.temperature in refused
        temperature = _NEUTRAL_TEMPERATURE if neutral else draw.temperature
        seed = None if "seed" in refused else draw.seed
        request = replace(opened, stop=()) if "stop" in refused else opened
        try:
            tuned = sampling.tune(self._connection(), request, temperature, seed, self._copies)
            response = self._chat(tuned, request)
        except Exception as error:
            failure = BackendError.from_client(error, credentials.settings_of(self.llm))
            if failure.status in (400, 422):
                if (culprit := _culprit(error, request, temperature, seed)) is not None:
                    self._refused.add(culprit)
                    return Batch([], Usage(failed_requests=1))
                # Leaving things out did not help, so they may have been blamed wrongly.
                self._refused.clear()
        else:
            applied = temperature if tuned.has_temperature and not neutral else None
            sample, usage = messages.read_reply(tuned.llm, response, opened, applied)
            return Batch([sample], usage, self._warnings(tuned, opened))
        # Raised out here so that it is not chained to the client's error, which may quote the key.
        raise failure

    def _connection(self) -> LLM:
        with self._lock:
            if self._connected is None:
                self._connected = sampling.connect(self.llm)
            self._connected.callback_manager = self.llm.callback_manager
            return self._connected

    def _chat(self, tuned: Tuned, request: Request) -> ChatResponse:
        llm = tuned.llm
        chat = messages.to_chat(request.messages, llm.system_prompt)
        tools = messages.to_tools(request)
        if not (tools and isinstance(llm, FunctionCallingLLM)):
            return llm.chat(chat, **tuned.arguments)
        return llm.chat_with_tools(
            tools,
            chat_history=chat,
            allow_parallel_tool_calls=True,
            tool_required=request.tool_choice not in (None, "auto"),
            **tuned.arguments,
        )

    def _warnings(self, tuned: Tuned, request: Request) -> list[Caveat]:
        if request.max_tokens is None or tuned.has_limit:
            return []
        message = f"{self.name} has no setting for max_tokens, so its replies were not limited."
        return [Caveat(code="max_tokens_ignored", message=message)]

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild = partial(type(self), name=self.name, concurrency=self.concurrency)
        return rebuild, (credentials.Keyless(self.llm),)

    def __deepcopy__(self, memo: object) -> LlamaIndexBackend:
        # The default would go through __reduce__, and lose the key.
        return self


def _culprit(
    error: Exception, request: Request, temperature: float, seed: int | None
) -> str | float | None:
    """What the server refused, if the vote can go on without it."""
    words = set(re.findall(r"[a-z]+", str(error).lower()))
    if "temperature" in words and temperature != _NEUTRAL_TEMPERATURE:
        return temperature
    if "seed" in words and seed is not None:
        return "seed"
    return "stop" if "stop" in words and request.stop else None


def _offline_metadata(llm: LLM) -> LLMMetadata:
    # Given no window, Ollama would ask its server for one and write it to the user's object.
    if getattr(llm, "context_window", None) == -1:
        llm = llm.model_copy(update={"context_window": DEFAULT_CONTEXT_WINDOW})
    try:
        return llm.metadata
    except ValueError as error:
        raise VotiveError(
            f"This {type(llm).__name__} cannot describe its model: {error!s:.100} For a model on "
            "an OpenAI-compatible server, use OpenAILike or votive's OpenAIBackend."
        ) from None


def _name(llm: LLM, metadata: LLMMetadata) -> str:
    return type(llm).__name__ if metadata.model_name in ("", "unknown") else metadata.model_name


def _default_concurrency(llm: LLM) -> int:
    # What is not a client may hold weights, which are rarely safe to call from two threads.
    return _REMOTE_CONCURRENCY if _REMOTE_FIELDS & set(type(llm).model_fields) else 1


def _flattens_chat(llm: LLM) -> bool:
    """Whether the messages become one string, which would lose their images without a word."""
    return sampling.chats_by_completion(llm) or "generate_kwargs" in type(llm).model_fields
