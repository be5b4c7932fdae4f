"""Which parameters a server takes, learned from its replies and never from a model's name.

A lesson lasts as long as the backend, so a wrong one is dear: without `n` every sample pays for the
prompt. What a server plainly does not support is remembered at once. What may be the fault of one
value or one question holds for that question alone. Each refusal is judged by what that request
carried, as many requests in flight may meet the same one.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from votive.backends.base import Draw
from votive.backends.openai.exchange import Exchange
from votive.backends.openai.failures import Complaint
from votive.errors import VotiveError

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")

_MENTIONS = {
    name: re.compile(pattern, re.I)
    for name, pattern in {
        "n": r"(?<![\w\\/-])n(?![\w/-])|\bn_cmpl\b|candidate_?count|multiple (candidates|choices"
        r"|completions)|completion choice|best_of|number of (choices|completions|candidates)",
        "temperature": r"temperature",
        "seed": r"(\b|_)seed\b",
        "stop": r"\bstop(_?sequences?)?\b",
        "max_tokens": r"\bmax_tokens\b",
        "max_completion_tokens": r"\bmax_completion_tokens\b",
        "response_format": r"response_?(format|schema)|json[ _](schema|object|mode)|grammar"
        r"|structured output|guided",
        "top_logprobs": r"top_logprobs|logprobs of \d",
        "logprobs": r"logprobs|log probabilities",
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

_LEAST_POSITIVE_TEMPERATURE = 0.01
_SCORED_REPLY_TOKENS = 16
_REMEMBERED_SCHEMAS = 256


@dataclass
class Dialect:
    """Threads share it without a lock: a lost update costs one more refusal, and nothing else."""

    refused: set[str]
    token_limits: tuple[str, ...] = TOKEN_LIMITS
    """The names of the token limit, in the order to try them."""
    max_n: int | None = None
    most_choices: int = 1
    """The most that one reply has held."""
    fell_short: bool = False
    coldest: float = 0.0
    hottest: float = float("inf")
    top_logprobs: int = 20
    formats: dict[str, int] = field(default_factory=dict)
    """For each schema, how many of its response formats were refused."""

    @classmethod
    def without(cls, omit: object, *, official: bool) -> Dialect:
        names = list(omit) if isinstance(omit, Iterable) and not isinstance(omit, str) else [omit]
        known = [name for name in _MENTIONS if name != "top_logprobs"]
        for name in names:
            if name not in known:
                raise VotiveError(f"omit can name {', '.join(known)}; not {name!r:.80}.")
        # Elsewhere the old name goes first: servers that lack the new one tend to ignore it.
        order = TOKEN_LIMITS[::-1] if official else TOKEN_LIMITS
        return cls(set(map(str, names)), order, max_n=1 if "n" in names else None)

    def parameters(self, exchange: Exchange, draw: Draw) -> dict[str, Any]:
        """The optional parts of a request that the server is believed to take."""
        request, left_out = exchange.request, self.refused | exchange.left_out
        n = min(draw.n, self.max_n or draw.n)
        limit = next((name for name in self.token_limits if name not in left_out), "max_tokens")
        wanted: dict[str, Any] = {
            "temperature": min(max(draw.temperature, self.coldest), self.hottest),
            "seed": draw.seed,
        }
        if request.options:
            wanted |= {limit: _SCORED_REPLY_TOKENS, "logprobs": True}
            wanted["top_logprobs"] = self.top_logprobs
        else:
            formats = exchange.formats[self.formats.get(exchange.schema_key, 0) :]
            wanted |= {"n": n if n > 1 else None, limit: request.max_tokens}
            wanted["stop"] = list(request.stop) or None
            wanted["response_format"] = formats[0] if formats else None
        return {k: v for k, v in wanted.items() if v is not None and k not in left_out}

    def learn_from_reply(self, exchange: Exchange, sent: Mapping[str, Any], choices: int) -> None:
        if "n" not in sent:
            if exchange.n_on_trial and self.most_choices == 1:
                self.max_n = 1
            return
        short = choices < sent["n"]
        # One short reply from a server that has given more is an accident; two are its limit.
        if short and (choices >= self.most_choices or self.fell_short):
            self.max_n = choices
        self.fell_short = short
        self.most_choices = max(self.most_choices, choices)

    def learn_from_refusal(
        self, exchange: Exchange, sent: Mapping[str, Any], complaint: Complaint
    ) -> bool:
        """Whether the next request will differ from the one `sent`, and so is worth making."""
        words = f"{complaint.code} {complaint.message}"
        # Some servers and gateways answer a refused parameter with a 500.
        if complaint.transient and not (
            complaint.status in (500, 502) and _UNSUPPORTED.search(words)
        ):
            return False
        name = _culprit(complaint, sent)
        if name is None:
            blameless = complaint.transient or complaint.parameter or self.most_choices > 1
            if blameless or "n" not in sent:
                return False
            exchange.left_out.add("n")
            exchange.n_on_trial = True
        elif name == "n":
            self._lower_n(exchange, sent, complaint.message)
        elif name == "temperature" and not 0 < sent[name] <= 1:
            if sent[name] == 0:
                self.coldest = _LEAST_POSITIVE_TEMPERATURE
            else:
                self.hottest = min(self.hottest, 2.0 if sent[name] > 2 else 1.0)
        elif name == "response_format":
            self._weaken_format(exchange, sent[name], words)
        elif name == "top_logprobs" and (most := _stated_limit(words, sent[name])):
            self.top_logprobs = most
        elif name in ("logprobs", "top_logprobs"):
            self.refused.add("logprobs")
        elif name in ("seed", "temperature") or not _OUT_OF_RANGE.search(complaint.message):
            self.refused.add(name)
        elif name == "stop":
            exchange.left_out.add(name)
        else:
            # To send no token limit in place of a wrong one could be costly.
            return False
        return True

    def _lower_n(self, exchange: Exchange, sent: Mapping[str, Any], message: str) -> None:
        n = sent["n"]
        most = _stated_limit(message, n)
        greedy = sent.get("temperature") == 0 and re.search("greedy|temperature", message, re.I)
        if greedy or (n <= self.most_choices and (most or 1) == 1):
            exchange.left_out.add("n")
            return
        if most is None:
            capped = _OUT_OF_RANGE.search(message) and not _UNSUPPORTED.search(message)
            # Unstated caps, such as a server's slots, are mostly powers of two.
            lower = 2 ** ((n - 1).bit_length() - 1)
            most = max(lower if capped else 1, self.most_choices)
        self.max_n = min(most, self.max_n or most)

    def _weaken_format(self, exchange: Exchange, sent: Mapping[str, Any], words: str) -> None:
        step = exchange.formats.index(sent) + 1
        # Only a complaint about the schema itself gives hope for the same schema, less strictly.
        if sent.get("json_schema", {}).get("strict") and not re.search(
            "strict|invalid schema", words, re.I
        ):
            step += 1
        if len(self.formats) >= _REMEMBERED_SCHEMAS and exchange.schema_key not in self.formats:
            self.formats.clear()
        self.formats[exchange.schema_key] = max(step, self.formats.get(exchange.schema_key, 0))


def _culprit(complaint: Complaint, sent: Mapping[str, Any]) -> str | None:
    """The parameter that the server points to, or else the first that its message mentions."""
    located = _LOCATION.search(complaint.message)
    pointed = located[1] if located else re.split(r"[.\[]", complaint.parameter or "")[0]
    if pointed in sent:
        return pointed
    if pointed in ("messages", "tools", "tool_choice") and "response_format" not in sent:
        return None
    found = [
        (match.start(), order, name)
        for order, (name, pattern) in enumerate(_MENTIONS.items())
        if name in sent and (match := pattern.search(complaint.message))
    ]
    return min(found)[2] if found else None


def _stated_limit(message: str, value: int) -> int | None:
    """The upper limit that a message states for a parameter whose `value` was refused."""
    limits = [int(number) for number in _STATED_LIMIT.findall(message)]
    return max((limit for limit in limits if 1 <= limit < value), default=None)
