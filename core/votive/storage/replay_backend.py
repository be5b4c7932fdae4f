"""Serve recorded samples from a backend, so that a Voter can run offline."""

from __future__ import annotations

import random
from dataclasses import dataclass, field
from functools import cached_property

from votive.backends.base import Backend, Batch, Draw, Feature, Request
from votive.errors import BackendError, ConfigError, InputError
from votive.sample import PROPOSAL
from votive.storage.recording import (
    RecordedSample,
    Recording,
    Run,
    SampleKey,
    as_batch,
    as_recording,
    digest_of,
    sample_key,
)
from votive.support.files import FilePath


class NotRecordedError(InputError):
    """The recording lacks a requested question or sample."""


class SamplePicker:
    """Picks from one run's samples: in recorded order, shuffled, or with replacement."""

    def __init__(self, run: Run, rng: random.Random | None, replace: bool) -> None:
        self._left = sorted(run)
        self._rng = rng
        self._replace = replace

    def pick(self, position: int, n: int) -> list[int] | None:
        """Choose recorded positions for `n` samples from `position`, or None if too few remain."""
        left, rng = self._left, self._rng
        if not left or (n > len(left) and not self._replace):
            return None
        if rng is not None and self._replace:
            return rng.choices(left, k=n)
        if rng is not None:
            return [left.pop(rng.randrange(len(left))) for _ in range(n)]
        # Prefer the requested positions, so that the recorded vote repeats exactly.
        wanted = range(position, position + n)
        own = set(left).intersection(wanted)
        spare = iter([p for p in left if p not in own])
        picked = [p if p in own else next(spare) for p in wanted]
        self._left = list(spare)
        return picked


@dataclass
class _Replay:
    request: Request
    id: str
    pickers: dict[SampleKey, SamplePicker] = field(default_factory=dict)


class ReplayBackend(Backend[_Replay]):
    """Replays one model of a recording, given as a `Recording` or its file.

    A question is found by its `id`, or else by its prompt. Its samples come as they were recorded,
    or in an order that `seed` sets. None is given twice unless `replace` says to draw with
    replacement, and asking for one that is not there is an error. `reasoning` chooses the prompt
    in a recording that has both. `usage` and `cost` are as for the same requests made live.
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
            raise ConfigError(f"model must be one of {recording.models}, not {model!r}.")
        self.name = model
        self.seed = 0 if replace and seed is None else seed
        self.replace = replace
        self.reasoning = recording.reasoning if reasoning is None else reasoning
        self.max_n = recording.max_n.get(model)
        self.price = recording.price(model)
        scored = sample_key(model, 1.0, self.reasoning, scored=True)
        features: set[Feature] = {"images", "tools", "schema"}
        if any(scored in runs for runs in recording.runs.values()):
            features.add("options")
        self.supports = frozenset(features)

    @cached_property
    def sampling(self) -> dict[str, object]:
        """Return the recorded settings, so that a calibration fitted on a replay holds live."""
        suffix, recorded = f" of {self.name}", self.recording.settings.get("sampling") or {}
        return {n.removesuffix(suffix): v for n, v in recorded.items() if n.endswith(suffix)}

    def open(self, request: Request) -> _Replay:
        return _Replay(request, "" if request.purpose == "judge" else self._find(request))

    def draw(self, opened: _Replay, draw: Draw) -> Batch:
        if opened.request.purpose == "judge":
            return as_batch([self._judge_reply(opened.request)])
        key = sample_key(self.name, draw.temperature, self.reasoning, bool(opened.request.options))
        run = self.recording.runs[opened.id].get(key, {})
        if key not in opened.pickers:
            opened.pickers[key] = SamplePicker(run, self._rng(opened.id, key), self.replace)
        picked = opened.pickers[key].pick(draw.position, draw.n)
        if picked is None:
            held = (c.temperature for c in self.recording.runs[opened.id] if c[::2] == key[::2])
            raise NotRecordedError(
                f"The recording has {f'only {len(run)}' if run else 'no'} samples of {self.name} "
                f"at temperature {key.temperature:g} for the question {opened.id!r}. Ask for "
                f"those that it has, at the temperatures {sorted(held)}, record more, or draw "
                "them with replacement (replace=True)."
            )
        records = [run[position] for position in picked]
        batch = as_batch(records)
        prompt = self.recording.prompt_tokens(opened.id, key, draw.position, records[0])
        requests = max(batch.usage.requests, 1)
        usage = batch.usage.model_copy(
            update={name: tokens * requests for name, tokens in prompt._asdict().items()}
        )
        return Batch(batch.samples, usage, batch.warnings)

    async def adraw(self, opened: _Replay, draw: Draw) -> Batch:
        return self.draw(opened, draw)

    def _rng(self, id: str, key: SampleKey) -> random.Random | None:
        if self.seed is None:
            return None
        # Changing this text would change the order that a user's seed gives.
        fields = ", ".join(f"{name}={value!r}" for name, value in key._asdict().items())
        return random.Random(f"{self.seed} {id} Cell({fields})")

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

    def _judge_reply(self, request: Request) -> RecordedSample:
        if record := self.recording.judge_reply(request):
            return record
        if PROPOSAL in request.messages[-1].extra:
            raise NotRecordedError(
                f"The recording has no verdict on this answer to {request.question_id!r}. "
                "Record with `verify` and this strategy, and ask each question with its id."
            )
        # An answer type copes with a judge that fails, and warns of it.
        raise BackendError("The recording has no such reply of the judge.", fatal=True)
