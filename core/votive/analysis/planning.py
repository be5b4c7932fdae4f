"""Estimate how many samples an evaluation will draw, and what they will cost, before it starts.

Each sample is identified by a key and a position, and a path is the set that one vote draws.
Strategies share common samples, and one that reacts to its votes may take any of several paths.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from statistics import fmean

from votive.analysis.comparing.notes import of_golds
from votive.analysis.runs import Contender
from votive.analysis.tables import dollars
from votive.answers.semantic import Semantic
from votive.answers.structured import Structured
from votive.backends.replies import estimated_tokens
from votive.engine.config import Config
from votive.engine.rounds import run_on_classes
from votive.question import Question
from votive.sample import Usage
from votive.storage.grading import UNREADABLE, answer_type
from votive.storage.recording import Example, Recording, Run, SampleKey, sample_key
from votive.strategies.base import Order, Votes
from votive.strategies.standard import AdaptiveTemperature

Path = frozenset[tuple[SampleKey, int]]

# Nothing tells a reply's length in advance. These are typical with and without reasoning.
_REASONED_TOKENS, _BARE_TOKENS, _OBJECT_TOKENS = 200, 10, 80
# A vote at its shortest and at its longest: unanimous, tied throughout, and unreadable.
_EXTREMES: tuple[Callable[[int], int], ...] = (lambda i: 0, lambda i: i % 2, lambda i: UNREADABLE)


@dataclass(frozen=True)
class Plan:
    """Counts the samples left to draw: from `least` to `most`, depending on the votes."""

    questions: int
    labelled: int
    recorded: int
    """The number of samples of these questions that are already recorded."""
    least: int
    most: int
    by_temperature: dict[float, int]
    """The `least` samples, by temperature."""
    other_temperatures: list[float]
    """The temperatures at which further samples may be drawn."""
    judged: bool = False
    """True if a judge may make further requests."""
    least_cost: float | None = None
    most_cost: float | None = None
    """Estimates in dollars for `least` and `most`; None if a price is unknown."""
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        text = f"{self.questions:,} questions, {self.labelled:,} with a gold answer. "
        if self.recorded:
            text += f"{self.recorded:,} samples are recorded already. "
        if not self.most:
            return " ".join([text + "Nothing is left to draw.", *self.notes])
        sure = ", ".join(f"{n:,} at temperature {t:g}" for t, n in self.by_temperature.items())
        text += f"To draw: {self.least:,} samples" + (f" ({sure})" if sure else "")
        if self.most > self.least:
            temperatures = ", ".join(f"{t:g}" for t in self.other_temperatures)
            text += (
                f", and as the votes go up to {self.most - self.least:,} more "
                f"(at {temperatures}), so at most {self.most:,}"
            )
        if self.least_cost is not None and self.most_cost:
            amounts = dict.fromkeys(map(dollars, (self.least_cost, self.most_cost)))
            text += f". That costs about {' to '.join(amounts)}"
        text += ". The judge's requests come on top." if self.judged else "."
        return " ".join([text, *self.notes])


class SampleNeeds:
    """Lists the samples that one question may need. `scorers` are models that can score options."""

    def __init__(self, contenders: Sequence[Contender], scorers: Iterable[str] = ()) -> None:
        families: dict[str, set[Path]] = defaultdict(set)
        self._sure: Path = frozenset()
        for contender in contenders:
            paths = set(_paths(contender, set(scorers)))
            self._sure |= frozenset.intersection(*paths)
            families[_family(contender)] |= paths
        self._families = [{path - self._sure for path in paths} for paths in families.values()]
        self._maybe: Path = frozenset().union(*itertools.chain(*self._families))

    def beyond(
        self, runs: Mapping[SampleKey, Run]
    ) -> tuple[Counter[SampleKey], int, set[SampleKey]]:
        """Count what `runs` lack: certain samples by key, the most further ones, and their keys."""
        held = {(key, position) for key, run in runs.items() for position in run}
        sure = Counter(key for key, _ in self._sure - held)
        maybe = self._maybe - held
        more = sum(max(len(path - held) for path in paths) for paths in self._families)
        return sure, min(more, len(maybe)), {key for key, _ in maybe}


def _family(contender: Contender) -> str:
    """Name a contender without its stop rule, which only changes how far it follows a path."""
    strategy = contender.strategy
    if dataclasses.is_dataclass(strategy) and getattr(strategy, "stop", None):
        strategy = dataclasses.replace(strategy, stop=None)
    return f"{strategy.describe()} {contender.models} {contender.reasoning}"


def _paths(contender: Contender, scorers: set[str]) -> Iterator[Path]:
    if isinstance(contender.strategy, AdaptiveTemperature):
        yield from _adaptive_paths(contender, contender.strategy)
        return
    scorable = frozenset(i for i, model in enumerate(contender.models) if model in scorers)
    for answer in _EXTREMES:
        yield _walk(contender, answer, scorable)


def _walk(contender: Contender, answer: Callable[[int], int], scorable: frozenset[int]) -> Path:
    drawn: list[tuple[SampleKey, int]] = []

    def draw(order: Order, position: int) -> list[int]:
        key = sample_key(
            contender.models[order.model], order.temperature, contender.reasoning, order.scored
        )
        before = len(drawn)
        drawn.extend((key, position + i) for i in range(order.n))
        return [0] if order.scored else [answer(i) for i in range(before, len(drawn))]

    run_on_classes(contender.strategy, Votes(contender.models, scorable=scorable), draw)
    return frozenset(drawn)


def _adaptive_paths(contender: Contender, strategy: AdaptiveTemperature) -> Iterator[Path]:
    ends, (lowest, highest) = strategy.phase_ends, strategy.clamp
    for moves in itertools.product((-1, 0, 1) if ends[0] else (0,), repeat=2):
        temperature, drawn = strategy.start, set[tuple[SampleKey, int]]()
        for move, begin, end in zip((0, *moves), (0, *ends), ends, strict=False):
            temperature = min(max(temperature + move * strategy.step, lowest), highest)
            keys = (sample_key(m, temperature, contender.reasoning) for m in contender.models)
            drawn.update(itertools.product(keys, range(begin, end)))
            if strategy.stop is not None and drawn:
                yield frozenset(drawn)
        yield frozenset(drawn)


def assumed_reply_tokens(config: Config, reasoning: bool) -> int:
    tokens = _OBJECT_TOKENS if config.answer.schema else _BARE_TOKENS
    tokens += _REASONED_TOKENS if reasoning else 0
    return min(tokens, config.max_tokens or tokens)


def plan_of(
    config: Config,
    recording: Recording,
    contenders: Sequence[Contender],
    questions: Mapping[str, Question],
    is_recorded: Callable[[Question], bool],
) -> Plan:
    """Count and price what is left. `is_recorded` tells if a question's votes need nothing more."""
    models = dict(zip(config.names, config.models, strict=True))
    scorers = [name for name, model in models.items() if "options" in model.supports]
    needs = {False: SampleNeeds(contenders), True: SampleNeeds(contenders, scorers)}
    fresh = {scorable: need.beyond({}) for scorable, need in needs.items()}
    prices = {name: recording.price(name) for name in models}
    lengths, assumed = cache(partial(_mean_tokens, recording)), set[int]()

    @cache
    def prompt_tokens(id: str) -> int:
        return estimated_tokens(turn.content for turn in config.request(questions[id]).messages)

    def cost(id: str, key: SampleKey, samples: int, rounds: int = 1) -> float:
        """Price samples by the recorded lengths or else by assumed ones, without any caching."""
        price = prices[key.model]
        if price is None or not samples or not (price.input or price.output):
            return 0.0
        prompt, reply = lengths(key.model, key.reasoning)
        if key.scored:
            reply = 1
        elif not reply:
            assumed.add(reply := assumed_reply_tokens(config, key.reasoning))
        requests = max(-(-samples // (models[key.model].max_n or samples)), rounds)
        once = key.model in recording.settings.get("prompt_once", ())
        sent = round((prompt or prompt_tokens(id)) * (1 if once else min(requests, samples)))
        return price.cost_of(Usage(input_tokens=sent, output_tokens=round(reply * samples)))

    sure, more, others, least, most = Counter[float](), 0, set[float](), 0.0, 0.0
    for id, question in questions.items():
        runs, scorable = recording.runs[id], bool(question.answer and question.answer.labels)
        surely, perhaps, keys = needs[scorable].beyond(runs) if runs else fresh[scorable]
        if runs and not surely.total() and (not perhaps or is_recorded(question)):
            continue
        for key, count in surely.items():
            sure[key.temperature] += count
            least += cost(id, key, count)
        more += perhaps
        others |= {key.temperature for key in keys}
        most += max((cost(id, key, perhaps, rounds=2) for key in keys), default=0)
    examples, priced = [recording.examples[id] for id in questions], None not in prices.values()
    guess = (
        f"The cost assumes replies of {' or '.join(map(str, sorted(assumed)))} tokens, and no "
        "images. A model that thinks may write far more: record a few questions first, and their "
        "lengths are used."
    )
    return Plan(
        questions=len(examples),
        labelled=sum(bool(example.gold) for example in examples),
        recorded=sum(len(run) for id in questions for run in recording.runs[id].values()),
        least=sure.total(),
        most=sure.total() + more,
        by_temperature=dict(sorted(sure.items())),
        other_temperatures=sorted(others),
        judged=bool(config.verify) or any(map(has_paid_judge, examples)),
        least_cost=least if priced else None,
        most_cost=least + most if priced else None,
        notes=(*([guess] if assumed and priced else []), *of_golds(examples)),
    )


def _mean_tokens(recording: Recording, model: str, reasoning: bool) -> tuple[float, float]:
    """Return the mean length of the recorded prompts and replies, or zeros if there are none."""
    records = [
        record
        for runs in recording.runs.values()
        for key, run in runs.items()
        if key == SampleKey(model, key.temperature, reasoning)
        for record in run.values()
    ]
    if not records:
        return 0, 0
    return fmean(r.prompt.input_tokens for r in records), fmean(r.output_tokens for r in records)


def has_paid_judge(example: Example) -> bool:
    answer = answer_type(example)
    if example.question.tools or answer.judge_model is not None or isinstance(answer, Structured):
        return True
    return isinstance(answer, Semantic) and not answer.judge
