"""A LlamaIndex LLM as a source of samples, drawn whole or streamed for `stream_first`."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from llama_index.core import Settings
from llama_index.core.constants import DEFAULT_CONTEXT_WINDOW
from llama_index.core.llms import LLM, ChatMessage, ChatResponse, LLMMetadata
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.votive import messages, sampling
from llama_index.votive.sampling import Tuned
from pydantic import BaseModel

from votive import Backend, Batch, ConfigError, Draw, Message, Price, Request, Usage, Voter
from votive.adapters import Failure, ParameterSupport, ProviderBackend, QuestionState
from votive.backends.openai_formats import chat_turn, read_body, write_prompt
from votive.backends.parameters import Route, claude_format
from votive.backends.prompt_cache import CLAUDE_BREAKPOINT, is_worth_caching
from votive.backends.provider import adapted, common_options, is_server_client
from votive.backends.replies import Reply, make_sample, nested, read_finish_reason, read_usage
from votive.chat.arguments import build_voter
from votive.sample import CACHE_MARKERS
from votive.voter import config_of

Model = LLM | Backend[Any] | str
Models = Voter | Model | Sequence[Model]

# Settings.tokenizer is seldom the model's own, and others split text a little finer.
_TOKENIZER_MARGIN = 1.15
_REPLY_TOKENS = 512
_REPLY_WINDOW_DIVISOR = 4
# Listed, so that a field which a later client adds does not make a recording look changed.
_SHAPES_A_SAMPLE = re.compile(
    r"system_prompt|(additional|generate)_kwargs|max_(new_)?tokens|top_[kp]|json_mode"
    r"|reasoning_effort|thinking(_dict)?"
)


class LlamaIndexBackend(ProviderBackend[QuestionState]):
    """Makes any LlamaIndex `llm` a voter. Each request is one `chat` call.

    The temperature is set on a copy, by the route that the class really reads; where there is
    none, the Result warns. `llm` itself is never changed. `concurrency` is the most requests in
    flight: by default 16 a question for a client of a server, and one at a time for anything else.
    The other options are those of `OpenAIBackend`.

    Async votes call the blocking client in threads. An LLM's async client is bound to the first
    event loop that uses it, and many an `achat` blocks.
    """

    # An LLM that cannot score options says so when it is asked, and the Result then warns.
    supports = frozenset({"schema", "options", "llama_index_blocks"})

    def __init__(
        self,
        llm: LLM,
        name: str | None = None,
        *,
        concurrency: int | None = None,
        price: Price | None = None,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        warm_cache: bool = True,
        logprobs: bool = False,
    ) -> None:
        if not isinstance(llm, LLM):
            raise ConfigError(
                f"LlamaIndexBackend needs a LlamaIndex LLM, not a {type(llm).__name__}."
            )
        self.llm = llm
        metadata = _offline_metadata(llm)
        self.name = name or _name(llm, metadata)
        self.expects_usage = remote = is_server_client(type(llm).model_fields)
        self.configure(_name(llm, metadata), llm, **common_options(locals()))
        # What is not a client may hold weights, which are rarely safe to call from two threads.
        self.concurrency = self.concurrency or (None if remote else 1)
        self._reads_choices = sampling.uses_chat_completions(llm)
        responses = sampling.uses_responses_api(llm)
        on_openai = self._reads_choices or responses
        cache = {
            "prompt_cache_key": on_openai or sampling.is_a(llm, "Anthropic"),
            # Most other classes raise on a CachePoint block.
            "cache_markers": on_openai or sampling.is_a(llm, "Anthropic", "BedrockConverse"),
        }
        self.parameter_support = ParameterSupport(
            refused=set() if on_openai else {"logprobs"},
            token_limits=sampling.token_limits(llm),
            max_n=None if self._reads_choices else 1,
            route=Route.of("responses" if responses else "auto" if on_openai else "chat"),
            cache_parameters=frozenset(name for name, taken in cache.items() if taken),
        )
        # An LLM that makes one string of the messages would silently drop their images.
        flattens = sampling.chats_by_completion(llm) or "generate_kwargs" in type(llm).model_fields
        if metadata.is_chat_model and not flattens:
            self.supports |= {"images"}
        if isinstance(llm, FunctionCallingLLM) and metadata.is_function_calling_model:
            self.supports |= {"tools"}
        if isinstance(own_retries := getattr(llm, "max_retries", None), int):
            # Retries at two levels would multiply.
            self.retries = max(own_retries, 0) if sampling.has_sdk_client(llm) else 0
        self._lock = threading.Lock()
        self._connected: LLM | None = None
        self._on_responses: LLM | None = None
        self._copies: dict[tuple[int, str], LLM] = {}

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

    def open(self, request: Request) -> QuestionState:
        is_claude = sampling.is_a(self.llm, "Anthropic")
        own = (nested(self.llm, "additional_kwargs"), request.provider_settings)
        to_claude = (
            is_claude and nested(self.llm, "cache_idx") is None and "cache_control" not in str(own)
        )
        state = QuestionState(adapted(self, request, to_claude=to_claude))
        usual = nested(self.llm, "temperature")
        state.own_temperature = request.provider_settings.get("temperature", usual)
        if is_claude and not (to_claude and is_worth_caching(self, request)):
            state.left_out.add("prompt_cache_key")
        return state

    def send(
        self, state: QuestionState, parameters: Mapping[str, Any], draw: Draw
    ) -> Reply | Failure:
        request, responses = state.request, "api" in parameters
        on_openai = self._reads_choices or responses
        sampling.latest.set(None)
        try:
            tuned, chat = self._prepare(request, parameters)
            response = _chat(tuned, chat, request, may_force="tool_choice" not in parameters)
        except Exception as error:
            # OpenAIResponses trips over a response that has failed or is queued.
            raw = nested(sampling.latest.get(), "body")
            if nested(raw, "status") not in ("failed", "queued", "in_progress"):
                return self._outcome_of(error, request)
        else:
            raw = response.raw
        if responses and (failed := nested(raw, "error")):
            return self._outcome_of(ValueError(failed), request)
        if on_openai and isinstance(raw, BaseModel):
            # LlamaIndex reads only the first choice, and no refusal, so the raw response is read.
            reply = read_body(raw.model_dump(warnings=False), request.stop, responses=responses)
        else:
            reply = messages.read_reply(tuned.llm, response, request)
        return replace(
            reply, ignored=tuned.ignored, headers=nested(sampling.latest.get(), "headers")
        )

    def stream(self, request: Request) -> Iterator[str | Batch]:
        text, refusal, finish_reason, usage = "", "", None, None
        try:
            # The request is a plain call, so the LLM's own temperature replaces this one.
            parameters = self.parameter_support.parameters(self.open(request), Draw(1, 0))
            on_chat = self._reads_choices and "api" not in parameters
            counted = {"stream_options": {"include_usage": True}} if on_chat else {}
            tuned, chat = self._prepare(request, parameters, **counted)
            for chunk in tuned.llm.stream_chat(chat, **tuned.arguments):
                raw = nested(chunk.raw, "response") or chunk.raw  # the Responses API wraps it
                finish_reason = read_finish_reason(raw) or finish_reason
                refusal += nested(raw, "choices", 0, "delta", "refusal") or ""
                usage = (
                    read_usage(nested(raw, "usage")) or read_usage(chunk.additional_kwargs) or usage
                )
                if chunk.delta:
                    text += chunk.delta
                    yield chunk.delta
        except Exception as error:
            if not text:
                return  # an LLM that cannot stream ends here too
            if isinstance(ending := self._outcome_of(error, request), Failure):
                raise ending.error from None
            finish_reason, usage = ending.samples[0].finish_reason, ending.usage or usage
        sample = make_sample(text, finish_reason, stop=request.stop, refusal=refusal or None)
        yield Batch([sample], usage or Usage(requests=1))

    def _outcome_of(self, error: Exception, request: Request) -> Reply | Failure:
        secrets = {**sampling.settings_of(self.llm), "question": request.provider_settings}
        return messages.read_unfinished(error, request) or Failure.from_exception(error, secrets)

    def _prepare(
        self, request: Request, parameters: Mapping[str, Any], **added: Any
    ) -> tuple[Tuned, list[ChatMessage]]:
        """Return the LLM and the messages for one request. `added` are arguments of its `chat`."""
        responses, marked = "api" in parameters, "cache_markers" in parameters
        on_openai = self._reads_choices or responses
        llm = self._connection(responses=responses and self._reads_choices)
        settings = {**request.provider_settings, **added}
        if on_openai and messages.need_writing(request.messages):
            # LlamaIndex's messages would lose cache markers and signed tool calls on these APIs.
            system = [Message("system", llm.system_prompt)] if llm.system_prompt else []
            turns = [*system, *request.messages]
            prompt = write_prompt(turns, nested(llm, "model"), responses=responses, marked=marked)
            settings["extra_body"] = {**(settings.get("extra_body") or {}), **prompt}
        elif sampling.is_a(llm, "Anthropic") and (body := _claude_body(llm, request, parameters)):
            own = settings.get("extra_body") or nested(llm, "additional_kwargs", "extra_body")
            settings["extra_body"] = {**(own or {}), **body}
        chat = messages.to_chat(request.messages, llm, marked=marked and not on_openai)
        return sampling.tune(llm, parameters, self._copies, settings), chat

    def _connection(self, *, responses: bool = False) -> LLM:
        with self._lock:
            if self._connected is None:
                self._connected = sampling.connect(self.llm)
            llm = self._connected
            if responses:
                llm = self._on_responses = self._on_responses or sampling.on_responses_api(llm)
            llm.callback_manager = self.llm.callback_manager
            return llm

    def __reduce__(self) -> tuple[Any, ...]:
        options: dict[str, Any] = {"name": self.name, **self.options}
        return partial(type(self), **options), (sampling.Keyless(self.llm),)

    def __deepcopy__(self, memo: object) -> LlamaIndexBackend:
        # The default would go through __reduce__, and lose the key.
        return self


def _chat(
    tuned: Tuned, chat: list[ChatMessage], request: Request, *, may_force: bool
) -> ChatResponse:
    llm, tools = tuned.llm, messages.to_tools(request)
    if not (tools and isinstance(llm, FunctionCallingLLM)):
        return llm.chat(chat, **tuned.arguments)
    forced = may_force and request.tool_choice not in (None, "auto")
    options = {"allow_parallel_tool_calls": True, "tool_required": forced, **tuned.arguments}
    return llm.chat_with_tools(tools, chat_history=chat, **options)


def _claude_body(llm: LLM, request: Request, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Write what the class has no place for: a schema, and the system prompt's cache markers."""
    body: dict[str, Any] = dict(CLAUDE_BREAKPOINT) if "prompt_cache_key" in parameters else {}
    if schema := claude_format(parameters.get("response_format", {})):
        own = nested(llm, "additional_kwargs", "output_config") or {}
        body["output_config"] = {"format": schema, **own}
    system = [turn for turn in request.messages if turn.role == "system" and turn.content]
    if "cache_markers" in parameters and any(CACHE_MARKERS in turn.extra for turn in system):
        marked = (chat_turn(turn, marked=True)["content"] for turn in system)
        texts: list[Any] = [llm.system_prompt or [], *marked]
        parts = ([{"type": "text", "text": t}] if isinstance(t, str) else t for t in texts)
        body["system"] = [part for each in parts for part in each]
    return body


def _offline_metadata(llm: LLM) -> LLMMetadata:
    # Given no window, Ollama would ask its server for one and write it to the user's object.
    if getattr(llm, "context_window", None) == -1:
        llm = llm.model_copy(update={"context_window": DEFAULT_CONTEXT_WINDOW})
    try:
        return llm.metadata
    except ValueError as error:
        raise ConfigError(
            f"This {type(llm).__name__} cannot describe its model: {error!s:.100} For a model on "
            "an OpenAI-compatible server, use OpenAILike or votive's OpenAIBackend."
        ) from None


def _name(llm: LLM, metadata: LLMMetadata) -> str:
    return type(llm).__name__ if metadata.model_name in ("", "unknown") else metadata.model_name


class Window(NamedTuple):
    """The tokens that a model has for a prompt, and for the reply beside it."""

    prompt: int
    reply: int
    model: Backend[Any]


def windows(voter: Voter, context_window: int | None) -> Iterator[Window]:
    """Yield the window of each model for which one is known. `context_window` caps them."""
    for model in voter.models:
        if size := min(filter(None, (model.context_window, context_window)), default=None):
            reply = config_of(voter).max_tokens or _default_reply_tokens(model, size)
            yield Window(max(size - reply, 0), reply, model)


def _default_reply_tokens(model: Backend[Any], window: int) -> int:
    # Servers refuse a request whose own limit does not fit beside the prompt.
    if isinstance(model, LlamaIndexBackend):
        for name in ("max_tokens", "max_new_tokens", "max_output_tokens"):
            if isinstance(limit := getattr(model.llm, name, None), int) and 0 < limit < window:
                return limit
    return min(_REPLY_TOKENS, window // _REPLY_WINDOW_DIVISOR)


def as_voter(models: Models, options: Mapping[str, Any], *, drop_in: bool = False) -> Voter:
    """Build a component's Voter with the keywords `options`."""
    return build_voter(models, options, wrap=_wrap, drop_in=drop_in)


def _wrap(model: object) -> object:
    return LlamaIndexBackend(model) if isinstance(model, LLM) else model
