"""The loop of one question, without I/O: ask the strategy, draw, read, count, and again.

`Poll.run` is a generator. It yields the work that it needs done (a Dispatch of requests, or a
Compute step), and then a Tally after each round if asked, and last the Result.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

from votive.answers.grouping import Compute, Consult
from votive.backends.base import Backend, Request
from votive.engine.config import Settings
from votive.engine.dispatch import Dispatch
from votive.engine.model_state import Limits, Line
from votive.engine.result_builder import Count
from votive.engine.vote_counter import BallotBox
from votive.errors import BackendError, VotiveError
from votive.message import Message
from votive.question import Question
from votive.result import Result, Round, Tally
from votive.sample import Caveat, Sample
from votive.strategies.votes import Order, Votes

Work = Dispatch | Compute
Event = Tally[Any] | Result[Any]


class Poll:
    """Making one checks the question, so that bad input is refused before anything is spent."""

    def __init__(self, settings: Settings, question: Question) -> None:
        self.settings = settings
        self.question = question
        self.answer = question.answer or settings.answer
        self._request = settings.request(question)
        self._judge = settings.judge(self.answer)
        for model in settings.models:
            _check_support(model, self._request)

    def run(self, limits: Limits, *, tallies: bool) -> Generator[Work | Event, Any, None]:
        settings = self.settings
        self._limits = limits
        self._count = count = Count(settings, self.question, BallotBox(self.question, self.answer))
        self._orders: list[tuple[Order, ...]] = []
        if self.question.context == () and not self.question.images:
            yield count.without_sources()
            return
        try:
            for model in range(len(settings.models)):
                self._line(model, scored=False)
            votes = self._votes()
            while not isinstance(plan := self._plan(votes), str):
                yield from self._round(plan)
                votes = self._votes()
                drawn = len(votes.ballots) - sum(entry.samples for entry in count.rounds)
                count.rounds.append(
                    Round(samples=drawn, temperature=plan[0].temperature, margin=votes.margin)
                )
                if tallies:
                    yield count.tally(votes)
        finally:
            for line in count.lines.values():
                line.close()
        self._remember_failures()
        if not votes.ballots:
            raise self._nothing_came_back()
        yield count.result(votes, plan, limits.reached)

    def _plan(self, votes: Votes) -> tuple[Order, ...] | str:
        if self._limits.reached:
            return self._limits.reached
        if not votes.live:
            return "models_down"
        strategy = self.settings.strategy
        plan = strategy.next_round(votes)
        if isinstance(plan, str):
            return plan
        orders = tuple(order for order in plan if order.n > 0 and order.model not in votes.down)
        for model in {order.model for order in orders}:
            wanted = sum(o.n for o in orders if o.model == model and not o.scored)
            if model not in votes.live or votes.ordered(model) + wanted > strategy.samples:
                raise VotiveError(
                    f"{self.settings.description} ordered {orders}, which is past its budget "
                    f"or names none of the {len(votes.models)} models."
                )
        if orders and self._limits.cancelled():
            self._limits.reached = "deadline"
        return self._limits.reached or orders or "budget"

    def _votes(self) -> Votes:
        settings, question = self.settings, self.question
        options = None if question.tools else self.answer.option_count
        return Votes(
            models=settings.names,
            ballots=tuple(self._count.box.ballots),
            rounds=tuple(self._orders),
            options=options and options + question.has_context,
            down=frozenset(
                model
                for (model, scored), line in self._count.lines.items()
                if line.down and not scored
            ),
            scorable=frozenset(
                index
                for index, model in enumerate(settings.models)
                if options and "options" in model.supports and self.answer.labels
            ),
            confident=settings.confident if settings.min_confidence else None,
            waits=not (settings.calibration and settings.calibration.knows(settings.description)),
        )

    def _line(self, model: int, *, scored: bool) -> Line:
        lines, settings = self._count.lines, self.settings
        if (model, scored) not in lines:
            backend = settings.models[model]
            request = settings.request(self.question, scored=True) if scored else self._request
            retries = 0 if model in settings.failing else backend.retries
            line = Line(backend, settings.names[model], request, settings.seed, retries)
            lines[model, scored] = line
            line.open()
        return lines[model, scored]

    def _round(self, orders: tuple[Order, ...]) -> Generator[Work, Any, None]:
        self._orders.append(orders)
        lines = [self._line(order.model, scored=order.scored) for order in orders]
        models = {line: order.model for line, order in zip(lines, orders, strict=True)}
        dispatch = Dispatch(
            ((line, order.n, order.temperature) for line, order in zip(lines, orders, strict=True)),
            self._limits,
        )
        yield dispatch
        drawn = []
        for line, samples in dispatch.finish().items():
            if line.request.options:
                samples = self._scored(line, samples)
            drawn += [(models[line], sample) for sample in samples]
        steps = self._count.box.count(drawn, len(self._orders))
        outcome = None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration:
                return
            outcome = (
                (yield from self._consult(step)) if isinstance(step, Consult) else (yield step)
            )

    def _scored(self, line: Line, samples: Sequence[Sample[Any]]) -> list[Sample[Any]]:
        scored = [s for s in samples if any((s.probabilities or {}).values())]
        if not scored and not self._limits.reached:
            message = f"{line.name} gave no option probabilities, so it was sampled instead."
            self._count.notes.append(Caveat(code="no_probabilities", message=message))
        return scored

    def _consult(self, step: Consult) -> Generator[Dispatch, Any, str | None]:
        request = Request(
            (Message("user", step.prompt),),
            max_tokens=step.max_tokens,
            question_id=self.question.id,
            purpose="judge",
        )
        line = Line(self._judge, self._judge.name, request, self.settings.seed, self._judge.retries)
        self._count.judge_lines.append(line)
        line.open()
        try:
            dispatch = Dispatch([(line, 1, 0.0)], self._limits)
            yield dispatch
        finally:
            line.close()
        replies = dispatch.finish()[line]
        return replies[0].text if replies and not replies[0].cut_off else None

    def _remember_failures(self) -> None:
        """Spare an ensemble's later questions the wait for a model that is down."""
        lines = {model: line for (model, scored), line in self._count.lines.items() if not scored}
        if all(line.down for line in lines.values()):
            self.settings.failing.clear()
            return
        for model, line in lines.items():
            if line.usage.requests:
                self.settings.failing.discard(model)
            elif line.down and not (line.error and line.error.fatal):  # a fatal one costs no wait
                self.settings.failing.add(model)

    def _nothing_came_back(self) -> BackendError:
        errors = {line.name: line.error for line in self._count.lines.values() if line.error}
        reasons = [f"{name}: {error}" for name, error in errors.items()]
        if self._limits.reached == "deadline" and self.settings.timeout:
            reasons.insert(0, f"The timeout of {self.settings.timeout:g} seconds passed.")
        elif self._limits.reached == "token_budget":
            reasons.insert(0, f"token_budget={self.settings.token_budget} is too small.")
        statuses = {error.status for error in errors.values()}
        waits = [error.retry_after for error in errors.values() if error.retryable]
        failure = BackendError(
            " ".join(["No sample came back.", *reasons]),
            retryable=bool(waits),
            retry_after=min(waits, key=lambda wait: wait or 0, default=None),
            fatal=bool(errors) and all(error.fatal for error in errors.values()),
            usage=self._count.usage(),
            status=statuses.pop() if len(statuses) == 1 else None,
        )
        failure.__cause__ = next((error.__cause__ for error in errors.values()), None)
        return failure


def _check_support(model: Backend[Any], request: Request) -> None:
    if "images" not in model.supports and any(message.images for message in request.messages):
        raise VotiveError(f"{model.name} does not take images. Use a vision model.")
    if "tools" not in model.supports and request.tools:
        raise VotiveError(f"{model.name} does not take tools. Use a model with tool calling.")
