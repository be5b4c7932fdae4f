"""Wrap a backend so that new samples are recorded and recorded ones are reused."""

from __future__ import annotations

import dataclasses
import threading
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Protocol

from votive.backends.base import Backend, Batch, Draw, Request
from votive.engine.traffic import WrapperBackend
from votive.storage.contents import RecordedSample, SampleKey, as_batch, digest_of, sample_key
from votive.storage.recording import Recording


class Sink(Protocol):
    """Lists what a RecordingBackend needs from the Recorder that owns it."""

    recording: Recording

    def check(self) -> None: ...
    def spend(self, dollars: float) -> None: ...
    def given_id(self, id: str | None) -> str | None: ...
    def keep(
        self, id: str, key: SampleKey, position: int, batch: Batch, max_n: int | None
    ) -> None: ...
    def keep_judge_reply(self, digest: str, batch: Batch) -> None: ...
    def judge_reply(self, digest: str) -> RecordedSample | None: ...


@dataclass
class _Opened:
    request: Request
    inner: list[Any] = field(default_factory=list)
    """The wrapped backend's opened request. It is empty until a new sample is needed."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class RecordingBackend(WrapperBackend[_Opened]):
    """Records the samples of `inner` under the name `model`.

    A sample is stored by its temperature and its position in the vote. Neither depends on the order
    in which replies arrive, so a resumed vote finds exactly the samples that it had.
    """

    def __init__(self, inner: Backend[Any], model: str, recorder: Sink, reasoning: bool) -> None:
        super().__init__(inner)
        self._model = model
        self._recorder = recorder
        self._reasoning = reasoning
        self._copy_limits()

    def open(self, request: Request) -> _Opened:
        return _Opened(request)

    def is_stored(self, opened: _Opened, temperature: float, position: int) -> bool:
        draw = Draw(1, temperature, position=position)
        return isinstance(self._recorded_or_missing(opened.request, draw), Batch)

    def max_n_for(self, opened: _Opened) -> int | None:
        return self.inner.max_n_for(opened.inner[0]) if opened.inner else self.max_n

    def draw(self, opened: _Opened, draw: Draw) -> Batch:
        wanted = self._recorded_or_missing(opened.request, draw)
        if isinstance(wanted, Batch):
            return wanted
        try:
            return self._keep(opened.request, wanted, self.inner.draw(self._live(opened), wanted))
        finally:
            self._copy_limits()

    async def adraw(self, opened: _Opened, draw: Draw) -> Batch:
        wanted = self._recorded_or_missing(opened.request, draw)
        if isinstance(wanted, Batch):
            return wanted
        try:
            batch = await self.inner.adraw(self._live(opened), wanted)
            return self._keep(opened.request, wanted, batch)
        finally:
            self._copy_limits()

    def close(self, opened: _Opened) -> None:
        for inner in opened.inner:
            self.inner.close(inner)

    def _copy_limits(self) -> None:
        """Copy the wrapped backend's limits, which it may learn from any reply."""
        inner = self.inner
        self.supports, self.max_n, self.concurrency = inner.supports, inner.max_n, inner.concurrency

    def _live(self, opened: _Opened) -> Any:
        self._recorder.check()
        with opened.lock:
            if not opened.inner:
                given = self._recorder.given_id(opened.request.question_id)
                request = dataclasses.replace(opened.request, question_id=given)
                opened.inner.append(self.inner.open(request))
        return opened.inner[0]

    def _key(self, request: Request, draw: Draw) -> SampleKey:
        return sample_key(self._model, draw.temperature, self._reasoning, bool(request.options))

    def _recorded_or_missing(self, request: Request, draw: Draw) -> Batch | Draw:
        """Return the draw's leading samples if they are recorded, or else a draw for the gap."""
        recording = self._recorder.recording
        if request.purpose == "judge":
            reply = self._recorder.judge_reply(digest_of(request))
            return draw if reply is None else as_batch([reply])
        run = recording.runs.get(request.question_id or "", {}).get(self._key(request, draw), {})
        places = [run.get(p) for p in range(draw.position, draw.position + draw.n)]
        if (first := places[0]) is None:
            return dataclasses.replace(draw, n=len(list(takewhile(lambda t: t is None, places))))
        together = takewhile(
            lambda record: record is not None and record.request is first.request, places
        )
        return as_batch([record for record in together if record is not None])

    def _keep(self, request: Request, draw: Draw, batch: Batch) -> Batch:
        batch = dataclasses.replace(batch, samples=batch.samples[: draw.n])
        self._recorder.spend(self.cost_of(batch.usage) or 0)
        # Do not record a reply that was cut short by cancellation; a resumed run redraws it.
        whole = [s for s in batch.samples if not (s.cut_off and draw.cancelled())]
        if request.variant is not None:
            whole = [sample.model_copy(update={"variant": request.variant}) for sample in whole]
        if whole:
            kept = dataclasses.replace(batch, samples=whole)
            if request.purpose == "judge":
                self._recorder.keep_judge_reply(digest_of(request), kept)
            else:
                id, key = request.question_id or "", self._key(request, draw)
                self._recorder.keep(id, key, draw.position, kept, self.inner.max_n)
        return batch
