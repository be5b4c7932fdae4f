"""Step through a strategy's rounds, and name the winner. Live and recorded votes share this.

Most votes decide one thing. With tools, the action (which tools, or a plain reply) is decided
first, and then the answer among the samples that took it. So a majority that differs in its
details cannot lose to a minority that happens to agree. With a set of labels, each label is a
yes-or-no vote. Every decision is put to the same strategy, as Votes of its own. Copies of one
reply are the evidence of one.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from votive.answers.base import AnswerType, SetAnswerType
from votive.answers.reader import Reading
from votive.confidence.settle import agreement
from votive.errors import ConfigError
from votive.result import Evidence, as_text
from votive.sample import Caveat, Sample
from votive.strategies.base import Ballot, Order, Strategy, Verdict, Votes, evidence_for

Split = Callable[[Votes], Sequence[Votes]]

# A model is asked no more once it has given this many samples, and none was readable.
_UNREAD_TO_GIVE_UP = 5


class Rounds:
    """Iterate to get each round's orders, and answer each with `count`.

    The iteration ends when `stop_reason` is set, by the strategy or by the caller. `split` gives
    the decisions of a vote that has several; the vote goes on while any of them is open.
    """

    def __init__(self, strategy: Strategy, votes: Votes, split: Split | None = None) -> None:
        self._split = split
        self._strategy = strategy
        self.votes = votes
        self.stop_reason: str | None = None

    def __iter__(self) -> Iterator[tuple[Order, ...]]:
        while self.stop_reason is None:
            plan = self._plan(votes := self.votes)
            if not isinstance(plan, str) and (unread := _unread_models(votes) - votes.down):
                plan = self._plan(replace(votes, down=votes.down | unread))
                if plan == "models_down":
                    self.stop_reason = "unreadable_round"
                    return
            if isinstance(plan, str):
                self.stop_reason = plan
            else:
                yield plan

    def count(
        self, orders: tuple[Order, ...], new: Iterable[Ballot], down: frozenset[int] = frozenset()
    ) -> Votes:
        """Add a finished round. `down` holds all the models that have dropped out so far."""
        ballots, rounds = (*self.votes.ballots, *new), (*self.votes.rounds, orders)
        self.votes = replace(self.votes, ballots=ballots, rounds=rounds, down=down)
        return self.votes

    def _plan(self, votes: Votes) -> tuple[Order, ...] | str:
        if not votes.live:
            return "models_down"
        plans = list(map(self._checked, self._split(votes) if self._split else [votes]))
        if "unreachable" in plans:
            return "unreachable"
        if rounds := [plan for plan in plans if not isinstance(plan, str)]:
            return max(rounds, key=lambda orders: sum(order.n for order in orders))
        return plans[-1]

    def _checked(self, votes: Votes) -> tuple[Order, ...] | str:
        """Ask the strategy for a round, and hold it to its budget."""
        strategy, live = self._strategy, votes.live
        if isinstance(plan := strategy.next_round(votes), str):
            return plan
        orders = tuple(order for order in plan if order.n > 0 and order.model not in votes.down)
        for model in {order.model for order in orders}:
            wanted = sum(o.n for o in orders if o.model == model and not o.scored)
            if model not in live or votes.ordered(model) + wanted > strategy.samples:
                raise ConfigError(
                    f"{strategy.describe()} ordered {orders}, which is past its budget "
                    f"or names none of the {len(votes.models)} models."
                )
        return orders or "budget"


def _unread_models(votes: Votes) -> set[int]:
    if len(votes.ballots) - votes.counts.total() < _UNREAD_TO_GIVE_UP:
        return set()
    return {
        model
        for model in range(len(votes.models))
        if len(ballots := votes.of(model)) >= _UNREAD_TO_GIVE_UP
        and all(ballot.choice is None for ballot in ballots)
    }


def run_on_classes(
    strategy: Strategy,
    votes: Votes,
    draw: Callable[[Order, int], Sequence[int]],
    split: Split | None = None,
) -> Votes:
    """Run `strategy` from the empty `votes` on samples that are already read; return its end.

    `draw(order, position)` gives the classes of an order's samples. A negative one is unreadable.
    """
    rounds = Rounds(strategy, votes, split)
    for number, orders in enumerate(rounds, 1):
        positions = [rounds.votes.ordered(model) for model in range(len(votes.models))]
        ballots: list[Ballot] = []
        for order in orders:
            if order.scored:
                (choice,) = draw(order, 0)
                ballots.append(Ballot(order.model, choice, number, probabilities={choice: 1.0}))
                continue
            classes = draw(order, positions[order.model])
            positions[order.model] += order.n
            made = {c: Ballot(order.model, c if c >= 0 else None, number) for c in set(classes)}
            ballots += map(made.__getitem__, classes)
        rounds.count(orders, ballots)
    return rounds.votes


class Decision(NamedTuple):
    evidence: Evidence
    choice: int | None = None
    """The winning class; None if nothing won, or if no sample gave exactly the winning set."""
    model: int | None = None
    """The model that the strategy credits, if it names one."""
    members: list[Any] | None = None
    """The winning set, for an answer type that votes on each member."""
    member_agreement: Mapping[str, float] = {}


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
        if not self._members(by_member := self._by_member(within)):
            return [*by_action, within]
        return [*by_action, *{each.ballots: each for _, each in by_member}.values()]

    def decide(self, votes: Votes) -> Decision:
        _, within = self._by_action(votes)
        if not within.counts:
            return Decision(Evidence(samples=len(votes.ballots)))
        by_member = self._by_member(within)
        shares = {
            as_text(member): agreement(evidence_for(Verdict(1), each)) for member, each in by_member
        }
        if (kind := self._set_type) is None or not (winning := self._members(by_member)):
            verdict = self._strategy.verdict(within)
            evidence = evidence_for(verdict, votes)
            return Decision(evidence, verdict.choice, verdict.model, member_agreement=shares)
        members = kind.combine(winning)
        # The set is right only if each decision is, so its evidence is that of the closest.
        found = (evidence_for(self._strategy.verdict(each), each) for _, each in by_member)
        same = (
            ballot.choice
            for ballot, reading in zip(within.ballots, self._readings, strict=True)
            if ballot.choice is not None and kind.key(reading.answer) == kind.key(members)
        )
        return Decision(min(found, key=lambda e: e.votes), next(same, None), None, members, shares)

    def _members(self, by_member: Sequence[tuple[Any, Votes]]) -> list[Any]:
        """Return the members that win their own vote.

        If none does, that need not mean that the samples say "none": they may each name another.
        The whole sets are then voted on, like any other answer.
        """
        return [member for member, each in by_member if self._strategy.verdict(each).choice]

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
        within = _recounted(votes, (b.choice if a == leading else None for b, a in pairs))
        # The samples that took another action have no class here, but they are no noise.
        return [by_action], replace(within, abstains_on_noise=False)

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


def _recounted(votes: Votes, choices: Iterable[int | None], options: int | None = None) -> Votes:
    pairs = zip(votes.ballots, choices, strict=True)
    ballots = tuple(b._replace(choice=choice, probabilities=None) for b, choice in pairs)
    return replace(votes, ballots=ballots, options=options)


Samples = Sequence[Sample[Any]]

# Independent samples often share a short reply, but hardly ever all share one this long.
_LONG_REPLY = 100


def weights_of(
    samples: Samples, responses: Sequence[tuple[str, Samples]] = (), *, json: bool
) -> list[float]:
    """Weigh the samples of one model, so that the k copies of a reply weigh 1 / k each.

    Copies are the samples at temperature 0, those of a response whose id has come before, and long
    replies of a model that never varied them. Each order of rotated options is another prompt.
    `json` says that the replies were held to a schema.
    """
    contents = list(map(_content, samples))
    draws: dict[Hashable, list[Hashable]] = defaultdict(list)
    for sample, content in zip(samples, contents, strict=True):
        draws[sample.temperature, sample.variant].append(content)
    varies = any(len(set(drawn)) > 1 for drawn in draws.values())
    # Some servers reuse ids, so the words of a response must match too.
    distinct = {(id, *map(_content, replies)) for id, replies in responses}
    repeats = Counter(_content(reply) for _, replies in responses for reply in replies)
    repeats.subtract(content for _, *replies in distinct for content in replies)
    totals = Counter(contents)

    def weight(sample: Sample[Any], content: Hashable) -> float:
        if sample.temperature == 0 or (not varies and _free_length(sample, json) >= _LONG_REPLY):
            return 1 / len(draws[sample.temperature, sample.variant])
        return 1 - repeats[content] / totals[content]

    return list(map(weight, samples, contents))


def sampling_warnings(
    name: str, samples: Samples, weights: Sequence[float], given: Sequence[Caveat] = ()
) -> Iterator[Caveat]:
    """Warn if one model's samples were not drawn as meant. `given` are its backend's warnings."""
    explained = any(warning.code == "temperature_ignored" for warning in given)
    if not explained and any(sample.temperature is None for sample in samples):
        yield Caveat(
            code="temperature_ignored",
            message=f"{name} did not take the temperature, so it sampled at its own and "
            "temperature adaptation was off.",
        )
    if (distinct := round(sum(weights))) < len(samples):
        yield Caveat(
            code="identical_samples",
            message=f"The {len(samples)} samples of {name} count as {distinct}, since the "
            "rest are copies. Temperature 0, a cache or a fixed seed makes copies.",
        )


def _content(sample: Sample[Any]) -> Hashable:
    calls = sample.tool_calls and repr([(call.name, call.arguments) for call in sample.tool_calls])
    return sample.reasoning, sample.text, calls


def _free_length(sample: Sample[Any], json: bool) -> int:
    """Count the characters, thinking included, that the model could have worded otherwise."""
    text = sample.text
    if json and (start := text.find("{")) >= 0:
        # An object has one spelling, however long it is.
        text = text[:start] + text[max(start, text.rfind("}")) :]
    return len(text) + len(sample.reasoning or "")
