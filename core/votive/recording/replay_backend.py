"""A backend that serves recorded samples, so that the real Voter runs offline."""

from __future__ import annotations

import random
from dataclasses import dataclass, field
from functools import cached_property

from votive.backends.base import Backend, Batch, Draw, Feature, Request
from votive.errors import BackendError, VotiveError
from votive.recording.recording import (
    Cell,
    FilePath,
    Recording,
    Run,
    Take,
    as_batch,
    as_recording,
    cell_of,
    digest_of,
)


class NotRecordedError(VotiveError):
    """The recording does not hold what was asked of it."""


class Deck:
    """Deals one run's samples: as recorded, shuffled, or with replacement."""

    def __init__(self, run: Run, rng: random.Random | None, replace: bool) -> None:
        self._run = run
        self._left = sorted(run)
        self._rng = rng
        self._replace = replace

    def deal(self, position: int, n: int) -> list[int] | None:
        """The positions that stand in for `n` from `position`; None if too few are left."""
        left, rng = self._left, self._rng
        if not left or (n > len(left) and not self._replace):
            return None
        if rng is not None and self._replace:
            return rng.choices(left, k=n)
        if rng is not None:
            return [left.pop(rng.randrange(len(left))) for _ in range(n)]
        # A sample's own position comes first, so that the vote that was recorded repeats exactly.
        wanted = range(position, position + n)
        own = set(left).intersection(wanted)
        spare = iter([p for p in left if p not in own])
        dealt = [p if p in own else next(spare) for p in wanted]
        self._left = list(spare)
        return dealt


@dataclass
class _Opened:
    request: Request
    id: str
    decks: dict[Cell, Deck] = field(default_factory=dict)


class ReplayBackend(Backend[_Opened]):
    """One model of a recording, given as a `Recording` or its file.

    A question is found by its `id`, or else by its prompt. Its samples come as they were recorded,
    or in an order that `seed` sets. None is given twice unless `replace` says to draw with
    replacement, and asking for one that is not there is an error. `reasoning` chooses the prompt
    in a recording that has both. `usage` is what the same requests would have cost.
    """

    remote = False
    retries = 0

    def __init__(
        self,
        recording: Recording | FilePath,
        model: str | None = None,
        *,
        seed: int | None = None,
        replace: bool = False,
        reasoning: bool | None = None,
    ) -> None:
        self.recording = recording = as_recording(recording)
        if model is None and len(recording.models) == 1:
            model = recording.models[0]
        if model not in recording.models:
            raise VotiveError(f"model must be one of {recording.models}, not {model!r}.")
        self.name = model
        self.seed = 0 if replace and seed is None else seed
        self.replace = replace
        self.reasoning = recording.reasoning if reasoning is None else reasoning
        self.max_n = recording.max_n.get(model)
        scored = cell_of(model, 1.0, self.reasoning, scored=True)
        features: set[Feature] = {"images", "tools", "schema"}
        if any(scored in runs for runs in recording.runs.values()):
            features.add("options")
        self.supports = frozenset(features)

    def open(self, request: Request) -> _Opened:
        return _Opened(request, "" if request.purpose == "judge" else self._find(request))

    def draw(self, opened: _Opened, draw: Draw) -> Batch:
        if opened.request.purpose == "judge":
            return as_batch([self._ruling(opened.request)])
        cell = cell_of(self.name, draw.temperature, self.reasoning, bool(opened.request.options))
        run = self.recording.runs[opened.id].get(cell, {})
        if cell not in opened.decks:
            rng = None if self.seed is None else random.Random(f"{self.seed} {opened.id} {cell}")
            opened.decks[cell] = Deck(run, rng, self.replace)
        dealt = opened.decks[cell].deal(draw.position, draw.n)
        if dealt is None:
            raise NotRecordedError(self._shortage(opened.id, cell, len(run)))
        batch = as_batch([run[position] for position in dealt])
        if (prefill := self.recording.prefill_tokens(opened.id, cell, draw.position)) is None:
            return batch
        usage = batch.usage.model_copy(update={"input_tokens": prefill})
        return Batch(batch.samples, usage, batch.warnings)

    async def adraw(self, opened: _Opened, draw: Draw) -> Batch:
        return self.draw(opened, draw)

    @cached_property
    def _by_digest(self) -> dict[str, str]:
        pairs = reversed(self.recording.digests.items())
        return {digest: id for id, digest in pairs if id in self.recording.examples}

    def _find(self, request: Request) -> str:
        id = request.question_id or ""
        example = self.recording.examples.get(id)
        if example and any(example.question.text in m.content for m in request.messages):
            return id
        digest = digest_of(request)
        if example and self.recording.digests.get(id) == digest:
            return id
        if digest in self._by_digest:
            return self._by_digest[digest]
        raise NotRecordedError(
            f"The recording does not hold the question {request.messages[-1].content[:60]!r}. "
            "Ask it with the prompt, the answer type and the `reasoning` that it was recorded with."
        )

    def _ruling(self, request: Request) -> Take:
        # An answer type copes with a judge that fails, and warns of it.
        if (take := self.recording.rulings.get(digest_of(request))) is None:
            raise BackendError("The recording has no such reply of the judge.", fatal=True)
        return take

    def _shortage(self, id: str, cell: Cell, held: int) -> str:
        if held:
            return (
                f"The recording has only {held} samples of {self.name} at temperature "
                f"{cell.temperature:g} for the question {id!r}. Ask for fewer, record more, or "
                "draw with replacement (replace=True)."
            )
        others = sorted(c.temperature for c in self.recording.runs[id] if c[::2] == cell[::2])
        return (
            f"The recording has no samples of {self.name} at temperature {cell.temperature:g} for "
            f"the question {id!r}. Record them, or use a temperature that it has: {others}."
        )
