"""Add up what a question has spent, and estimate what it can still afford."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from votive.backends.base import Backend
from votive.engine.limits import TYPICAL_REQUEST, Limits, check_priced
from votive.engine.model_state import ModelState, rough_tokens
from votive.sample import Sample, Usage

_CHAT_TEMPLATE_TOKENS = 32
_PRICED_REPLY_TOKENS = 1000


class Reserve(NamedTuple):
    """What is set aside for a request of `n` samples. `limit` names a budget that lowered `n`."""

    n: int
    tokens: int = 0
    dollars: float = 0.0
    limit: str | None = None


def usage_of(states: Sequence[ModelState]) -> Usage:
    return sum((state.usage for state in states), Usage())


def cost_of(states: Sequence[ModelState]) -> float | None:
    """Add up what was billed, or return None if any part of it has no known price."""
    costs = [state.cost for state in states if state.usage.requests]
    return sum(filter(None, costs), 0.0) if costs and None not in costs else None


def spend(state: ModelState, limits: Limits, usage: Usage, samples: Iterable[Sample[Any]]) -> None:
    """Book one request. Budgets are charged an estimate if it did not report its tokens."""
    lengths = [sample.output_tokens or rough_tokens(sample.text) for sample in samples]
    charged = usage
    if lengths:
        average = usage.output_tokens // len(lengths)
        state.longest_reply = max(state.longest_reply, average, *lengths)
        if not usage.total_tokens:
            charged = _request(state.prompt_tokens, sum(lengths))
    if limits.tokens_left is not None:
        limits.tokens_left -= charged.total_tokens
    if usage.requests:
        cost = limits.price(state.backend, usage)
        if not usage.total_tokens and cost == 0 and limits.price(state.backend, TYPICAL_REQUEST):
            cost = None
        before = state.cost if state.usage.requests else 0.0
        state.cost = None if before is None or cost is None else before + cost
        if limits.dollars_left is not None:
            limits.dollars_left -= cost or limits.price(state.backend, charged) or 0
    state.usage += usage


def forfeit(limits: Limits, reserve: Reserve) -> None:
    """Charge the budgets what was set aside for an abandoned request, which may still be billed."""
    if limits.tokens_left is not None:
        limits.tokens_left -= reserve.tokens
    if limits.dollars_left is not None:
        limits.dollars_left -= reserve.dollars


def affordable(state: ModelState, limits: Limits, n: int, held: Sequence[Reserve]) -> Reserve:
    """Estimate how many of `n` samples the budgets cover, beside the requests in flight."""
    if limits.tokens_left is None and limits.dollars_left is None:
        return Reserve(n)
    prompt, reply = state.expected_tokens()
    # Until a reply has shown its length, a budget that covers the prompt buys one sample.
    first = not state.longest_reply and not held
    covered: dict[str | None, int] = {None: n}
    base = each = 0.0
    if limits.tokens_left is not None:
        free: float = limits.tokens_left - sum(other.tokens for other in held) - prompt
        covered["token_budget"] = max(int(free > 0 and first), int(free // reply))
    if limits.dollars_left is not None:
        base, each = _prices(state.backend, limits, prompt, reply)
        free = limits.dollars_left - sum(other.dollars for other in held) - base
        fit = int(min(n, free / each + 1e-9)) if each > 0 else n * (free >= 0)
        covered["max_cost"] = max(int(free > 0 and first), fit)
    limit, n = min(covered.items(), key=lambda item: item[1])
    return Reserve(n, prompt + n * reply, base + n * each, limit)


def reply_room(backend: Backend[Any], limits: Limits, prompt: str) -> tuple[float, str | None]:
    """Return the longest reply to `prompt` that the budgets cover, and the budget that sets it."""
    room: dict[str | None, float] = {None: math.inf}
    if limits.tokens_left is None and limits.dollars_left is None:
        return math.inf, None
    tokens = backend.count_tokens(prompt) + _CHAT_TEMPLATE_TOKENS
    if limits.tokens_left is not None:
        room["token_budget"] = limits.tokens_left - tokens
    if limits.dollars_left is not None:
        base, reply = _prices(backend, limits, tokens, _PRICED_REPLY_TOKENS)
        free = limits.dollars_left - base
        if reply > 0 or free < 0:
            room["max_cost"] = free * _PRICED_REPLY_TOKENS // reply if free > 0 else 0
    budget, longest = min(room.items(), key=lambda item: item[1])
    return longest, budget


def _prices(backend: Backend[Any], limits: Limits, prompt: int, reply: int) -> tuple[float, float]:
    """Return the dollars of a request's prompt, and of each reply of this length."""
    check_priced(backend, limits.price)
    base = limits.price(backend, _request(prompt, 0)) or 0.0
    return base, (limits.price(backend, _request(prompt, reply)) or 0.0) - base


def _request(input_tokens: int, output_tokens: int) -> Usage:
    return Usage(requests=1, input_tokens=input_tokens, output_tokens=output_tokens)
