"""Learns from labelled questions how often a vote with given counts is right."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, Self, overload

from pydantic import Field, model_validator

from votive.confidence.curve import DEFAULT_CHOICE, DEFAULT_OPEN, Curve, Level, fit_curve
from votive.confidence.evidence import HIGHEST
from votive.confidence.fitting import paired
from votive.confidence.promise import RISK, Promise, aimed_levels, safe_levels
from votive.confidence.signals import Signal, fit_signals, offset_of
from votive.errors import InputError
from votive.result import Evidence, Result
from votive.sample import Frozen
from votive.support.checks import check_number
from votive.support.files import FilePath, load_json, save_json

FORMAT_VERSION = 3

_MIN_LABELS = 20
_MIN_LABELS_WITHOUT_START = 50
# From this many labels on, a free fit is as good as one that starts from the default curve.
_MANY_LABELS = 200
_MIN_OF_EACH = 3
_MISMATCH = "calibration_mismatch"
# Each question may bring its own of these. It is taken to, if this share of the labelled ones did.
_PER_QUESTION = ("options or schema", "tools", "system message")
_OWN_SHARE = 0.1
_EARLY_ENDS = {"stop_rule", "decided", "clear", "unreachable"}
_OFFERED_RATES = (0.001, 0.002, 0.005, *(percent / 100 for percent in range(1, 100)))


class Calibration(Frozen):
    """Turns a vote's counts into P(correct). Make one with `fit`, `load` or `default`.

    It holds for the setup that it was fitted on, and for new questions that resemble the labelled
    ones. A Voter with another setup is refused, and a question with one is left uncalibrated.
    """

    models: tuple[str, ...]
    strategy: str
    questions: int
    """Counts the distinct labelled questions, including abstentions."""
    waited: bool
    """True if a `min_confidence` made the labelled votes draw more samples."""
    curve: Curve
    levels: tuple[Level, ...] = Field(repr=False)
    """Groups the labelled answers by their lead, highest first."""
    signals: tuple[Signal, ...] = ()
    """What adjusts the lead besides the counts: reply length or log-probability, if they helped."""
    choice_curve: Curve | None = Field(default=None, repr=False)
    """The default calibration's curve for multiple-choice questions."""
    setup: dict[str, tuple[str, ...]] = Field(default_factory=dict, repr=False)
    """The values that each entry of `Result.setup` had. One that is not here may have any."""
    on_mismatch: Literal["refuse", "skip", "apply"] = Field(default="refuse", repr=False)
    """Whether a Voter with another setup is refused, left uncalibrated, or calibrated anyway."""
    random_sample: bool = Field(default=True, repr=False)
    """False if the labels are feedback, on answers that people chose to rate."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (self.levels or self.is_default):
            raise ValueError("there are no levels")
        if any(upper.lead <= lower.lead for upper, lower in pairwise(self.levels)):
            raise ValueError("the levels are not in falling order of lead")
        if self.questions < _size(self.levels):
            raise ValueError("the levels hold more answers than there are questions")
        return self

    @classmethod
    def default(cls) -> Calibration:
        """Return a curve that needs no labels, and promises nothing.

        It was fitted on capable models that reasoned about maths and multiple-choice questions.
        Elsewhere it is not applied.
        """
        return cls(
            models=(),
            strategy="",
            questions=0,
            waited=False,
            curve=DEFAULT_OPEN,
            choice_curve=DEFAULT_CHOICE,
            levels=(),
        )

    @classmethod
    def fit(cls, results: Iterable[Result[Any]], correct: Iterable[bool | None]) -> Calibration:
        """Fit on one Voter's Results, and whether each answer was right.

        Thirty labels help, and a promised error rate needs a few hundred.

        An abstention has no answer to be right or wrong, so its label is ignored. Of Results that
        share an `id`, only the first counts towards `threshold_for`.
        """
        pairs = paired(results, correct, "correct")
        for index, (result, label) in enumerate(pairs):
            if not result.abstained and not _is_boolean(label):
                raise InputError(
                    f"correct[{index}] must be True or False, not {label!r:.80}. Compare each "
                    "answer with its gold answer first."
                )
        answered = [result for result, _ in pairs if not result.abstained]
        votes = [(result.evidence, bool(label)) for result, label in pairs if not result.abstained]
        start = _starting_curve([evidence for evidence, _ in votes])
        _check_enough([right for _, right in votes], len(pairs), free=start is None)
        models, strategy = _setup(answered)
        plain = start or Curve(intercept=0, slope=1)
        ids = [index if r.id is None else r.id for index, (r, _) in enumerate(pairs)]
        firsts = set(dict(zip(reversed(ids), reversed(range(len(ids))), strict=True)).values())
        places = [index for index, (result, _) in enumerate(pairs) if not result.abstained]
        signals, offsets = fit_signals(votes, [ids[place] for place in places], plain)
        leads = [
            (plain.lead(evidence, offset), right)
            for (evidence, right), offset in zip(votes, offsets, strict=True)
        ]
        levels = _levels(lead for lead, at in zip(leads, places, strict=True) if at in firsts)
        if not levels:
            raise InputError("The first Result of every id abstained. Give each question one id.")
        return cls(
            models=models,
            strategy=strategy,
            questions=len(firsts),
            waited=has_waited([result for result, _ in pairs]),
            curve=fit_curve(_levels(leads), start),
            levels=levels,
            signals=signals,
            setup=values_seen([setup for at in firsts if (setup := pairs[at][0].setup)]),
        )

    @classmethod
    def load(cls, path: FilePath) -> Calibration:
        """Read a file that `save` wrote."""
        return load_json(path, "calibration", FORMAT_VERSION, cls)

    def save(self, path: FilePath) -> None:
        """Write it as JSON. The file holds counts, and no question or answer."""
        save_json(path, "calibration", FORMAT_VERSION, self)

    def for_any_setup(self) -> Calibration:
        """Return a copy that is applied to any Voter and question, with a warning if they differ.

        Its probabilities may then be off, and a promised error rate does not hold.
        """
        return self.model_copy(update={"on_mismatch": "apply"})

    @overload
    def probability(self, evidence: Evidence, /) -> float: ...

    @overload
    def probability(self, votes: float, runner_up: float, samples: float) -> float: ...

    def probability(
        self, votes: Evidence | float, runner_up: float | None = None, samples: float | None = None
    ) -> float:
        """Return P(correct) for a Result's `evidence`, given whole or as its three counts.

        The value is never higher than that of the clearest labelled vote.
        """
        if isinstance(votes, Evidence) and runner_up is None and samples is None:
            evidence = votes
        elif isinstance(votes, Evidence) or runner_up is None or samples is None:
            raise InputError(
                "probability takes either a Result's evidence, or all three of votes, runner_up "
                "and samples."
            )
        else:
            evidence = Evidence(votes=votes, runner_up=runner_up, samples=samples)
        if evidence.claims == 0 or (evidence.votes <= 0 and evidence.claims is None):
            return 0.0
        if evidence.verified is not None and not self.setup:
            # Its labels never showed what an approval is worth, so a verifier can only object.
            evidence = evidence.model_copy(update={"verified": min(evidence.verified, 0.5)})
        curve = (evidence.options and self.choice_curve) or self.curve
        probability = min(
            curve(curve.lead(evidence, offset_of(self.signals, evidence))), self.highest
        )
        # The default curve knows nothing of claims, so it keeps to the rule of plain agreement.
        if self.is_default and evidence.claims is not None:
            return min(probability, evidence.claims)
        return probability

    @property
    def is_default(self) -> bool:
        return self.choice_curve is not None

    @property
    def saw_options(self) -> bool | None:
        """Tell if most labelled questions had options, or return None if nothing shows it.

        A fit on few labels keeps the `per_log_sample` of the default curve that it started from.
        These are the values of 0.2.0, whose files hold no setup.
        """
        return {-0.205: True, -0.08: False}.get(self.curve.per_log_sample)

    @property
    def highest(self) -> float:
        """Return the highest probability that it gives."""
        return self.curve(self.levels[0].lead) if self.levels else HIGHEST

    def threshold_for(self, max_error: float, guarantee: bool = True) -> float:
        """Return a `min_confidence` that keeps the error rate at or below `max_error`.

        The bound is on the answers given. It holds with 90% probability if new questions resemble
        the labelled ones. If no threshold is safe, the InputError says what can be promised.

        With `guarantee=False`, `max_error` is only an aim. More questions are answered, and the
        true rate is above it a third of the time or more.
        """
        if promise := self.promise(max_error, guarantee):
            return promise.min_confidence
        if not guarantee:
            raise InputError(
                f"No threshold reaches max_error={max_error:g} on these {self.questions} labelled "
                "questions. Aim for a higher rate, label more questions, or use a stronger model."
            )
        offers = (self.promise(rate) for rate in _OFFERED_RATES if rate > max_error)
        if offer := next(filter(None, offers), None):
            instead = (
                f"They can promise max_error={offer.max_error:g}, which answers "
                f"{offer.answered:.0%} of the questions."
            )
        else:
            instead = "No higher rate can be promised either."
        raise InputError(
            f"These {self.questions} labelled questions cannot promise max_error={max_error:g} "
            f"with {1 - RISK:.0%} probability. {instead} For a lower rate, label more questions, "
            "draw more samples before stopping, or use a stronger model."
        )

    def promise(self, max_error: float, guarantee: bool = True) -> Promise | None:
        """Return the threshold and its results on the labelled questions, or None if none."""
        max_error = check_number("max_error, a share such as 0.05,", max_error, most=1)
        if self.is_default:
            raise InputError(
                "The default calibration has seen none of your labels, so it gives no threshold "
                "for an error rate. Use Calibration.fit, or choose a min_confidence yourself."
            )
        if not self.random_sample:
            raise InputError(
                "No error rate can be promised from feedback, since people choose what they rate. "
                "Run votive calibrate LOG --max-error RATE, which writes a review sheet of random "
                "rows."
            )
        if self.waited:
            raise InputError(
                "No error rate can be promised: the labelled votes waited for a min_confidence, "
                "so votes with another would end elsewhere. Fit on Results drawn without one."
            )
        if max_error == 0:
            return None
        choose = safe_levels if guarantee else aimed_levels
        safe = len(self.levels) if max_error == 1 else choose(self.levels, max_error)
        if not safe:
            return None
        kept, rest = self.levels[:safe], self.levels[safe:]
        last = kept[-1].lead
        below = max(last - 0.001, rest[0].lead if rest else -math.inf)
        return Promise(
            max_error=max_error,
            min_confidence=_short_decimal(self.curve(below), self.curve(last)),
            answered=_size(kept) / self.questions,
            error=sum(level.wrong for level in kept) / _size(kept),
        )

    def knows(self, strategy: str) -> bool:
        """Return whether this was fitted on `strategy`, without waiting for `min_confidence`."""
        return strategy == self.strategy and not self.waited

    def differences(
        self, models: Sequence[str], strategy: str, setup: Mapping[str, str], *, in_order: bool
    ) -> list[str]:
        """Say how a setup differs from that of the labelled votes."""
        arranged = list if in_order else sorted
        found = []
        if arranged(models) != arranged(self.models):
            found.append(f"the models were {', '.join(self.models)}, not {', '.join(models)}")
        # A check against passages draws no samples, and names no strategy.
        if self.strategy and strategy != self.strategy:
            found.append(f"the strategy was {self.strategy}, not {strategy}")
        for name, now in setup.items():
            if now not in (seen := self.setup.get(name, (now,))) and name != "answer type from":
                is_hashed = any(value.startswith("hash ") for value in (now, *seen))
                change = "changed" if is_hashed else f"was {' or '.join(seen)}, not {now}"
                found.append(f"the {name} {change}")
        return found


def values_seen(setups: Sequence[Mapping[str, str]]) -> dict[str, tuple[str, ...]]:
    """Collect the values of each entry, except where a new question is likely to bring a new one.

    The share of values that were seen just once estimates that chance (Good and Turing).
    """
    seen = {}
    for name in sorted({name for setup in setups for name in setup}):
        counts = Counter(setup[name] for setup in setups if name in setup)
        own = sum(count == 1 for count in counts.values()) >= _OWN_SHARE * len(setups)
        if not (own and name in _PER_QUESTION):
            seen[name] = tuple(sorted(counts))
    return seen


def _is_boolean(label: Any) -> bool:
    try:
        return label in (0, 1)
    except (TypeError, ValueError):  # an array or a missing value of a data frame
        return False


def _starting_curve(votes: Sequence[Evidence]) -> Curve | None:
    """Return the default curve for these votes, or None if they need none or none suits them."""
    if len(votes) >= _MANY_LABELS or any((v.claims, v.verified) != (None, None) for v in votes):
        return None
    choices = sum(bool(vote.options) for vote in votes)
    return DEFAULT_CHOICE if 2 * choices > len(votes) else DEFAULT_OPEN


def _levels(leads: Iterable[tuple[float, bool]]) -> tuple[Level, ...]:
    counts = Counter(leads)
    return tuple(
        Level(lead=lead, right=counts[lead, True], wrong=counts[lead, False])
        for lead in sorted({lead for lead, _ in counts}, reverse=True)
    )


def _size(levels: Iterable[Level]) -> int:
    return sum(level.right + level.wrong for level in levels)


def _check_enough(labels: Sequence[bool], results: int, *, free: bool) -> None:
    answers, right = len(labels), sum(labels)
    if answers < (least := _MIN_LABELS_WITHOUT_START if free else _MIN_LABELS):
        besides = f", besides {results - answers} abstentions" if results > answers else ""
        raise InputError(
            f"Too few labels: a calibration needs at least {least} answered questions, "
            f"and there are {answers}{besides}. Label more; 300 is a good number."
        )
    # A good model often gets a few dozen questions all right.
    if right < _MIN_OF_EACH or (free and answers - right < _MIN_OF_EACH):
        raise InputError(
            f"The labels are one-sided: {right} right and {answers - right} wrong, where a "
            f"calibration needs at least {_MIN_OF_EACH} of each. Check how the answers were "
            "compared with the gold answers, or label more questions."
        )


def _setup(results: Sequence[Result[Any]]) -> tuple[tuple[str, ...], str]:
    """Return the models and the strategy of the Results, which must all be the same."""
    first, *others = dict.fromkeys(
        (tuple(model.name for model in result.models), result.strategy) for result in results
    )
    if others:
        one, another = (f"{how} on {', '.join(names)}" for names, how in (first, others[0]))
        raise InputError(
            f"The results mix {one} with {another}. Equal counts mean different things for "
            "them, so fit one calibration for each."
        )
    return first


def has_waited(results: Sequence[Result[Any]]) -> bool:
    """Return whether `min_confidence` delayed a strategy that can stop early."""
    return any(result.stop_reason in _EARLY_ENDS for result in results) and any(
        result.abstain_reason == "low_confidence"
        and (not result.calibrated or any(w.code == _MISMATCH for w in result.warnings))
        for result in results
    )


def _short_decimal(low: float, high: float) -> float:
    """Return a number with few digits that lies strictly between two confidences.

    It selects the same votes once printed and typed again, or where `exp` rounds differently.
    """
    for digits in range(3, 13):
        scale = 10.0**digits
        rounded = math.floor(high * scale) / scale
        if low + 1e-14 < rounded < high - 1e-14:
            return rounded
    return high
