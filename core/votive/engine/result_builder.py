"""Build a question's Tally, and the draft of its Result, from its samples and votes.

A draft holds what was found. Its confidence, and whether it abstains, are left to `settle`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from votive.answers.base import SetAnswerType
from votive.answers.reader import Kind, Parsed, Reader, Reading
from votive.answers.semantic.answer import WholeReply
from votive.answers.text import Prose
from votive.answers.typical import first_without_rare_detail, most_typical, unshared_details
from votive.backends.replies import is_token_limit
from votive.confidence.evidence import reply_stats
from votive.confidence.settle import Policy, agreement
from votive.engine.config import policy_for, setup_of
from votive.engine.rounds import Decision, Decisions, sampling_warnings, weights_of
from votive.engine.state import ModelState, VoteState, bill_of
from votive.engine.traffic import traffic_of
from votive.parsing.final_answer import without_answer_line
from votive.parsing.thinking import as_written, visible
from votive.question import Question, prior_of
from votive.result import Candidate, Evidence, ModelReport, Result, Round, Tally, as_text
from votive.sample import TIMED_OUT, Caveat, Sample
from votive.strategies.base import Verdict, Votes, evidence_for
from votive.strategies.standard import entropy

_DETAILS_NAMED = 5
_LIMITS = {
    "deadline": "The deadline passed; this is the vote so far.",
    "token_budget": "The token budget ran out; this is the vote so far.",
    "max_cost": "The next samples would pass max_cost; this is the vote so far.",
}


class ResultBuilder:
    """The loop adds what each round gave. `samples` and `readings` go with the ballots."""

    def __init__(self, vote: VoteState, question: Question) -> None:
        self._vote, self._question = vote, question
        self._config = config = vote.config
        self._answer = answer = question.answer or config.answer
        self._setup = setup_of(config, question)
        self.reader = Reader(question, answer, traffic_of(config.judge(answer)).as_judge)
        self.states: dict[tuple[int, bool], ModelState] = {}
        """By the model's index, and whether the request is for option probabilities."""
        self.votes = Votes(config.names)
        self.samples: list[Sample[Any]] = []
        self.readings: list[Reading] = []
        self.rounds: list[Round] = []
        self.notes: list[Caveat] = []
        self.decisions = Decisions(config.strategy, answer, self.readings)

    def policy(self) -> tuple[Policy, tuple[Caveat, ...]]:
        """Return how to settle this vote, and a warning if the calibration does not hold for it."""
        return policy_for(self._config, self._question, self._setup, self._missing() > 0)

    def tally(self) -> Tally[Any]:
        decision, _, candidates = self._count(self._weights())
        return Tally(
            candidates=tuple(candidates.values()),
            rounds=tuple(self.rounds),
            confidence=self.policy()[0].confidence(decision.evidence),
            **bill_of(self._vote.states),
        )

    def without_vote(self, stop_reason: str) -> Result[Any]:
        return Result(
            id=self._question.id,
            answer=None,
            text=prior_of(self._question).reply or "",
            confidence=0,
            strategy=self._config.description if stop_reason == "no_sources" else "",
            stop_reason=stop_reason,
            warnings=prior_of(self._question).warnings,
        )

    def draft(self, stop_reason: str = "", choice: int | None = None) -> Result[Any]:
        """Describe the vote. `choice` is a class that wins in place of the strategy's."""
        votes, weights = self.votes, self._weights()
        decision, shown, candidates = self._count(weights, choice)
        places = {choice: place for place, choice in enumerate(candidates)}
        samples = []
        for sample, reading, ballot in zip(self.samples, self.readings, votes.ballots, strict=True):
            place = None if ballot.choice is None else places[ballot.choice]
            origin = {"model": votes.models[ballot.model], "round": ballot.round}
            read = {"answer": reading.answer, "candidate": place}
            samples.append(sample.model_copy(update=origin | read))
        winner = None if shown is None else samples[shown]
        evidence, fields = decision.evidence, decision.member_agreement
        if shown is not None and not fields:
            fields = self.reader.field_agreement(self.readings[shown], self.readings)
        # Copies and missing models weaken the agreement on a part as they do that on the whole.
        most = agreement(Evidence(votes=sum(weights), samples=evidence.samples)) if fields else 1
        warnings = [*prior_of(self._question).warnings, *self._sampling_warnings(weights)]
        warnings += [*self.notes, *self._reading_warnings(), *self.reader.warnings()]
        kind = self.reader.kind(decision.choice)
        if shown is not None and self._config.claims is None and kind != "open":
            warnings += self._detail_warnings(shown)
        if evidence.votes == evidence.runner_up > 0:
            message = "Another answer has as many votes as the winner."
            warnings.append(Caveat(code="tie", message=message))
        return Result(
            id=self._question.id,
            answer=next((leader.answer for leader in candidates.values()), None),
            text=winner.text if winner else "",
            confidence=0,
            kind=kind,
            model=winner.model if winner else None,
            strategy=self._config.description,
            stop_reason=stop_reason,
            candidates=tuple(candidates.values()),
            evidence=evidence,
            field_agreement={name: min(share, most) for name, share in fields.items()},
            not_compared=() if shown is None else self.reader.not_compared(self.readings[shown]),
            edited_text=self._whole_reply(winner.text) if winner else None,
            rounds=tuple(self.rounds),
            warnings=tuple(dict.fromkeys(warnings)),
            samples=tuple(samples),
        )

    def second(self, draft: Result[Any]) -> Result[Any] | None:
        """If the verifier rejects the leader of a close vote, draft it with the second as winner.

        Always taking the higher score mends a few more, but lets a weak verifier's noise decide.
        """
        score = draft.verification.score if draft.verification else None
        second = next((at for at, s in enumerate(draft.samples) if s.candidate == 1), None)
        if score is None or score >= 0.5 or second is None:
            return None
        lead = draft.candidates[0].votes - draft.candidates[1].votes
        if lead > 1 or isinstance(self._answer, SetAnswerType):
            return None
        return self.draft(draft.stop_reason, self.readings[second].choice)

    def billed(self, draft: Result[Any]) -> Result[Any]:
        """Add all that was spent, once the last request has ended, and any limit that it met."""
        votes = self.votes if draft.rounds else Votes(self._config.names)
        models, judges = [], defaultdict(list)
        for model, name in enumerate(votes.models):
            ballots, ordered = votes.of(model), votes.ordered(model)
            report = ModelReport(
                name=name,
                samples=len(ballots),
                lost=ordered - sum(not ballot.probabilities for ballot in ballots),
                entropy=entropy(votes, model) if ballots or ordered else None,
                **bill_of(self._spent_on(model)),
            )
            models.append(report)
        for state in self._spent_on(None):
            judges[id(state.backend)].append(state)
        limit = self._vote.reached
        limited = () if limit is None else (Caveat(code=limit, message=_LIMITS[limit]),)
        changes = {
            "models": tuple(models),
            "judges": tuple(
                ModelReport(name=own[0].name, samples=0, **bill_of(own)) for own in judges.values()
            ),
            **bill_of(self._vote.states),
            "warnings": (*limited, *draft.warnings, *self.policy()[1]),
            "setup": self._setup,
        }
        return draft.model_copy(update=changes)

    def _spent_on(self, model: int | None) -> list[ModelState]:
        return [state for state in self._vote.states if state.model == model]

    def _count(
        self, weights: list[float], chosen: int | None = None
    ) -> tuple[Decision, int | None, dict[int | None, Candidate[Any]]]:
        """Return the decision, the index of the sample that is shown, and the candidates.

        Those are by class, the winner first. A winning set that no sample gave has the class None.
        """
        votes, counts = self.votes, self.votes.counts
        weighted = replace(votes, weights=weights) if min(weights, default=1) < 1 else votes
        decision = self.decisions.decide(weighted)
        if verdict := self._fallback(decision.choice) if chosen is None else Verdict(chosen):
            decision = Decision(evidence_for(verdict, weighted), verdict.choice, verdict.model)
        choice, replies = decision.choice, []
        for model in dict.fromkeys(ballot.model for ballot in votes.ballots):
            own = [
                (self.samples[at], choice is not None and votes.ballots[at].choice == choice)
                for at in self._drawn(model)  # the usage leaves out a Question's own samples
            ]
            if own:
                usage = self.states[model, False].usage
                replies.append(reply_stats(votes.models[model], own, usage))
        samples = decision.evidence.samples * (1 + self._missing())
        more = {"samples": samples, "options": votes.options, "replies": tuple(replies)}
        decision = decision._replace(evidence=decision.evidence.model_copy(update=more))
        shown = None if choice is None else self._winning_sample(choice, decision.model)
        candidates: dict[int | None, Candidate[Any]] = {}
        if decision.members is not None:
            count = 0 if choice is None else counts[choice]
            candidates[choice] = Candidate(answer=decision.members, votes=count)
        elif shown is not None and choice is not None:
            # Equal answers may be worded differently, and the Result's text must match its answer.
            reading = self.readings[shown]
            candidates[choice] = Parsed(reading.kind, reading.answer).candidate(counts[choice])
        for other, count in counts.most_common():
            if other not in candidates:
                first = self.reader.firsts[other].value
                candidates[other] = Parsed(self._kind(other), first).candidate(count)
        return decision, shown, candidates

    def _missing(self) -> float:
        """Return what the models that are down would have added, as a share of the samples."""
        if not ((votes := self.votes).ballots and votes.silent):
            return 0.0
        sizes = [len(votes.of(model)) for model in range(len(votes.models))]
        stake = self._config.strategy.stake
        lacks = (max(sizes) * stake(votes, model) - sizes[model] for model in votes.silent)
        return sum(max(lack, 0) for lack in lacks) / len(votes.ballots)

    def _drawn(self, model: int) -> list[int]:
        """Index the samples that the vote drew from a model. The caller's own are left out."""
        ballots = enumerate(self.votes.ballots)
        own = [at for at, ballot in ballots if ballot.model == model and not ballot.probabilities]
        return own[len(self._question.samples) :] if model == 0 else own

    def _weights(self) -> list[float]:
        """Return each sample's weight in the confidence, which is under 1 for a copy."""
        weights: dict[int, float] = {}
        for model in range(len(self.votes.models)):
            drawn, state = self._drawn(model), self.states[model, False]
            samples = [self.samples[index] for index in drawn]
            found = weights_of(samples, state.responses, json=bool(state.request.schema))
            weights.update(zip(drawn, found, strict=True))
        return [weights.get(index, 1.0) for index in range(len(self.samples))]

    def _fallback(self, leader: int | None) -> Verdict | None:
        """Take the first sample of the leading action, if the vote hangs on a missing verdict.

        Replies that mean the same are then counted apart. The leader by wording may be a minority
        that happens to repeat itself, such as a leaked code among refusals in many words.
        """
        if leader is None or not (unjudged := self.reader.unjudged):
            return None
        action = next(each.action for each in self.readings if each.choice == leader)
        choices = [each.choice if each.action == action else None for each in self.readings]
        others = Counter(choice for choice in choices if choice not in (None, leader))
        loose = sum(others.pop(choice, 0) for choice in unjudged)
        if choices.count(leader) > loose + max(others.values(), default=0):
            return None  # it wins whatever the judge would have said
        readable = [index for index, choice in enumerate(choices) if choice is not None]
        texts = [as_text(self.readings[index].answer) for index in readable]
        first = self.votes.ballots[readable[first_without_rare_detail(texts)]]
        assert first.choice is not None
        return Verdict(first.choice, first.model)

    def _kind(self, choice: int) -> Kind:
        """Find the commonest kind of reply in a class. Only the ways of declining share one."""
        kinds = Counter(reading.kind for reading in self.readings if reading.choice == choice)
        return max(kinds, key=lambda kind: (kinds[kind], kind == "not_in_context"))

    def _winning_sample(self, choice: int, model: int | None) -> int:
        """Choose the credited model's winning sample that the other winners bear out best."""
        kind, claims, question = self._kind(choice), self._config.claims, self._question
        winners = [at for at, r in enumerate(self.readings) if (r.choice, r.kind) == (choice, kind)]
        is_streamed = prior_of(question).reply is not None
        if (self._config.verify or is_streamed) and question.samples and winners[0] == 0:
            return 0  # it may have been verified or shown already
        credited = [i for i, at in enumerate(winners) if self.votes.ballots[at].model == model]
        is_any = kind == "answer" and claims is None and self._lack_prose(winners)
        texts = ["" if is_any else self._free_text(at) for at in winners]
        # Only a claim check notices a number of the passages that is put in the wrong place.
        passages = question.sources if claims else ()
        agreeing = not isinstance(self._answer, Prose)
        return winners[most_typical(texts, credited or None, passages, agreeing=agreeing)]

    def _lack_prose(self, indexes: list[int]) -> bool:
        """Check if replies differ only in how they spell the answer, so that any one will do."""
        if self._answer_has_prose(self.readings[indexes[0]]):
            return False
        proses = map(without_answer_line, {self.samples[index].text for index in indexes})
        first = next(proses)
        bare = (self.samples[i].text.strip() == as_text(self.readings[i].answer) for i in indexes)
        return all(prose == first for prose in proses) or all(bare)

    def _answer_has_prose(self, reading: Reading) -> bool:
        """Check if the answer itself holds details that the vote did not compare."""
        is_reply = reading.kind == "answer" and isinstance(self._answer, WholeReply)
        return is_reply or bool(self.reader.not_compared(reading))

    def _free_text(self, index: int) -> str:
        return self.reader.free_text(self.samples[index], self.readings[index])

    def _whole_reply(self, text: str) -> str | None:
        """An `Answer:` line that votive did not ask for is the model's own, and must stay."""
        if self._answer.instruct(reasoning=True, grounded=False):
            return None
        if isinstance(self._answer, WholeReply) and self._config.claims is None:
            return text
        prose = as_written(text) if self._config.claims else visible(text)
        return prose if prose.strip() else None

    def _sampling_warnings(self, weights: list[float]) -> Iterator[Caveat]:
        for (model, scored), state in self.states.items():
            yield from state.warnings
            if scored:
                continue
            lost = state.position - sum(not ballot.probabilities for ballot in self.votes.of(model))
            if state.down:
                yield Caveat(code="model_down", message=f"{state.name} dropped out. {state.error}")
            elif lost and state.error is not None:
                message = f"{state.name} lost {lost} of {state.position} samples. {state.error}"
                yield Caveat(code="samples_lost", message=message)
            drawn = self._drawn(model)
            samples, own = [self.samples[at] for at in drawn], [weights[at] for at in drawn]
            yield from sampling_warnings(state.name, samples, own, state.warnings)

    def _reading_warnings(self) -> Iterator[Caveat]:
        of_all, reasons = f"of {len(self.samples)} replies", (s.finish_reason for s in self.samples)
        stopped = Counter(reason for reason in reasons if reason and not is_token_limit(reason))
        for reason, count in stopped.items():
            if reason == TIMED_OUT:
                message = f"{count} {of_all} did not come in time, and count as unreadable."
                yield Caveat(code="samples_lost", message=message)
            else:
                cause = f"were stopped by the provider, for the reason {reason!r:.60}"
                yield Caveat(code="stopped_by_provider", message=f"{count} {of_all} {cause}.")
        pairs = zip(self.samples, self.readings, strict=True)
        unread = [s for s, read in pairs if read.choice is None and s.finish_reason not in stopped]
        if cut := sum(sample.cut_off for sample in unread):
            message = f"{cut} {of_all} were cut off before their answer. Raise max_tokens."
            yield Caveat(code="cut_off", message=message)
        if finished := [sample for sample in unread if not sample.cut_off]:
            message = f"{len(finished)} {of_all} gave no readable answer.{_why_unread(finished)}"
            yield Caveat(code="unreadable_samples", message=message)

    def _detail_warnings(self, shown: int) -> Iterator[Caveat]:
        """Warn of numbers, names and citations in the reply shown that no other sample has."""
        others = list(map(self._free_text, range(len(self.samples))))
        text, reading = others.pop(shown), self.readings[shown]
        # The vote itself says how far the answer is shared.
        answer = "" if self._answer_has_prose(reading) else as_text(reading.answer)
        known = f"{self._question.text}\n{answer}"
        if others and text not in others and (lone := unshared_details(text, [*others, known])):
            listed = ", ".join(f"{detail!r:.60}" for detail in lone[:_DETAILS_NAMED])
            more = f" and {len(lone) - _DETAILS_NAMED} more" if len(lone) > _DETAILS_NAMED else ""
            message = f"No other sample says {listed}{more}, so the confidence does not cover that."
            yield Caveat(code="unshared_details", message=message)


def _why_unread(samples: Sequence[Sample[Any]]) -> str:
    """Name the cause, where all the unread replies share one that the user can fix."""
    if all(sample.tool_calls or "unreadable_tool_calls" in sample.extra for sample in samples):
        return " Their tool calls were malformed, or did not fit the tools' schemas."
    if any(visible(sample.text) for sample in samples):
        return ""
    if all(sample.reasoning or sample.text.strip() for sample in samples):
        return (
            " They came only as thinking (reasoning_content), which is never read for an answer."
            " Check the server's reasoning parser, or turn thinking off."
        )
    return " They were empty."


def about_first_sample(draft: Result[Any], shown: str) -> Result[Any]:
    """Make a draft describe its first sample, which the user has seen and need not have won."""
    first = draft.samples[0]
    changes: dict[str, Any] = {"text": first.text, "edited_text": shown}
    if first.candidate != 0:
        votes = 0 if first.candidate is None else draft.candidates[first.candidate].votes
        leader = max((candidate.votes for candidate in draft.candidates), default=0)
        message = "The streamed reply lost the vote. Withdraw it, or mark it as unreliable."
        changes |= {
            "answer": None,
            "evidence": Evidence(votes=votes, runner_up=leader, samples=len(draft.samples)),
            "warnings": (*draft.warnings, Caveat(code="streamed_reply_lost", message=message)),
        }
    return draft.model_copy(update=changes)


def about_reply(draft: Result[Any], reply: str) -> Result[Any]:
    """Make a draft describe a reply that no vote chose. Its samples are there to compare with."""
    prose = as_written(reply)
    given = {"answer": prose, "text": reply, "edited_text": prose, "stop_reason": "checked"}
    unvoted = {"model": None, "evidence": Evidence(), "not_compared": ()}
    return draft.model_copy(update={**given, **unvoted, "field_agreement": {}})
