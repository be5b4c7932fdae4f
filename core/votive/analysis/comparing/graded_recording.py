"""Grade a recording's complete questions once, for all analyses to share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from votive.errors import InputError
from votive.storage.contents import SampleKey
from votive.storage.grading import GradedQuestion, answer_type, grade
from votive.storage.recording import Recording
from votive.strategies.base import DEFAULT_TEMPERATURE

_MOSTLY = 0.9


class GradedRecording:
    """Holds a recording and its grades. Lists have one item per question, in recorded order."""

    def __init__(self, recording: Recording, notes: Sequence[str] = ()) -> None:
        self.recording = recording
        self.ids = list(recording.examples)
        self.questions: list[GradedQuestion] = [grade(recording, id) for id in self.ids]
        self.labelled = [
            i for i, question in enumerate(self.questions) if question.correct is not None
        ]
        self.notes = [*notes]

    @classmethod
    def of_complete(cls, recording: Recording) -> GradedRecording:
        """Grade a recording, leaving out questions that lack samples, as after an interruption."""
        begun = recording.only(id for id in recording.examples if recording.runs[id])
        if not begun.examples:
            raise InputError("The recording holds no samples yet. Run the evaluation again.")
        depths = _depths(begun, _MOSTLY)
        wanted = {key: depths[key] for key in _main_keys(depths)}
        kept = begun.only(
            id
            for id, runs in begun.runs.items()
            if all(0 in runs.get(c, ()) and len(runs[c]) >= depth for c, depth in wanted.items())
        )
        kept = kept if kept.examples else begun
        missing = len(recording) - len(kept)
        note = f"{missing:,} of {len(recording):,} questions are left out, as they lack samples."
        return cls(kept, [note] if missing else [])

    @cached_property
    def depths(self) -> dict[SampleKey, int]:
        """Count the samples that every question has, for each key that they all share.

        Only so many are used where samples are compared: a vote that stops early, or changes its
        temperature, draws the rest for the hard questions alone.
        """
        depths, models = _depths(self.recording, 1.0), self.recording.models
        own = self.recording.reasoning
        order = sorted(depths, key=lambda c: (c.reasoning != own, models.index(c.model), c))
        return {key: depths[key] for key in order}

    @cached_property
    def main_keys(self) -> list[SampleKey]:
        """Return each model's and prompt's key with the most samples, recorded prompt first."""
        deepest = _main_keys(self.depths)
        keys = [key for key in self.depths if key in deepest]
        if not keys:
            raise InputError(
                "No model has samples of all the questions at one temperature, so there is "
                "nothing to compare with. Record them with MajorityVote, or with `votive eval`."
            )
        return keys

    def rows(self, key: SampleKey) -> list[list[int]]:
        """Return each question's classes under `key`, cut to equal length."""
        depth = self.depths[key]
        return [list(question.classes[key].values())[:depth] for question in self.questions]

    @cached_property
    def options(self) -> list[int | None]:
        """Count the possible classes of each question, or give None if answers are open-ended."""
        examples = self.recording.examples.values()
        counts = ((answer_type(e).option_count, e.question) for e in examples)
        return [None if q.tools else count and count + q.has_context for count, q in counts]


def _depths(recording: Recording, share: float) -> dict[SampleKey, int]:
    """Count, for each key, the samples that at least `share` of the questions have."""
    sizes: dict[SampleKey, list[int]] = defaultdict(list)
    for runs in recording.runs.values():
        for key, run in runs.items():
            # Without position 0, it is a temperature that an adaptive vote only moved to.
            if 0 in run:
                sizes[key].append(len(run))
    needed = len(recording) - int(len(recording) * (1 - share) + 1e-9)
    return {
        key: sorted(counts, reverse=True)[needed - 1]
        for key, counts in sorted(sizes.items())
        if len(counts) >= needed and not key.scored
    }


def _main_keys(depths: dict[SampleKey, int]) -> list[SampleKey]:
    ranked = sorted(depths, key=lambda c: (depths[c], -abs(c.temperature - DEFAULT_TEMPERATURE)))
    return list({(key.model, key.reasoning): key for key in ranked}.values())
