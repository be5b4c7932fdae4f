"""Split a vote into the decisions that it must settle, and name its winner.

Most votes settle one thing. With tools, the action (which tools, or a plain reply) is settled
first, and then the answer among the samples that took it. So a majority that differs in its
details cannot lose to a minority that happens to agree. With a set of labels, each label is a
yes-or-no vote. Every decision is put to the same strategy, as Votes of its own.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from votive.answers.base import AnswerType
from votive.answers.reader import Reading
from votive.answers.sets import SetAnswerType
from votive.confidence.agreement import agreement
from votive.result import Evidence, as_text
from votive.strategies.base import Strategy, evidence_for
from votive.strategies.votes import Votes


@dataclass(frozen=True)
class Decision:
    evidence: Evidence
    choice: int | None = None
    """The winning class; None if nothing won, or if no sample gave exactly the winning set."""
    model: int | None = None
    """The model that the strategy credits, if it names one."""
    members: list[Any] | None = None
    """The winning set, for an answer type that votes on each member."""
    member_agreement: dict[str, float] = field(default_factory=dict)


class Decisions:
    """`readings` grows with the vote, and has one entry for each ballot."""

    def __init__(
        self, strategy: Strategy, answer: AnswerType[Any], readings: Sequence[Reading]
    ) -> None:
        self._strategy = strategy
        self._set_type = answer if isinstance(answer, SetAnswerType) else None
        self._readings = readings

    def split(self, votes: Votes) -> list[Votes]:
        """Return the Votes of each decision. The vote may end only when all of them may."""
        by_action, within = self._by_action(votes)
        if not (by_member := self._by_member(within)):
            return [*by_action, within]
        return [*by_action, *{each.ballots: each for _, each in by_member}.values()]

    def decide(self, votes: Votes) -> Decision:
        _, within = self._by_action(votes)
        if not within.counts:
            return Decision(Evidence(samples=len(votes.ballots)))
        if self._set_type is not None and (by_member := self._by_member(within)):
            return self._decide_set(self._set_type, within, by_member)
        verdict = self._strategy.verdict(within)
        return Decision(evidence_for(verdict, votes), verdict.choice, verdict.model)

    def _by_action(self, votes: Votes) -> tuple[list[Votes], Votes]:
        """Return the vote on the action, if there is one, and the vote within the leading one."""
        numbers: dict[Hashable, int] = {}
        actions = [
            None if reading.action is None else numbers.setdefault(reading.action, len(numbers))
            for reading in self._readings
        ]
        if len(numbers) < 2:
            return [], votes
        by_action = _recounted(votes, actions)
        leading = self._strategy.verdict(by_action).choice
        pairs = zip(votes.ballots, actions, strict=True)
        return [by_action], _recounted(
            votes, (b.choice if a == leading else None for b, a in pairs)
        )

    def _by_member(self, votes: Votes) -> list[tuple[Any, Votes]]:
        """Return each member that was named, with its vote: class 1 is yes, and class 0 is no."""
        if (kind := self._set_type) is None:
            return []
        named = [
            {kind.member_key(member): member for member in reading.answer}
            if ballot.choice is not None and reading.kind == "answer"
            else None
            for ballot, reading in zip(votes.ballots, self._readings, strict=True)
        ]
        members: dict[Hashable, Any] = {}
        for each in filter(None, named):
            members |= {key: member for key, member in each.items() if key not in members}
        return [
            (member, _recounted(votes, (None if n is None else int(key in n) for n in named), 2))
            for key, member in members.items()
        ]

    def _decide_set(
        self, kind: SetAnswerType[Any], votes: Votes, by_member: Sequence[tuple[Any, Votes]]
    ) -> Decision:
        """The set is right only if each decision is, so its evidence is that of the closest."""
        verdicts = [(member, each, self._strategy.verdict(each)) for member, each in by_member]
        members = kind.combine([member for member, _, verdict in verdicts if verdict.choice])
        evidence = min(
            (evidence_for(verdict, each) for _, each, verdict in verdicts), key=lambda e: e.votes
        )
        same = (
            ballot.choice
            for ballot, reading in zip(votes.ballots, self._readings, strict=True)
            if ballot.choice is not None and kind.key(reading.answer) == kind.key(members)
        )
        shares = {
            as_text(member): agreement(Evidence(votes=each.counts[1], samples=len(votes.ballots)))
            for member, each in by_member
        }
        return Decision(evidence, next(same, None), members=members, member_agreement=shares)


def _recounted(votes: Votes, choices: Iterable[int | None], options: int | None = None) -> Votes:
    pairs = zip(votes.ballots, choices, strict=True)
    ballots = tuple(b._replace(choice=choice, probabilities=None) for b, choice in pairs)
    return replace(votes, ballots=ballots, options=options)
