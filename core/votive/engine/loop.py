"""The path of one question, without I/O: draw, read and count in rounds; check; and settle.

`VoteLoop.run` is a generator. It yields the work that it needs done (a Dispatch of requests, or a
Computation), a Tally after each round if asked, and last the Result.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from votive.answers.reader import restate
from votive.answers.semantic.answer import WholeReply
from votive.confidence.settle import Policy, is_cut_short, may_answer, settle
from votive.engine.config import Asker, Config
from votive.engine.dispatch import Dispatch, Doing, Steps, Verifier, Work, judged
from votive.engine.result_builder import ResultBuilder, about_first_sample, about_reply
from votive.engine.rounds import Rounds
from votive.engine.state import ModelState, VoteState, usage_of
from votive.errors import BackendError
from votive.events import RoundCounted
from votive.question import Question, prior_of
from votive.result import Result, Round, Tally
from votive.sample import Caveat, Sample
from votive.strategies.base import Ballot, Order, Votes
from votive.strategies.standard import OneByOne

R = TypeVar("R")
Update = Tally[Any] | Result[Any]

_NEED_NO_VOTE = ("conversation", "open")
_REPORTED = ("stop_reason", "abstain_reason", "calibrated", "kind", "cost")


class VoteLoop:
    """The constructor checks the question, so bad input is refused before anything is spent."""

    def __init__(
        self, config: Config, question: Question, job_ended: threading.Event | None = None
    ) -> None:
        self._prior = prior_of(question)
        if config.claims is not None and self._prior.reply is not None:
            question = config.claims.for_comparing(question, config.answer, self._prior.reply)
        if config.log is not None and question.id is None:
            question = replace(question, id=os.urandom(16).hex())
        self._config, self._question = config, question
        self._vote = VoteState(config, question.id, job_ended)
        self._answer = question.answer or config.answer
        self._is_chat = isinstance(self._answer, WholeReply)
        self._review = review = config.review(question)
        self._needs_samples = not (review and review.closed and self._prior.reply is not None)
        self._lacks_sources = question.context == () and not question.images and self._needs_samples
        build = config.checked_request if self._needs_samples else config.request
        self._request = build(question)
        if config.claims is not None:
            config.check_priced(config.judge(config.claims))
        self._verifier = config.verifier and Verifier(config.verifier, self._request, self._vote)
        self._builder = ResultBuilder(self._vote, question)
        self._reader = self._builder.reader

    def run(self, *, tallies: bool = False) -> Generator[Work | Update, None, None]:
        start, vote = time.monotonic(), self._vote
        vote.emitter.begin(self._config.description)
        try:
            with closing(vote):
                result = yield from self._answer_question(tallies)
        except BaseException as error:
            vote.emitter.end(time.monotonic() - start, usage_of(vote.states), type(error).__name__)
            raise
        vote.emitter.end(
            time.monotonic() - start,
            usage_of(vote.states),
            confidence=None if self._prior.is_plain else result.confidence,
            warnings=tuple(warning.code for warning in result.warnings),
            **{name: getattr(result, name) for name in _REPORTED},
        )
        if self._config.log is not None:
            self._config.log.add(self._config, self._question, result)
        yield result

    def _answer_question(self, tallies: bool) -> Generator[Work | Tally[Any], None, Result[Any]]:
        config, vote, builder = self._config, self._vote, self._builder
        review, reply = self._review, self._prior.reply
        for model, usage in enumerate(self._prior.usage):
            state = vote.add(config.models[model], self._request, model)
            vote.spend(state, usage, self._question.samples)
        # With no passages, a chat is still sampled, as a greeting needs none.
        if self._needs_samples and (not self._lacks_sources or (self._is_chat and reply is None)):
            draft = yield from self._run_rounds(tallies)
        else:
            draft = builder.without_vote(stop_reason="checked")
        policy = self._policy()
        if self._lacks_sources and draft.kind not in _NEED_NO_VOTE:
            return settle(builder.billed(builder.without_vote("no_sources")), policy)
        if reply is not None:
            draft = about_reply(draft, reply) if review else about_first_sample(draft, reply)
        checks = ["verified"] * config.needs_approval
        if review is not None:
            draft = review.before(draft)
            # A refusal is checked too, since a component may show its words.
            is_shown = reply is not None or draft.answer is None
            if is_shown or may_answer(draft, policy, "claims", *checks):
                draft = yield from self._judged(review.checked(draft), config.claims)
        if self._verifier and draft.kind == "answer":
            may_pass = may_answer(draft, replace(policy, always_replies=False), *checks)
            draft = yield from self._verifier.verified(draft, may_pass=may_pass)
            if may_pass and review is None and reply is None and (second := builder.second(draft)):
                second = yield from self._verifier.verified(second)
                draft = second if (second.evidence.verified or 0) > 0.5 else draft
        is_worded = self._is_chat and isinstance(draft.answer, str)
        if is_worded and settle(draft, policy).abstain_reason in ("low_confidence", "uncalibrated"):
            # Equal replies were not judged, but a greeting must not be withheld for that.
            kind = yield from self._judged(self._reader.judged_kind(str(draft)), self._answer)
            draft = draft.model_copy(update={"kind": kind}) if kind in _NEED_NO_VOTE else draft
        return settle(builder.billed(draft), policy)

    def _run_rounds(self, tallies: bool) -> Generator[Work | Tally[Any], None, Result[Any]]:
        config, vote, builder, review = self._config, self._vote, self._builder, self._review
        voters = [self._state(model, scored=False) for model in range(len(config.models))]
        _spare_resting(voters)
        for state in voters:
            state.open()
        one_by_one = review.draws if review and "strategy" in config.defaults else 0
        strategy = OneByOne(one_by_one) if one_by_one else config.strategy
        rounds = Rounds(strategy, self._no_votes(), builder.decisions.split)
        for orders in rounds:
            if vote.cancelled():
                vote.reached = "deadline"
                break
            yield from self._round(rounds, orders)
            if tallies:
                yield builder.tally()
            if vote.reached:
                break
            if any(is_cut_short(state.warnings, config.policy) for state in voters):
                rounds.stop_reason = "prompt_truncated"
            elif review and one_by_one and rounds.votes.ballots:
                draft = builder.draft()
                if (yield from self._judged(review.ends_retrying(draft), config.claims)):
                    rounds.stop_reason = "checked"
            if self._is_chat and not rounds.stop_reason:
                rounds.stop_reason = self._reason_to_end_turn(rounds.votes)
        for state in builder.states.values():
            state.close()
        _note_dropouts(voters)
        if not rounds.votes.ballots:
            raise self._nothing_came_back()
        return builder.draft(vote.reached or rounds.stop_reason or "")

    def _round(self, rounds: Rounds, orders: tuple[Order, ...]) -> Doing[None]:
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
        builder.votes = votes = rounds.count(orders, ballots, self._down())
        counted = Round(samples=len(drawn), temperature=orders[0].temperature, margin=votes.margin)
        builder.rounds.append(counted)
        counts = tuple(sorted(votes.counts.values(), reverse=True))
        self._vote.emitter.emit(RoundCounted, number, counted.samples, counts, counted.margin)

    def _draw(self, orders: Sequence[Order]) -> Doing[list[tuple[int, Sample[Any]]]]:
        """Draw a round, and return each sample with the index of its model."""
        given: list[Sample[Any]] = []
        missing, models = [], {}
        for order in orders:
            state = self._state(order.model, scored=order.scored)
            ready = self._question.samples if order.model == 0 and not order.scored else ()
            ready = ready[state.position : state.position + order.n]
            given += ready
            state.position += len(ready)
            if order.n > len(ready):
                missing.append((state, order.n - len(ready), order.temperature))
                models[state] = order.model
        dispatch = Dispatch(self._vote, missing)
        if self._verifier and not self._builder.rounds:
            self._verifier.begin(given, dispatch)
        yield dispatch
        drawn, arrived = [(0, sample) for sample in given], dispatch.finish()
        for state, model in models.items():
            samples = arrived[state]
            if state.request.options:
                samples = [each for each in samples if any((each.probabilities or {}).values())]
                if not samples and not self._vote.reached:
                    text = f"{state.name} gave no option probabilities, so it was sampled instead."
                    self._builder.notes.append(Caveat(code="no_probabilities", message=text))
            drawn += [(model, sample) for sample in samples]
        return drawn

    def _restated(self, samples: list[Sample[Any]]) -> Doing[list[Sample[Any]]]:
        """Let the reader model, if there is one, restate the replies that cannot be read."""
        if (model := self._config.reader) is None:
            return samples
        unread = {
            index: sample
            for index, sample in enumerate(samples)
            if sample.restated is None and self._reader.parse(sample).kind == "unreadable"
        }
        steps = restate(list(unread.values()), self._answer, self._question.text)
        for index, text in zip(unread, (yield from judged(steps, model, self._vote)), strict=True):
            samples[index] = samples[index].model_copy(update={"restated": text})
        return samples

    def _judged(self, steps: Steps[R], asker: Asker | None) -> Doing[R]:
        """Run `steps` with the judge of `asker`: by default, the first model that is working."""
        assert asker is not None
        judge, voters = self._config.judge(asker), self._builder.states.values()
        if asker.judge_model is None:
            working = (s for s in voters if not s.down and (s.longest_reply or not s.error))
            judge = next((state.backend for state in working), judge)
        return judged(steps, judge, self._vote)

    def _reason_to_end_turn(self, votes: Votes) -> str | None:
        """Say why more whole replies would be wasted, whatever the strategy wants."""
        kind = self._reader.kind(self._builder.decisions.decide(votes).choice)
        if kind in _NEED_NO_VOTE:
            return "open" if kind == "open" else "conversation"
        if self._lacks_sources:
            return "no_sources"
        # Replies that never repeat a wording cannot be counted without a judge.
        return "no_verdict" if self._reader.unjudged and votes.top_two[0] == 1 else None

    def _policy(self) -> Policy:
        review, has_threshold = self._review, self._config.min_confidence is not None
        return replace(
            self._builder.policy()[0],
            claims_must_pass=bool(review and review.withholds),
            ceiling=self._prior.ceiling,
            always_replies=self._is_chat and not (review or has_threshold),
            streamed=self._prior.reply is not None,
        )

    def _no_votes(self) -> Votes:
        config, question = self._config, self._question
        options = None if question.tools else self._answer.option_count
        is_given = self._review is not None and self._prior.reply is not None
        can_pass = config.min_confidence and not (is_given or self._policy().uncovered)
        confident = partial(config.policy.confident, options=options)
        scorers = (at for at, model in enumerate(config.models) if "options" in model.supports)
        return Votes(
            models=config.names,
            options=options and options + question.has_context,
            down=self._down(),
            scorable=frozenset(scorers if options and self._answer.labels else ()),
            confident=confident if can_pass and config.counts_decide else None,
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
            request = config.request(self._question, scored=True) if scored else self._request
            states[model, scored] = state = self._vote.add(config.models[model], request, model)
            if scored:
                state.down = states[model, False].down
                state.open()
            else:
                state.variants = config.variant_requests(self._question)
        return states[model, scored]

    def _nothing_came_back(self) -> BackendError:
        config, limit = self._config, self._vote.reached
        errors = {s.name: s.error for s in self._builder.states.values() if s.error}
        reasons = [f"{name}: {error}" for name, error in errors.items()]
        if limit == "deadline" and config.timeout:
            reasons.insert(0, f"The timeout of {config.timeout:g} seconds passed.")
        elif limit in ("token_budget", "max_cost"):
            reasons.insert(0, f"{limit}={getattr(config, limit):.12g} is too small.")
        causes = {error.cause for error in errors.values()}
        statuses = {error.status for error in errors.values()}
        waits = [error.retry_after for error in errors.values() if error.retryable]
        failure = BackendError(
            " ".join(["No sample came back.", *reasons]),
            retryable=bool(waits),
            retry_after=min(waits, key=lambda wait: wait or 0, default=None),
            fatal=bool(errors) and all(error.fatal for error in errors.values()),
            usage=usage_of(self._vote.states),
            status=statuses.pop() if len(statuses) == 1 else None,
            cause=causes.pop() if len(causes) == 1 and len(errors) == len(config.models) else None,
        )
        failure.__cause__ = next((error.__cause__ for error in errors.values()), None)
        return failure


def _spare_resting(states: Sequence[ModelState]) -> None:
    """Spare an ensemble's question the wait for a model that dropped out of its latest ones."""
    if all(state.traffic.health.dropouts for state in states):
        return
    for state in states:
        with state.traffic.lock:
            if (health := state.traffic.health).dropouts:
                state.retries, state.error = 0, health.resting(time.monotonic())
                state.down = state.error is not None


def _note_dropouts(states: Sequence[ModelState]) -> None:
    """Learn from a question that has ended. If no model answered, none is worse than another."""
    some_answered = any(state.usage.requests for state in states)
    for state in states:
        error, health = state.error, state.traffic.health
        with state.traffic.lock:
            if state.usage.requests or not some_answered:
                health.end_rest()
            elif error and (error.retryable or state.down):
                health.dropped_out(error, time.monotonic())
