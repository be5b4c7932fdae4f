"""Learn which request parameters a server takes, from its replies and never from a model's name.

What is learned lasts as long as the backend, and applies to every caller, so it must hold for the
model. A parameter that an error names is left out for that question alone, until a request without
it succeeds; and for that question alone if the model has taken it before, or if only the caller's
value was refused. Each error is judged by what its own request carried, as many requests in flight
may get the same one. Parameters go by their chat-completions names throughout.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from votive.backends.base import Draw, Request
from votive.backends.prompt_cache import cache_key, has_markers
from votive.errors import ConfigError
from votive.errors.client import ErrorDetails

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
NOT_IN_RESPONSES = frozenset({"n", "seed", "stop"})
_CACHE_PARAMETERS = frozenset({"prompt_cache_key", "cache_markers"})

_FROM_THE_CALLER = {"stop", "cache_markers", *TOKEN_LIMITS}
_LEAST_POSITIVE_TEMPERATURE = 0.01
_SCORED_REPLY_TOKENS = 16
_LEAST_RESPONSES_TOKENS = 16
_REMEMBERED_SCHEMAS = 256

_MENTIONS = {
    name: re.compile(pattern, re.I)
    for name, pattern in {
        "n": r"(?<![\w\\/-])n(?![\w/-])|\bn_cmpl\b|candidate_?count|multiple (candidates|choices"
        r"|completions)|completion choice|best_of|number of (choices|completions|candidates)",
        "temperature": r"temperature",
        "seed": r"(\b|_)seed\b",
        "stop": r"\bstop(_?sequences?)?\b",
        "max_tokens": r"\bmax_(output_)?tokens\b",
        "max_completion_tokens": r"\bmax_(completion|output)_tokens\b",
        "response_format": r"response[_ ]?(format|schema|mime)|json[ _](schema|object|mode)|grammar"
        r"|structured output|guided|output[_ ](config\.)?format|text\.format|invalid format",
        "top_logprobs": r"top_logprobs|logprobs of \d",
        "logprobs": r"logprobs|log probabilities",
        "prompt_cache_key": r"prompt_cache_key",
        "cache_markers": r"cache_control|prompt_cache_breakpoint|cache_?point",
    }.items()
}
_UNSUPPORTED = re.compile(
    r"unsupported|not (currently |yet )?(support|allow|permit|enabl|implement|accept|recogni|avail)"
    r"|n't support|unknown|unrecogni|unexpected|extra[ _](input|field|forbidden)|deprecated"
    r"|\bonly\b|instead",
    re.I,
)
_LOCATION = re.compile(r"""loc['"]: [(\[]['"]body['"], ['"](\w+)""")
_STATED_LIMIT = re.compile(
    r"(?:<=|≤|at most|or equal to|up to|exceeds?|(?:greater|more|larger|higher) than(?! or)"
    r"|max(?:imum)?(?: allowed| value)?(?: is| of)?|limit(?:ed to| is| of)?|between \d+ and"
    r"|\[\d+,|from \d+ to)[\s:=(]*(\d{1,6})\b",
    re.I,
)
_OUT_OF_RANGE = re.compile(
    r"(greater|larger|more|less|fewer) than|too (many|large|long|high|big|small)|exceed|maximum"
    r"|range|between|at (most|least)|up to|[<>]=? ?\d",
    re.I,
)
_NO_SUCH_PARAMETER = (
    r"(unsupported|unknown|unrecogni[sz]ed|unexpected)[ _](\w+ )?(param|arg|field|name|key)"
    r"|extra[ _](input|field|forbidden)|n[o']t support (the )?(parameter|['`\"]?({name}))"
    r"|({name})['`\"]?( parameter| field| sequences?)?( is| are)?"
    r" (not (currently |yet )?supported|unsupported|deprecated)"
)
_NEEDS_RESPONSES = (
    r"/responses\b|responses (api|endpoint)|not a chat model|unsupported_api_for_model"
    r"|chatCompletion operation does not work|requested operation is unsupported"
    r"|not (supported|accessible|available).{0,80}chat/completions"
)


def _lacks_parameter(error: ErrorDetails, name: str, value: object) -> bool:
    """Tell if the server has no parameter `name` at all, as against refusing this `value` of it."""
    lacks = re.compile(_NO_SUCH_PARAMETER.format(name=_MENTIONS[name].pattern), re.I)
    # An error may quote the value, and a value may read like an error.
    return bool(lacks.search(f"{error.code} {error.message}")) and not lacks.search(str(value))


def _named_parameter(error: ErrorDetails, sent: Mapping[str, Any]) -> str | None:
    """Find the parameter that the server points to, or else the first that its message mentions."""
    located = _LOCATION.search(error.message)
    pointed = located[1] if located else re.split(r"[.\[]", error.parameter or "")[0]
    if pointed in sent:
        return pointed
    words = f"{error.parameter}{error.message}"
    if "cache_markers" in sent and _MENTIONS["cache_markers"].search(words):
        return "cache_markers"
    if pointed in ("messages", "input", "tools", "tool_choice") and "response_format" not in sent:
        return None
    found = [
        (match.start(), order, name)
        for order, (name, pattern) in enumerate(_MENTIONS.items())
        if name in sent and (match := pattern.search(error.message))
    ]
    return min(found)[2] if found else None


def _stated_limit(message: str, value: int) -> int | None:
    """Find the upper limit that a message states for a parameter whose `value` was refused."""
    limits = [int(number) for number in _STATED_LIMIT.findall(message)]
    return max((limit for limit in limits if 1 <= limit < value), default=None)


@dataclass(frozen=True)
class Route:
    """Says which requests go to the Responses API. The others go to chat completions."""

    may_change: bool = False
    for_all: bool = False
    for_tools: bool = False

    @classmethod
    def of(cls, api: object) -> Route:
        """Start from a backend's `api` argument."""
        if api not in ("auto", "chat", "responses"):
            raise ConfigError(f"api must be 'auto', 'chat' or 'responses', not {api!r:.80}.")
        return cls(may_change=api == "auto", for_all=api == "responses")

    def uses_responses(self, request: Request) -> bool:
        return self.for_all or (self.for_tools and bool(request.tools))

    def after(self, error: ErrorDetails, request: Request) -> Route | None:
        """Return the route to try after chat completions gave `error`, if it points to one."""
        words = f"{error.code} {error.message}"
        refused = error.status in (400, 404, 405, 422) and error.says(_NEEDS_RESPONSES)
        if not (self.may_change and refused):
            return None
        if request.tools and "tool" in words.lower():
            return replace(self, for_tools=True)
        return replace(self, for_all=True)


def _refuses_forced_call(error: ErrorDetails) -> bool:
    """Tell if the model takes no `tool_choice` that forces a call, as when it always thinks."""
    named = error.parameter == "tool_choice" or error.says("tool_?choice")
    in_kind = _UNSUPPORTED.search(error.message) or "thinking" in error.message.lower()
    return bool(error.status in (400, 422) and named and in_kind)


class QuestionState:
    """One question, and the changes to its parameters that do not yet hold for other questions."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.left_out: set[str] = set()
        """Parameters that cannot be sent with this question, but may do for the next."""
        self.suspected: set[str] = set()
        """Parameters that an error seemed to be about. A success without them confirms it."""
        self.max_n: int | None = None
        self.min_temperature = 0.0
        self.max_temperature = math.inf
        self.route: Route | None = None
        """The choice of API for this question, where it is not yet the backend's."""
        self.own_temperature: float | None = None
        """What the user set on a framework's model. Only a plain call keeps it."""
        self.prompt_checked = False
        self.forces_call = bool(request.tools) and request.tool_choice not in (None, "auto", "none")

    @cached_property
    def cache_parameters(self) -> dict[str, Any]:
        marked = has_markers(self.request)
        return {"prompt_cache_key": cache_key(self.request), "cache_markers": marked or None}

    @cached_property
    def schema_key(self) -> str:
        return json.dumps(self.request.schema, default=dict)

    @cached_property
    def formats(self) -> list[Mapping[str, Any]]:
        return response_formats(self.schema_key)


@dataclass
class ParameterSupport:
    """The parameters and values that one server takes.

    Threads share it without a lock: a lost update costs one more refused request, and no more.
    """

    refused: set[str] = field(default_factory=set)
    token_limits: tuple[str, ...] = TOKEN_LIMITS
    """The names of the token limit, in the order to try them."""
    max_n: int | None = None
    most_choices: int = 1
    """The most that one reply has held."""
    fell_short: bool = False
    min_temperature: float = 0.0
    max_temperature: float = math.inf
    top_logprobs: int = 20
    formats: dict[str, int] = field(default_factory=dict)
    """For each schema, how many of its response formats were refused."""
    route: Route = field(default_factory=Route)
    """If it names the Responses API for a request, the parameters hold `api="responses"`."""
    cache_parameters: frozenset[str] = frozenset()
    """Those of `_CACHE_PARAMETERS` that the backend can send."""
    accepted: set[str] = field(default_factory=set, init=False)
    """Parameters of requests that succeeded. A later refusal of one is about its question."""
    unscored: int = field(default=0, init=False)
    """How many questions in a row wanted their options scored, and got no logprobs."""

    @classmethod
    def for_server(cls, omit: object, api: object, *, official: bool) -> ParameterSupport:
        """Start from the user's `omit` and `api`. `official` means OpenAI's own server."""
        names = list(omit) if isinstance(omit, Iterable) and not isinstance(omit, str) else [omit]
        known = [name for name in _MENTIONS if name != "top_logprobs"]
        for name in names:
            if name not in known:
                raise ConfigError(f"omit can name {', '.join(known)}; not {name!r:.80}.")
        # Elsewhere the old name goes first: servers that lack the new one tend to ignore it.
        order = TOKEN_LIMITS[::-1] if official else TOKEN_LIMITS
        refused, max_n = set(map(str, names)), 1 if "n" in names else None
        return cls(refused, order, max_n, route=Route.of(api), cache_parameters=_CACHE_PARAMETERS)

    def uses_responses(self, state: QuestionState) -> bool:
        return (state.route or self.route).uses_responses(state.request)

    def parameters(
        self, state: QuestionState, draw: Draw, *, logprobs: bool = False
    ) -> dict[str, Any]:
        """Choose the optional parts of a request that the server is believed to take."""
        request, left_out = state.request, self.refused | state.left_out | state.suspected
        lowest = max(self.min_temperature, state.min_temperature)
        highest = min(self.max_temperature, state.max_temperature)
        n = min(draw.n, self.max_n or draw.n, state.max_n or draw.n)
        names = self.token_limits
        limit = next((name for name in names if name not in left_out), names[0])
        wanted: dict[str, Any] = {
            "temperature": min(max(draw.temperature, lowest), highest),
            "seed": draw.seed,
        }
        if request.purpose == "plain":
            wanted = {"temperature": state.own_temperature}
        if request.options:
            length = request.max_tokens if request.purpose == "judge" else _SCORED_REPLY_TOKENS
            wanted |= {limit: length, "logprobs": True}
            wanted["top_logprobs"] = self.top_logprobs
        else:
            formats = state.formats[self.formats.get(state.schema_key, 0) :]
            wanted |= {"n": n if n > 1 else None, limit: request.max_tokens}
            wanted["stop"] = list(request.stop) or None
            wanted["response_format"] = formats[0] if formats else None
            wanted["logprobs"] = logprobs or None
        wanted |= {name: state.cache_parameters[name] for name in self.cache_parameters}
        if self.uses_responses(state):
            left_out |= NOT_IN_RESPONSES
            wanted["api"] = "responses"
            wanted[limit] = wanted[limit] and max(wanted[limit], _LEAST_RESPONSES_TOKENS)
        sent = {k: v for k, v in wanted.items() if v is not None and k not in left_out}
        # The tools are still offered, and a reply that calls none cannot win.
        unforced = state.forces_call and "tool_choice" in left_out
        return sent | {"tool_choice": "auto"} if unforced else sent

    def tries_scoring(self, labels: Sequence[str]) -> bool:
        """Decide whether to ask for the logprobs of `labels`."""
        if any(a != b and b.startswith(a) for a in labels for b in labels):
            return False  # one token cannot tell "1" from "12"
        # A gateway may send each request to another host, so they are never given up for good.
        is_due = self.unscored in (1, 5, 21) or self.unscored % 100 == 0
        self.unscored += not is_due
        return is_due

    def learn_from_reply(self, state: QuestionState, sent: Mapping[str, Any], choices: int) -> None:
        """Remember what a successful request shows. It gave `choices` replies."""
        confirmed = state.suspected - sent.keys()
        # If `n` was the cause, the cache parameters were dropped on a wrong guess.
        guessed = {"n", *_CACHE_PARAMETERS} if "n" in confirmed else set()
        self.refused |= confirmed - guessed - self.accepted
        self.accepted |= sent.keys()
        if "tool_choice" in sent and not state.request.provider_settings:
            self.refused.add("tool_choice")
        if state.max_n and sent.get("n", 1) <= state.max_n:
            self.max_n = min(state.max_n, self.max_n or state.max_n)
        if "api" in sent and state.route and state.route.may_change and not self.route.for_all:
            self.route = state.route
        if state.min_temperature <= sent.get("temperature", -1) <= state.max_temperature:
            self.min_temperature = max(self.min_temperature, state.min_temperature)
            self.max_temperature = min(self.max_temperature, state.max_temperature)
        if "n" not in sent:
            if "n" in confirmed and self.most_choices == 1:
                self.max_n = 1
            return
        short = choices < sent["n"]
        # One short reply from a server that has given more is an accident; two are its limit.
        if short and (choices >= self.most_choices or self.fell_short):
            self.max_n = choices
        self.fell_short = short
        self.most_choices = max(self.most_choices, choices)

    def learn_from_refusal(
        self, state: QuestionState, sent: Mapping[str, Any], error: ErrorDetails
    ) -> bool:
        """Drop or change what the server refused, and return whether to ask again at once."""
        forced = state.forces_call and "tool_choice" not in sent
        if forced and _refuses_forced_call(error):
            state.left_out.add("tool_choice")
            return True
        if "api" not in sent and (route := (state.route or self.route).after(error, state.request)):
            state.route = route
            return True
        # With no status, only a client's own check of its arguments is about a parameter.
        checked = error.status or {"TypeError", "ValueError"} & set(error.class_names)
        if error.cause is not None or not checked:
            return False
        words = f"{error.code} {error.message}"
        # Some servers and gateways answer a refused parameter with a 500.
        if error.transient and not (error.status in (500, 502) and _UNSUPPORTED.search(words)):
            return False
        name = _named_parameter(error, sent)
        if name is None:
            return self._suspect(state, sent, error)
        if name == "n":
            self._lower_n(state, sent, error.message)
        elif name == "temperature" and not 0 < sent[name] <= 1:
            if sent[name] == 0:
                state.min_temperature = _LEAST_POSITIVE_TEMPERATURE
            else:
                state.max_temperature = min(state.max_temperature, 2.0 if sent[name] > 2 else 1.0)
        elif name == "response_format":
            self._weaken_format(state, sent[name], words)
        elif name == "top_logprobs" and (most := _stated_limit(words, sent[name])):
            self.top_logprobs = most
        elif name in ("logprobs", "top_logprobs") and state.request.options:
            (state.left_out if "logprobs" in self.accepted else self.refused).add("logprobs")
        elif name not in _FROM_THE_CALLER or _lacks_parameter(error, name, sent[name]):
            state.suspected.add(name)
        elif name not in TOKEN_LIMITS:
            state.left_out.add(name)
        else:
            # To send no token limit in place of a wrong one could be costly.
            return False
        return True

    def _suspect(self, state: QuestionState, sent: Mapping[str, Any], error: ErrorDetails) -> bool:
        """Guess at the cause of a refusal that names no parameter, the cheapest to drop first."""
        if error.transient or error.status is None:
            return False
        about_text = (error.parameter or "").startswith(("messages", "input"))
        if error.parameter and not (about_text and "cache_markers" in sent):
            return False
        if guessed := sent.keys() & ({"cache_markers"} if about_text else _CACHE_PARAMETERS):
            state.suspected |= guessed
        elif "n" in sent and self.most_choices == 1:
            state.suspected.add("n")
        else:
            return False
        return True

    def _lower_n(self, state: QuestionState, sent: Mapping[str, Any], message: str) -> None:
        n = sent["n"]
        most = _stated_limit(message, n)
        greedy = sent.get("temperature") == 0 and re.search("greedy|temperature", message, re.I)
        if greedy or (n <= self.most_choices and (most or 1) == 1):
            state.left_out.add("n")
            return
        if most is None:
            capped = _OUT_OF_RANGE.search(message) and not _UNSUPPORTED.search(message)
            # Unstated caps, such as a server's slots, are mostly powers of two.
            lower = 2 ** ((n - 1).bit_length() - 1)
            most = max(lower if capped else 1, self.most_choices)
        state.max_n = min(most, state.max_n or most)

    def _weaken_format(self, state: QuestionState, sent: Mapping[str, Any], words: str) -> None:
        step = state.formats.index(sent) + 1
        # Only an error about the schema itself gives hope for the same schema, less strictly.
        about_schema = re.search("strict|invalid schema", words, re.I)
        if sent.get("json_schema", {}).get("strict") and not about_schema:
            step += 1
        if len(self.formats) >= _REMEMBERED_SCHEMAS and state.schema_key not in self.formats:
            self.formats.clear()
        self.formats[state.schema_key] = max(step, self.formats.get(state.schema_key, 0))


def response_formats(schema_json: str) -> list[Mapping[str, Any]]:
    """List the values of `response_format` to try for a schema, the strictest first."""
    if (schema := json.loads(schema_json)) is None:
        return []
    name = re.sub(r"[^A-Za-z0-9_-]", "_", str(schema.get("title") or "answer"))[:64]
    modes: list[dict[str, Any]] = [{"name": name, "schema": schema}]
    is_object = schema.get("type") == "object"
    if is_object and _close(closed := json.loads(schema_json)):
        modes.insert(0, {"name": name, "schema": closed, "strict": True})
    formats: list[Mapping[str, Any]] = [{"type": "json_schema", "json_schema": m} for m in modes]
    return [*formats, {"type": "json_object"}] if is_object else formats


def ollama_format(response_format: Mapping[str, Any]) -> object:
    """Convert a `response_format` to the `format` of Ollama's own API."""
    return response_format.get("json_schema", {}).get("schema", "json")


def claude_format(response_format: Mapping[str, Any]) -> dict[str, Any] | None:
    """Convert it to Anthropic's `output_config.format`, which allows no object with open keys."""
    from anthropic import transform_schema

    schema = deepcopy(response_format.get("json_schema", {}).get("schema"))
    if _close(schema, all_required=False):
        with suppress(ValueError):  # a part has no type
            return {"type": "json_schema", "schema": transform_schema(schema)}
    return None


def gemini_format(response_format: Mapping[str, Any]) -> dict[str, Any]:
    """Convert it to the fields of Gemini's generation config."""
    schema = response_format.get("json_schema", {}).get("schema")
    return {"response_mime_type": "application/json", "response_json_schema": schema}


def _close(schema: Any, *, all_required: bool = True) -> bool:
    """Forbid unlisted keys in place, as strict mode demands. False if its sense would change."""
    if not isinstance(schema, dict) or not schema.keys() & {"type", "$ref", "anyOf", "enum"}:
        return False
    properties = schema.get("properties", {})
    if schema.get("type") == "object" and (
        not properties
        or schema.setdefault("additionalProperties", False) is not False
        or (all_required and set(schema.get("required", ())) != set(properties))
    ):
        return False
    parts = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    parts += [schema["items"]] if "items" in schema else []
    return all(_close(part, all_required=all_required) for part in parts)
