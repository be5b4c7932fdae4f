"""Track one question while it runs: its deadline, its budgets, and its requests to each model."""

from __future__ import annotations

import hashlib
import json
import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from votive.backends.base import Backend, Request
from votive.engine.config import NO_USAGE, TYPICAL_REQUEST, Config
from votive.engine.emitter import Emitter
from votive.engine.traffic import Traffic, traffic_of
from votive.errors import BackendError
from votive.sample import Caveat, Sample, Usage

# Over eleven days. A lock cannot wait for a number such as sys.maxsize, which is meant as "never".
_LONGEST_TIMEOUT = 1e6
_ASSUMED_REPLY_TOKENS = 512
_CHAT_TEMPLATE_TOKENS = 32
_PRICED_REPLY_TOKENS = 1000

_Rate = tuple[str, float, float]
"""A budget, with what it is charged for a prompt and for each reply to it."""


class VoteState:
    """Holds the deadline, the budgets and the bill, and knows when the question is cancelled.

    `job_ended` is given for the questions of a bulk job.
    """

    def __init__(self, config: Config, id: str | None, job_ended: threading.Event | None) -> None:
        self.config = config
        self.emitter = Emitter(config.on_event, id)
        self.states: list[ModelState] = []
        """All that is billed: the samples, the judges, and what was spent before the vote."""
        budgets = {"token_budget": config.token_budget, "max_cost": config.max_cost}
        self._left = {name: amount for name, amount in budgets.items() if amount is not None}
        self.reached: str | None = None
        """One of "deadline", "token_budget" and "max_cost", once that has cut a round short."""
        self.started = self._changed = time.monotonic()
        self._deadline = self.started + min(config.timeout or 0, _LONGEST_TIMEOUT)
        self._expired = False
        self._requests: dict[object, Callable[[], float] | None] = {}
        self._lock = threading.RLock()
        self.abandoned = threading.Event()
        self._job_ended = job_ended or self.abandoned
        self.in_job = job_ended is not None

    def add(self, backend: Backend[Any], request: Request, model: int | None = None) -> ModelState:
        """Start to track `request` on one of the models, or else on a judge."""
        config = self.config
        name = backend.name if model is None else config.names[model]
        if model is None:
            model = next((at for at, each in enumerate(config.models) if each is backend), None)
        self.states.append(ModelState(backend, name, model, request, config.seed, backend.retries))
        return self.states[-1]

    def close(self) -> None:
        self.abandoned.set()
        for state in self.states:
            state.close()

    def cancelled(self) -> bool:
        return self.abandoned.is_set() or self._job_ended.is_set() or self.seconds_left() == 0

    def seconds_left(self) -> float | None:
        if self.config.timeout is None:
            return None
        with self._lock:
            left = self._deadline + self._free_seconds() - time.monotonic()
            self._expired |= left <= 0
            return 0.0 if self._expired else left

    def track(
        self, request: object, free_until: Callable[[], float] | None, *, ended: bool = False
    ) -> None:
        """Note what a request is doing. Time is not counted while all have a `free_until`.

        That gives the time up to which the wait is free, so that a queue that is stuck counts.
        """
        if self.config.timeout is not None:
            with self._lock:
                self._deadline += self._free_seconds()
                self._changed = time.monotonic()
                self._requests[request] = free_until
                if ended:
                    del self._requests[request]

    def _free_seconds(self) -> float:
        ends = (until() if until else 0.0 for until in list(self._requests.values()))
        return max(0.0, min(ends, default=0.0) - self._changed)

    def spend(self, state: ModelState, usage: Usage, samples: Iterable[Sample[Any]] = ()) -> None:
        """Book one request. Budgets are charged an estimate if it did not report its tokens."""
        lengths = [sample.output_tokens or rough_tokens(sample.text) for sample in samples]
        charged, price = usage, self.config.price
        if lengths:
            average = usage.output_tokens // len(lengths)
            state.longest_reply = max(state.longest_reply, average, *lengths)
            if self._left and not usage.total_tokens:
                charged = _request(state.prompt_tokens, sum(lengths))
        for budget in self._left:
            self._left[budget] -= self._amount(budget, state.backend, charged)
        if usage.requests:
            cost = price(state.backend, usage)
            if not usage.total_tokens and cost == 0 and price(state.backend, TYPICAL_REQUEST):
                cost = None
            state.costs.append(cost)
        state.usage += usage

    def forfeit(self, reserve: Reserve) -> None:
        """Charge what was set aside for an abandoned request, which may still be billed."""
        for budget, amount in reserve.amounts.items():
            self._left[budget] -= amount

    def affordable(self, state: ModelState, n: int, held: Collection[Reserve]) -> Reserve:
        """Estimate how many of `n` samples the budgets cover, beside the requests in flight."""
        if not self._left:
            return Reserve(n, {})
        rates, limit = self._rates(state.backend, *state.expected_tokens()), None
        # Until a reply has shown its length, a budget that covers the prompt buys one sample.
        first = not state.longest_reply and not held
        for budget, base, each in rates:
            free = self._left[budget] - sum(other.amounts[budget] for other in held) - base
            fit = int(min(n, free / each + 1e-9)) if each > 0 else n * (free >= 0)
            if (covered := max(int(free > 0 and first), fit)) < n:
                n, limit = covered, budget
        return Reserve(n, {budget: base + n * each for budget, base, each in rates}, limit)

    def reply_room(self, backend: Backend[Any], prompt: str) -> tuple[float, str | None]:
        """Return the longest reply to `prompt` that the budgets cover, and the one that sets it."""
        rooms: list[tuple[float, str | None]] = [(math.inf, None)]
        tokens = backend.count_tokens(prompt) + _CHAT_TEMPLATE_TOKENS if self._left else 0
        for budget, base, reply in self._rates(backend, tokens, _PRICED_REPLY_TOKENS):
            if (free := self._left[budget] - base) < 0 or reply > 0:
                rooms.append((free * _PRICED_REPLY_TOKENS // reply if free > 0 else 0, budget))
        return min(rooms, key=lambda room: room[0])

    def _rates(self, backend: Backend[Any], prompt: int, reply: int) -> list[_Rate]:
        self.config.check_priced(backend)  # a reader's price matters only once it is needed
        rates = []
        for budget in self._left:
            base, whole = (self._amount(budget, backend, _request(prompt, n)) for n in (0, reply))
            rates.append((budget, base, whole - base))
        return rates

    def _amount(self, budget: str, backend: Backend[Any], usage: Usage) -> float:
        if budget == "token_budget":
            return usage.total_tokens
        return (self.config.price(backend, usage) or 0) if usage.requests else 0


class Reserve(NamedTuple):
    """What is set aside from each budget for `n` samples. `limit` is a budget that lowered `n`."""

    n: int
    amounts: dict[str, float]
    limit: str | None = None


@dataclass(eq=False)
class ModelState:
    """Holds a Request that is open on one backend, with its usage and failures."""

    backend: Backend[Any]
    name: str
    model: int | None
    """The backend's index among the Voter's models; None for a judge that does not vote."""
    request: Request
    seed: int | None
    retries: int
    variants: Sequence[Request] = ()
    """Requests that the samples take in turn in place of `request`, one sample each."""
    opened: list[Any] = field(default_factory=list)
    closed: bool = False
    position: int = 0
    """How many samples have been ordered."""
    usage: Usage = NO_USAGE
    costs: list[float | None] = field(default_factory=list)
    """The dollars of each request; None for one without a known price."""
    warnings: list[Caveat] = field(default_factory=list)
    responses: list[tuple[str, Sequence[Sample[Any]]]] = field(default_factory=list)
    """Each response that had an id, with its samples. A cache repeats both."""
    error: BackendError | None = None
    """The fatal error, or else the latest."""
    failures_in_a_row: int = 0
    down: bool = False
    longest_reply: int = 0

    def open(self) -> None:
        try:
            for request in () if self.down else self.variants or [self.request]:
                self.opened.append(self.backend.open(request))
        except BackendError as error:
            self.error, self.down = error, True

    def close(self) -> None:
        # `opened` stays whole, as a cancelled request may still be about to use it.
        if not self.closed:
            self.closed = True
            for each in self.opened:
                self.backend.close(each)

    @property
    def max_n(self) -> int | None:
        if self.variants:
            return 1
        most = self.backend.max_n_for(self.opened[0]) if self.opened else self.backend.max_n
        return min(filter(None, (most, self.traffic.most_n(self.prompt_tokens))), default=None)

    @property
    def lane(self) -> ModelState | None:
        """Local models share one lane, as they would only fight for the same processor."""
        return self if self.backend.remote else None

    @property
    def width(self) -> int:
        """Return how many requests may be in flight now. A long prompt is first sent alone."""
        backend = self.backend
        least = not self.usage.requests and backend.warm_cache and backend.cache_min_tokens
        # The estimate is raised by a third, as a needless wait costs less than a missed cache.
        if not backend.remote or (least and self.prompt_tokens * 4 / 3 >= least):
            return 1
        return backend.concurrency or backend.concurrency_per_question

    @cached_property
    def traffic(self) -> Traffic:
        return traffic_of(self.backend)

    @cached_property
    def prompt_tokens(self) -> int:
        """Estimate the prompt's length."""
        texts = [message.content for message in self.request.messages]
        texts += [json.dumps(tool, default=str) for tool in self.request.tools]
        return sum(map(rough_tokens, texts))

    def expected_tokens(self) -> tuple[int, int]:
        """Estimate the tokens of the next request's prompt, and of each of its replies."""
        prompt = self.usage.input_tokens // max(self.usage.requests, 1) or self.prompt_tokens
        return prompt, self.longest_reply or self.request.max_tokens or _ASSUMED_REPLY_TOKENS

    def seed_at(self, position: int) -> int | None:
        """Derive a request's seed. It is hashed, as servers give seed + i to the i-th sample."""
        if self.seed is None:
            return None
        digest = hashlib.blake2b(f"{self.seed}:{position}".encode(), key=self._fingerprint)
        return int.from_bytes(digest.digest()[:4]) >> 2

    @cached_property
    def _fingerprint(self) -> bytes:
        parts = (self.name, *(message.content for message in self.request.messages))
        return hashlib.blake2b("\0".join(parts).encode(errors="replace")).digest()


def usage_of(states: Iterable[ModelState]) -> Usage:
    first, *others = [state.usage for state in states] or [NO_USAGE]
    return sum(others, first)


def bill_of(states: Collection[ModelState]) -> dict[str, Any]:
    """Add up the `usage` and the `cost`, which is None if any part of it has no known price."""
    costs = [cost for state in states for cost in state.costs]
    total = sum(filter(None, costs), 0.0) if costs and None not in costs else None
    return {"usage": usage_of(states), "cost": total}


def rough_tokens(text: str) -> int:
    return len(text) // 4 + 1


def _request(input_tokens: int, output_tokens: int) -> Usage:
    return Usage(requests=1, input_tokens=input_tokens, output_tokens=output_tokens)
