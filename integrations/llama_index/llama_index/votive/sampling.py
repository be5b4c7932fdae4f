"""Copy an LLM of any class: with a request's settings, with its client ready, or for a pickle.

LlamaIndex has no common way to set a temperature, and the wrong way is usually ignored in silence:

- Most classes read a `temperature` field, but an entry in `additional_kwargs` beats it.
- HuggingFaceLLM and LlamaCPP read only `generate_kwargs`.
- GoogleGenAI reads only the `generation_config` argument of `chat`.
- Some clients leave the temperature out for models that are known to refuse it.

Classes are recognised by shape or by name, so that none of their packages need be installed.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, cast

from llama_index.core.llms import LLM, CustomLLM
from llama_index.core.prompts import BasePromptTemplate

from votive.backends.openai_formats import responses_parameters
from votive.backends.parameters import TOKEN_LIMITS, gemini_format, ollama_format
from votive.backends.provider import public_settings

_LIMITS = ("max_tokens", "max_new_tokens", "max_output_tokens", "max_completion_tokens")
_SEEDS = ("seed", "random_seed")
_FOR_RESPONSES = ("response_format", "logprobs", "top_logprobs")
_MOST_COPIES = 32
# Where the temperature cannot be left out: models that refuse a choice still take this one.
_NEUTRAL_TEMPERATURE = 1.0


class Tuned(NamedTuple):
    """An LLM and the arguments for its `chat`, and the parameters that will not reach the model."""

    llm: LLM
    arguments: dict[str, Any]
    ignored: frozenset[str]


def has_sdk_client(llm: LLM) -> bool:
    """Whether it talks through the openai or anthropic SDK, whose retries can be turned off."""
    return is_a(llm, "OpenAI", "OpenAIResponses", "Anthropic") and hasattr(llm, "_client")


def uses_chat_completions(llm: LLM) -> bool:
    """Return whether the raw response is a chat completion that no subclass has changed."""
    return is_a(llm, "OpenAI") and llm.metadata.is_chat_model and _has_stock_chat(llm)


def uses_responses_api(llm: LLM) -> bool:
    """Return whether the raw response is one of the Responses API, and unchanged."""
    return is_a(llm, "OpenAIResponses") and _has_stock_chat(llm)


def token_limits(llm: LLM) -> tuple[str, ...]:
    """List the names that the token limit can be sent under, the client's own first."""
    if not (is_a(llm, "OpenAI") and llm.metadata.is_chat_model):
        return TOKEN_LIMITS[:1]
    limited: Any = llm.model_copy(update={"max_tokens": 1})
    return TOKEN_LIMITS[::-1] if TOKEN_LIMITS[1] in limited._get_model_kwargs() else TOKEN_LIMITS


def chats_by_completion(llm: LLM) -> bool:
    """Whether its `chat` is CustomLLM's, which joins the messages and calls `complete`."""
    return next(kind for kind in type(llm).__mro__ if "chat" in vars(kind)) is CustomLLM


def tune(
    llm: LLM,
    parameters: Mapping[str, Any],
    copies: dict[tuple[int, str], LLM],
    settings: Mapping[str, Any] | None = None,
) -> Tuned:
    """Apply a request's parameters to a copy of `llm`, which equal requests share in `copies`.

    On a fresh copy each, an LLM that keeps state would load itself again, or repeat itself.
    `settings` are one question's own, and go to `chat` as arguments.
    """
    temperature = parameters.get("temperature", _NEUTRAL_TEMPERATURE)
    seed = parameters.get("seed")
    limit = next((parameters[name] for name in TOKEN_LIMITS if name in parameters), None)
    limits = dict.fromkeys(_LIMITS if limit else (), limit)
    arguments = _overridden(settings or {}, limits)
    arguments.pop("temperature", None)
    if is_a(llm, "GoogleGenAI"):
        return _tune_google(llm, parameters, limit, arguments)
    fields = type(llm).model_fields
    overrides = {"temperature": temperature, **limits}
    wanted = dict.fromkeys(_SEEDS, seed) | overrides
    changes: dict[str, Any] = {name: value for name, value in wanted.items() if name in fields}
    has_limit = any(name in changes for name in _LIMITS)
    has_seed = any(name in changes for name in _SEEDS) or is_a(llm, "OpenAI", "Ollama")
    if _takes_temperature_argument(llm):
        arguments["temperature"] = temperature
    for name in ("additional_kwargs", "generate_kwargs"):
        if name in fields:
            changes[name] = _overridden(getattr(llm, name) or {}, overrides)
    if is_a(llm, "HuggingFaceLLM"):
        changes["generate_kwargs"] = _for_transformers(changes["generate_kwargs"], temperature)
    elif is_a(llm, "OpenAI", "OpenAIResponses"):
        _for_openai(llm, parameters, changes, arguments)
    elif is_a(llm, "Ollama"):
        options = _given(seed=seed, stop=parameters.get("stop"), num_predict=limit)
        changes["additional_kwargs"] |= options
        has_limit = True
        if "response_format" in parameters:
            arguments["format"] = ollama_format(parameters["response_format"])

    if len(copies) > _MOST_COPIES:
        copies.clear()
    tuned = llm
    if changes:
        tuned = copies.setdefault((id(llm), repr(changes)), llm.model_copy(update=changes))
        tuned.callback_manager = llm.callback_manager
    reaches = {
        "temperature": "temperature" in arguments or _will_send(tuned, temperature),
        "seed": has_seed,
        **dict.fromkeys(TOKEN_LIMITS, has_limit),
    }
    return Tuned(tuned, arguments, frozenset(name for name in reaches if not reaches[name]))


def _for_openai(
    llm: LLM, parameters: Mapping[str, Any], changes: dict[str, Any], arguments: dict[str, Any]
) -> None:
    """Add what only a client on the openai SDK can send to its fields and `chat` arguments."""
    import openai

    options = changes["additional_kwargs"]
    own_body = {**(options.get("extra_body") or {}), **(arguments.get("extra_body") or {})}
    key = parameters.get("prompt_cache_key")
    if key and "prompt_cache_key" not in {*options, *arguments, *own_body}:
        arguments["prompt_cache_key"] = key
    if "temperature" not in parameters:
        # These classes always pass a temperature, and this value makes the SDK leave the key out.
        arguments["temperature"] = openai.omit
        options.pop("temperature", None)
        (options.get("extra_body") or {}).pop("temperature", None)
    # These classes lay their options over the arguments, which must win.
    for name in options.keys() & arguments.keys() - {"temperature"}:
        own = options.pop(name)
        if name.startswith("extra_") and own:
            arguments[name] = {**own, **(arguments[name] or {})}
    wanted = parameters.get("response_format")
    if is_a(llm, "OpenAIResponses"):
        asked = {name: parameters[name] for name in parameters.keys() & _FOR_RESPONSES}
        own_fields = {name: getattr(llm, name) for name in ("store", "include")}
        options |= responses_parameters({**own_fields, **asked, **options})
        # The class drops its temperature for any reasoning model, even with the reasoning off.
        if "temperature" in parameters:
            options["temperature"] = parameters["temperature"]
        return
    names = ("seed", "stop", "n", "logprobs", "top_logprobs")
    options |= {name: parameters[name] for name in names if name in parameters}
    if wanted and llm.metadata.is_chat_model:
        options.setdefault("response_format", wanted)
    own, *others = token_limits(llm)
    for name in parameters.keys() & others:
        changes["max_tokens"] = None
        options.pop(own, None)
        options[name] = parameters[name]


def _tune_google(
    llm: LLM, parameters: Mapping[str, Any], limit: int | None, arguments: Mapping[str, Any]
) -> Tuned:
    config = gemini_format(wanted) if (wanted := parameters.get("response_format")) else {}
    config |= {**arguments.get("generation_config", {}), "seed": parameters.get("seed")}
    config |= _given(max_output_tokens=limit)
    # The class leaves its temperature unset for the models that refuse or ignore one.
    if adjustable := getattr(llm, "temperature", None) is not None:
        config["temperature"] = parameters.get("temperature")
    ignored = frozenset(() if adjustable else ["temperature"])
    return Tuned(llm, {**arguments, "generation_config": config}, ignored)


def _overridden(options: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The user's extra options, less what would undo the vote.

    A fixed seed makes every sample a copy, and the vote decides `n`.
    """
    return {
        name: _overridden(value, overrides)
        if name == "extra_body" and isinstance(value, Mapping)
        else overrides.get(name, value)
        for name, value in options.items()
        if name not in (*_SEEDS, "n")
    }


def _for_transformers(options: dict[str, Any], temperature: float) -> dict[str, Any]:
    if temperature == 0:
        return options | {"do_sample": False, "temperature": None}
    # Unless told otherwise, transformers decodes greedily, and samples from the top 50 only.
    return {"top_k": 0} | options | {"do_sample": True, "temperature": temperature}


def _will_send(llm: Any, temperature: float) -> bool:
    """Whether the request will hold `temperature`, going by the LLM's own account if it has one."""
    if hasattr(llm, "_get_model_kwargs") and has_sdk_client(llm):
        sent = llm._get_model_kwargs()
    else:
        sent = getattr(llm, "generate_kwargs", None) or getattr(llm, "_model_kwargs", None)
    if not isinstance(sent, Mapping):
        return "temperature" in type(llm).model_fields
    greedy = sent.get("do_sample") is False
    return bool(temperature == (0 if greedy else sent.get("temperature")))


def _takes_temperature_argument(llm: LLM) -> bool:
    method = type(llm).complete if chats_by_completion(llm) else type(llm).chat
    # LlamaIndex's callback decorators hide the signature, but keep the method in their closure.
    cells = getattr(method, "__closure__", None) or ()
    return any(
        "temperature" in inspect.getargs(inner.__code__).args
        for inner in (method, *(cell.cell_contents for cell in cells))
        if inspect.isfunction(inner)
    )


def _has_stock_chat(llm: LLM) -> bool:
    return all(
        kind.__module__.startswith("llama_index.")
        for kind in type(llm).__mro__
        if vars(kind).keys() & {"chat", "_chat"}
    )


def is_a(llm: LLM | None, *names: str) -> bool:
    return any(
        kind.__name__ in names and kind.__module__.startswith("llama_index.llms.")
        for kind in type(llm).__mro__
    )


def _given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


latest: ContextVar[Mapping[str, Any] | None] = ContextVar("latest", default=None)
"""The "headers" and "body" of this thread's latest response, which LlamaIndex may not pass on."""


def connect(llm: LLM) -> LLM:
    """Return `llm`, or a copy of it that has its client made and the SDK's retries off."""
    twin: Any = llm
    if has_sdk_client(llm):
        twin = llm.model_copy(update={"max_retries": 0})
        client = twin._get_client() if hasattr(twin, "_get_client") else twin._client
        twin._client = client = client.with_options(max_retries=0)
        if is_a(llm, "OpenAI", "OpenAIResponses"):
            _note_responses(client.chat.completions if is_a(llm, "OpenAI") else client.responses)
    elif is_a(llm, "Ollama"):
        twin = llm.model_copy()
        twin._client = twin.client
        twin.get_context_window()
    return cast(LLM, twin)


def on_responses_api(llm: Any) -> LLM:
    """Return an LLM with the client and settings of a connected `OpenAI`, on the Responses API."""
    import openai
    from llama_index.llms.openai import OpenAIResponses

    given = {"reasoning_effort": llm.reasoning_effort, **llm.additional_kwargs}
    options = responses_parameters({"top_p": openai.omit, **given})
    twin = OpenAIResponses(
        model=llm.model,
        api_key=llm.api_key,
        max_output_tokens=llm.max_tokens,
        strict=llm.strict,
        system_prompt=llm.system_prompt,
        context_window=llm.metadata.context_window,
        additional_kwargs=options,
        openai_client=llm._client,
    )
    return connect(twin)


def _note_responses(resource: Any) -> None:
    """Make `create` on a private copy of an SDK client note each response in `latest`."""
    raw: Callable[..., Any] = resource.with_raw_response.create

    def create(**arguments: Any) -> Any:
        response = raw(**arguments)
        body = response.parse()
        latest.set({"headers": response.headers, "body": body})
        return body

    resource.create = create


# These serve the process that made them.
_NOT_SETTINGS = {"callback_manager", "rate_limiter"}


class Keyless:
    """Unpickles as a new LLM with the settings of `llm`, which must then find its own key.

    An LLM's own pickle holds its key, and making it strips attributes from the original.
    """

    def __init__(self, llm: LLM) -> None:
        self.llm = llm

    def __reduce__(self) -> tuple[Any, ...]:
        given = sorted(self.llm.model_fields_set - _NOT_SETTINGS)
        settings = {name: getattr(self.llm, name) for name in given}
        kind = type(self.llm)
        return partial(kind, **public_settings(settings, kind.__name__, _picklable)), ()


def settings_of(llm: LLM) -> dict[str, object]:
    """Collect all that may hold a credential of the LLM, of one inside it, or of its client."""
    settings = {k: settings_of(v) if isinstance(v, LLM) else v for k, v in vars(llm).items()}
    return settings | {"client_key": getattr(getattr(llm, "_client", None), "api_key", None)}


def _picklable(value: object) -> object:
    if isinstance(value, LLM):
        return Keyless(value)
    return value if isinstance(value, BasePromptTemplate) else None
