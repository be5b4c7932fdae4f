"""The path of one question, without I/O: draw, read and count in rounds; check; and settle.

`VoteLoop.run` is a generator. It yields the work that it needs done (a Dispatch of requests, or a
Compute step), a Tally after each round if asked, and last the Result.
"""

from __future__ import annotations

import os
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from votive.answers.reader import Reader
from votive.answers.semantic import WholeReply
from votive.confidence.settle import Policy, is_cut_short, may_answer, settle
from votive.engine.config import Asker, Config
from votive.engine.dispatch import Dispatch
from votive.engine.emitter import Emitter
from votive.engine.judge import Judging, Work, with_judge_replies
from votive.engine.limits import Limits, check_priced
from votive.engine.model_state import ModelState, note_dropouts, spare_resting
from votive.engine.result_builder import ResultBuilder, about_first_sample, about_reply
from votive.engine.rounds import Rounds
from votive.engine.spending import spend
from votive.engine.traffic import traffic_of
from votive.engine.verifying import Verifying
from votive.errors import BackendError
from votive.events import RoundCounted, VoteEnded
from votive.judging import Compute, Consult
from votive.question import Question, prior_of
from votive.result import Result, Round, Tally
from votive.sample import Caveat, Sample, Usage
from votive.strategies.base import Ballot, Order, Votes
from votive.strategies.majority import OneByOne

R = TypeVar("R")
Update = Tally[Any] | Result[Any]

_NEED_NO_VOTE = ("conversation", "open")


class VoteLoop:
    """The constructor checks the question, so bad input is refused before anything is spent."""

    def __init__(self, config: Config, question: Question, limits: Limits) -> None:
        self._prior = prior_of(question)
        self._checks_reply = config.claims is not None and self._prior.reply is not None
        if config.claims is not None and self._prior.reply is not None:
            question = config.claims.for_comparing(question, config.answer, self._prior.reply)
        if config.log is not None and question.id is None:
            question = replace(question, id=os.urandom(16).hex())
        self._config = config
        self._question = question
        self._limits = limits
        self._answer = question.answer or config.answer
        self._review = config.review(question)
        closed = self._review is not None and self._review.closed
        self._checks_by_passages = self._checks_reply and closed
        build = config.request if self._checks_by_passages else config.checked_request
        self._is_chat = isinstance(self._answer, WholeReply)
        self._lacks_sources = question.context == () and not (
            question.images or self._checks_by_passages
        )
        self._request = build(question)
        if config.claims is not None and config.max_cost is not None:
            check_priced(config.judge(config.claims), config.price)
        self._emitter = Emitter(config.on_event, question.id)
        self._judging = Judging(limits, self._emitter, config.seed, question.id)
        record = traffic_of(config.judge(self._answer)).as_judge
        self._reader = Reader(question, self._answer, record)
        self._verifying = Verifying(config, self._request, self._judging)
        self._builder = ResultBuilder(config, question, self._reader, self._judging.states)

    def run(self, *, tallies: bool) -> Generator[Work | Update, Any, None]:
        start = time.monotonic()
        config, id = self._config, self._question.id
        self._emitter.trace.begin({"strategy": config.description, "question_id": id})

        def ended(**fields: Any) -> None:
            seconds, usage = time.monotonic() - start, self._builder.usage()
            self._emitter.emit(VoteEnded, seconds=seconds, usage=usage, **fields)

        try:
            with closing(self._verifying):
                result = yield from self._answer_question(tallies)
        except BaseException as error:
            ended(error=type(error).__name__)
            raise
        ended(
            stop_reason=result.stop_reason,
            abstain_reason=result.abstain_reason,
            confidence=None if self._prior.is_plain else result.confidence,
            calibrated=result.calibrated,
            kind=result.kind,
            cost=result.cost,
            warnings=tuple(warning.code for warning in result.warnings),
        )
        if config.log is not None:
            config.log.add(config, self._question, result)
        yield result

    def _answer_question(self, tallies: bool) -> Generator[Work | Tally[Any], Any, Result[Any]]:
        config, builder = self._config, self._builder
        review, reply = self._review, self._prior.reply
        for model, usage in enumerate(self._prior.usage):
            self._charge(model, usage)
        if self._lacks_sources and not (self._is_chat and reply is None):
            draft = builder.without_vote(stop_reason="no_sources").model_copy(
                update={"text": reply or ""}
            )
            return settle(draft, self._policy())
        if self._checks_by_passages:
            draft = builder.without_vote(stop_reason="checked")
        else:
            draft = yield from self._vote(tallies)
        policy = self._policy()
        if self._lacks_sources and draft.kind not in _NEED_NO_VOTE:
            draft = builder.billed(builder.without_vote("no_sources"), self._limits.reached)
            return settle(draft, policy)
        if reply is not None:
            draft = about_reply(draft, reply) if review else about_first_sample(draft, reply)
        checks = ["verified"] * config.needs_approval
        if review is not None:
            draft = review.before(draft)
            # A refusal is checked too, since a component may show its words.
            is_shown = reply is not None or draft.answer is None
            if is_shown or may_answer(draft, policy, "claims", *checks):
                draft = yield from self._judged(review.checked(draft), config.claims)
        if config.verify and draft.kind == "answer":
            may_pass = may_answer(draft, replace(policy, always_replies=False), *checks)
            draft = yield from self._verifying.verified(draft, may_pass=may_pass)
            if may_pass and review is None and reply is None:
                draft = yield from self._verifying.or_runner_up(draft, builder.runner_up)
        is_worded = self._is_chat and isinstance(draft.answer, str)
        if is_worded and settle(draft, policy).abstain_reason in ("low_confidence", "uncalibrated"):
            # Equal replies were not judged, but a greeting must not be withheld for that.
            kind = yield from self._judged(
                self._reader.judged_kind(str(draft.answer)), self._answer
            )
            draft = draft.model_copy(update={"kind": kind}) if kind in _NEED_NO_VOTE else draft
        return settle(builder.billed(draft, self._limits.reached), policy)

    def _policy(self) -> Policy:
        policy, _ = self._builder.policy()
        if self._review is not None:
            policy = replace(policy, claims_must_pass=self._review.withholds)
        always_replies = self._is_chat and not self._review and self._config.min_confidence is None
        return replace(
            policy,
            ceiling=self._prior.ceiling,
            always_replies=always_replies,
            streamed=self._prior.reply is not None,
        )

    def _judged(
        self, steps: Generator[Consult | Compute, Any, R], asker: Asker | None
    ) -> Generator[Work, Any, R]:
        """Run `steps` with the judge of `asker`: by default, the first model that is working."""
        assert asker is not None
        judge, voters = self._config.judge(asker), self._builder.states.values()
        if asker.judge_model is None:
            working = (s for s in voters if not s.down and (s.longest_reply or not s.error))
            judge = next((state.backend for state in working), judge)
        return with_judge_replies(steps, partial(self._judging.consult, judge))

    def _charge(self, model: int, usage: Usage) -> None:
        """Put what the caller has spent on a model on the bill, and against the limits."""
        config = self._config
        state = ModelState(config.models[model], config.names[model], self._request, None, 0)
        spend(state, self._limits, usage, self._question.samples)
        self._judging.states.append(state)

    def _vote(self, tallies: bool) -> Generator[Work | Tally[Any], Any, Result[Any]]:
        builder, limits, review = self._builder, self._limits, self._review
        voters = [self._state(model, scored=False) for model in range(len(self._config.models))]
        spare_resting(voters)
        try:
            for state in voters:
                state.open()
            one_by_one = review.draws if review and "strategy" in self._config.defaults else 0
            strategy = OneByOne(one_by_one) if one_by_one else self._config.strategy
            rounds = Rounds(strategy, self._no_votes(), builder.decisions.split)
            for orders in rounds:
                if limits.cancelled():
                    limits.reached = "deadline"
                    break
                yield from self._round(rounds, orders)
                if tallies:
                    yield builder.tally(rounds.votes)
                if limits.reached:
                    break
                if any(is_cut_short(state.warnings, self._config.policy) for state in voters):
                    rounds.stop_reason = "prompt_truncated"
                elif review and one_by_one and rounds.votes.ballots:
                    draft = builder.draft(rounds.votes, "")
                    if (yield from self._judged(review.ends_retrying(draft), self._config.claims)):
                        rounds.stop_reason = "checked"
                if self._is_chat and not rounds.stop_reason:
                    rounds.stop_reason = self._reason_to_end_turn(rounds.votes)
        finally:
            for state in builder.states.values():
                state.close()
        note_dropouts(voters)
        if not rounds.votes.ballots:
            raise self._nothing_came_back()
        return builder.draft(rounds.votes, limits.reached or rounds.stop_reason or "")

    def _reason_to_end_turn(self, votes: Votes) -> str | None:
        """Say why more whole replies would be wasted, whatever the strategy wants."""
        kind = self._reader.kind(self._builder.decisions.decide(votes).choice)
        if kind in _NEED_NO_VOTE:
            return "open" if kind == "open" else "conversation"
        if self._lacks_sources:
            return "no_sources"
        # Replies that never repeat a wording cannot be counted without a judge.
        return "no_verdict" if self._reader.unjudged and votes.top_two[0] == 1 else None

    def _no_votes(self) -> Votes:
        config, question = self._config, self._question
        options = None if question.tools else self._answer.option_count
        can_pass = not (self._checks_reply or self._policy().uncovered)
        return Votes(
            models=config.names,
            options=options and options + question.has_context,
            down=self._down(),
            scorable=frozenset(
                index
                for index, model in enumerate(config.models)
                if options and "options" in model.supports and self._answer.labels
            ),
            confident=partial(config.policy.confident, options=options)
            if config.min_confidence and config.counts_decide and can_pass
            else None,
            waits=not (config.calibration and config.calibration.knows(config.description)),
            abstains_on_noise=config.min_confidence != 0,
            prices=lambda: config.typical_prices,
        )

    def _down(self) -> frozenset[int]:
        states = self._builder.states.items()
        return frozenset(model for (model, scored), state in states if state.down and not scored)

    def _state(self, model: int, *, scored: bool) -> ModelState:
        states, config = self._builder.states, self._config
        if (model, scored) not in states:
            backend = config.models[model]
            request = config.request(self._question, scored=True) if scored else self._request
            variants = [] if scored else config.variant_requests(self._question)
            state = ModelState(
                backend, config.names[model], request, config.seed, backend.retries, variants
            )
            states[model, scored] = state
            if scored:
                state.down = states[model, False].down
                state.open()
        return states[model, scored]

    def _round(self, rounds: Rounds, orders: tuple[Order, ...]) -> Generator[Work, Any, None]:
        builder, number = self._builder, len(rounds.votes.rounds) + 1
        drawn = yield from self._draw(orders)
        samples = yield from self._restated([sample for _, sample in drawn])
        readings = yield from self._judged(self._reader.read(samples), self._answer)
        builder.samples += samples
        builder.readings += readings
        ballots = (
            Ballot(model, reading.choice, number, sample.output_tokens, reading.probabilities)
            for (model, sample), reading in zip(drawn, readings, strict=True)
        )
        rounds.count(orders, ballots, self._down())
        margin = rounds.votes.margin
        builder.rounds.append(
            Round(samples=len(drawn), temperature=orders[0].temperature, margin=margin)
        )
        counts = tuple(sorted(rounds.votes.counts.values(), reverse=True))
        self._emitter.emit(
            RoundCounted, round=number, samples=len(drawn), votes=counts, margin=margin
        )

    def _restated(self, samples: list[Sample[Any]]) -> Generator[Work, Any, list[Sample[Any]]]:
        """Let the reader model, if there is one, restate the replies that cannot be read."""
        if (model := self._config.reader) is None:
            return samples
        from votive.answers.restating import restate

        unread = {
            index: sample
            for index, sample in enumerate(samples)
            if sample.restated is None and self._reader.parse(sample).kind == "unreadable"
        }
        steps = restate(list(unread.values()), self._answer, self._question.text)
        texts = yield from with_judge_replies(steps, partial(self._judging.consult, model))
        for (index, sample), text in zip(unread.items(), texts, strict=True):
            samples[index] = sample.model_copy(update={"restated": text})
        return samples

    def _draw(self, orders: Sequence[Order]) -> Generator[Work, Any, list[tuple[int, Sample[Any]]]]:
        """Draw a round, and return each sample with the index of its model."""
        wanted = [(self._state(order.model, scored=order.scored), order) for order in orders]
        models = {state: order.model for state, order in wanted}
        given: list[Sample[Any]] = []
        missing = []
        for state, order in wanted:
            ready = self._question.samples if order.model == 0 and not order.scored else ()
            ready = ready[state.position : state.position + order.n]
            given += ready
            state.position += len(ready)
            if order.n > len(ready):
                missing.append((state, order.n - len(ready), order.temperature))
        dispatch = Dispatch(missing, self._limits, self._emitter)
        if not self._builder.rounds:
            self._verifying.begin(given, dispatch)
        yield dispatch
        return [(0, sample) for sample in given] + [
            (models[state], sample)
            for state, samples in dispatch.finish().items()
            if state in models
            for sample in (self._scored(state, samples) if state.request.options else samples)
        ]

    def _scored(self, state: ModelState, samples: Sequence[Sample[Any]]) -> list[Sample[Any]]:
        scored = [s for s in samples if any((s.probabilities or {}).values())]
        if not scored and not self._limits.reached:
            message = f"{state.name} gave no option probabilities, so it was sampled instead."
            self._builder.notes.append(Caveat(code="no_probabilities", message=message))
        return scored

    def _nothing_came_back(self) -> BackendError:
        config = self._config
        errors = {s.name: s.error for s in self._builder.states.values() if s.error}
        reasons = [f"{name}: {error}" for name, error in errors.items()]
        if self._limits.reached == "deadline" and config.timeout:
            reasons.insert(0, f"The timeout of {config.timeout:g} seconds passed.")
        elif self._limits.reached == "token_budget":
            reasons.insert(0, f"token_budget={config.token_budget} is too small.")
        elif self._limits.reached == "max_cost":
            reasons.insert(0, f"max_cost={config.max_cost:g} is too small.")
        causes = {error.cause for error in errors.values()}
        statuses = {error.status for error in errors.values()}
        waits = [error.retry_after for error in errors.values() if error.retryable]
        failure = BackendError(
            " ".join(["No sample came back.", *reasons]),
            retryable=bool(waits),
            retry_after=min(waits, key=lambda wait: wait or 0, default=None),
            fatal=bool(errors) and all(error.fatal for error in errors.values()),
            usage=self._builder.usage(),
            status=statuses.pop() if len(statuses) == 1 else None,
            cause=causes.pop() if len(causes) == 1 and len(errors) == len(config.models) else None,
        )
        failure.__cause__ = next((error.__cause__ for error in errors.values()), None)
        return failure
