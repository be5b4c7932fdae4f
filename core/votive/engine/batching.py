"""The batch driver: every vote runs until it needs a reply, and all that they need is one batch.

A request's key depends only on its question, its prompt and its position in the vote. So after a
kill, the votes run up to the same requests again, and find them in the batches that the recording
names. Only what is in none of those is submitted. A line that expired or failed has no result, and
so is in the next batch too.
"""

from __future__ import annotations

import hashlib
import json
import math
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import IO, Any, Protocol

from votive.backends.base import Batch
from votive.backends.openai.backend import (
    MOST_BYTES,
    MOST_LINES,
    BatchClient,
    BatchedDraw,
    LineResult,
    OpenAIBackend,
    Status,
    Unsent,
)
from votive.engine import drivers
from votive.engine.bulk import BulkJob, Keep, Outcome, in_order, stops_job
from votive.engine.config import Config
from votive.engine.dispatch import Computation, Dispatch
from votive.engine.flight import Call, Flight
from votive.engine.flight import Outcome as Reply
from votive.engine.loop import VoteLoop
from votive.engine.state import rough_tokens
from votive.engine.traffic import unwrapped
from votive.errors import BackendError, ConfigError, VotiveError
from votive.question import Question
from votive.result import Result
from votive.sample import Usage

# Each batch may take a day. After so many, the last few questions are asked at the full price.
_ROUNDS, _FEW, _SMALL_SHARE = 4, 10, 0.1
_FIRST_QUESTIONS = 3
_FIRST_POLL, _LONGEST_POLL = 0.05, 60.0
_LONGEST_OUTAGE = 3600.0


class BatchLog(Protocol):
    """Keeps a job's batches over a kill."""

    batches: dict[str, dict[str, Any]]
    """The fields of each batch that is not read to its end, by the id of its uploaded file."""

    def note_batch(self, file: str, **fields: Any) -> None: ...


def for_batches(config: Config) -> Config:
    """Refuse models without a Batch API, and lift the deadline, which no batch would meet."""
    for model in config.models:
        if not isinstance(unwrapped(model), OpenAIBackend):
            raise ConfigError(f"A batch needs models behind OpenAI's API, and {model.name} is not.")
    return replace(config, timeout=None)


@dataclass(eq=False)
class _Vote:
    index: int
    question: Question
    steps: Generator[Any, None, None]
    waits_for: Dispatch | None = None

    def rest(self) -> Generator[Any, None, None]:
        """Yield the steps that are left. Closing this does not close the vote."""
        yield from chain(filter(None, [self.waits_for]), self.steps)


@dataclass(eq=False)
class _Upload:
    """The lines for one model and one endpoint."""

    lines: IO[bytes]
    count: int = 0
    parameters: dict[str, int] = field(default_factory=dict)
    """Numbers each distinct set of parameters. A line's id ends in that number."""


class BatchRun:
    """Runs a recorded job in batches. `keep` gets each outcome, and `say` the progress.

    `dollars_left` limits what is submitted, by an estimate. A vote that it cuts off has no outcome.
    """

    def __init__(
        self,
        job: BulkJob,
        log: BatchLog,
        keep: Keep,
        say: Callable[[str], None],
        concurrency: int,
        dollars_left: Callable[[], float] = lambda: math.inf,
    ) -> None:
        self._job, self._log, self._keep, self._say = job, log, keep, say
        self._concurrency, self._dollars_left = concurrency, dollars_left
        self._open: dict[int, _Vote] = {}
        self._ended = threading.Event()
        self._clients: dict[str, BatchClient] = {}
        self._results: dict[str, LineResult] = {}
        self._answered: set[str] = set()
        self._paid: dict[str, set[str]] = {}
        """For each batch that was fetched, the keys of its replies."""
        self._inherited = set(log.batches)
        self._most_lines, self._reply_tokens = math.inf, 0
        self._fruitless = 0
        """How many rounds were submitted since the last reply."""

    def run(self, items: Iterable[Any]) -> None:
        try:
            total = sum(self._begin(*numbered) for numbered in enumerate(items))
            self._run_rounds(max(_FEW, total * _SMALL_SHARE))
        except BackendError as error:
            error.cause = error.cause if stops_job(error) else "unavailable"
            for vote in list(self._open.values()):
                self._end(vote, error)
        finally:
            self._ended.set()
            for vote in self._open.values():
                vote.steps.close()
        for file in list(self._log.batches):
            if file in self._paid and self._paid[file] <= self._answered:
                self._log.note_batch(file, read=True)
            elif file in self._paid:  # it holds replies to questions that this run did not ask
                self._log.note_batch(file, round=0)

    def _run_rounds(self, few: float) -> None:
        number = max((batch["round"] for batch in self._log.batches.values()), default=0)
        tried = False
        while True:
            self._fetch_all()
            if not self._open or self._dollars_left() <= 0:
                return
            if number >= _ROUNDS and len(self._open) <= few:
                self._say(f"Asking the last {len(self._open):,} questions without a batch.")
                self._finish_directly(list(self._open.values()))
                return
            if not tried:
                tried = True
                self._try_first()
                continue
            if self._fruitless >= _ROUNDS:
                raise BackendError(f"{_ROUNDS} batches in a row gave no reply.", retryable=True)
            self._fruitless += 1
            if not self._submit(number := number + 1):
                return

    def _try_first(self) -> None:
        """Ask a question without a batch, to learn in seconds what the server refuses."""
        for vote in list(self._open.values())[:_FIRST_QUESTIONS]:
            (outcome,) = self._finish_directly([vote])
            if isinstance(outcome, Result) and (samples := outcome.samples):
                written = sum(rough_tokens(sample.text) for sample in samples)
                self._reply_tokens = (outcome.usage.output_tokens or written) // len(samples)
                break

    def _begin(self, index: int, item: Any) -> bool:
        try:
            question = self._job.prepare(item)
            steps = VoteLoop(self._job.config, question, self._ended).run()
        except Exception as error:
            self._keep(index, error)
            return False
        self._open[index] = vote = _Vote(index, question, steps)
        self._advance(vote)
        return True

    def _advance(self, vote: _Vote) -> list[tuple[str, Call, Unsent]]:
        """Run a vote as far as the results at hand allow, and return the requests that it needs."""
        try:
            for step in vote.rest():
                if isinstance(step, Computation):
                    step.value = drivers.computed(step.work, None)
                elif isinstance(step, Dispatch) and (unsent := self._settle(step)):
                    vote.waits_for = step
                    return unsent
        except Exception as error:
            step = error
        self._end(vote, step)
        return []

    def _settle(self, dispatch: Dispatch) -> list[tuple[str, Call, Unsent]]:
        while flights := dispatch.take(at_once=True):
            unsent = []
            for flight, (key, reply) in zip(flights, [*map(self._reply, flights)], strict=True):
                if isinstance(reply, Unsent):
                    unsent.append((key, flight.call, reply))
                dispatch.settle(flight, None if isinstance(reply, Unsent) else reply)
            if len(unsent) == len(flights):
                return unsent
        return []

    def _reply(self, flight: Flight) -> tuple[str, Reply]:
        call, state, inner = flight.call, flight.state, unwrapped(flight.state.backend)
        asked = [message.content for message in state.request.messages], state.request.options
        place = state.request.question_id, state.name, call.position, call.temperature
        key = hashlib.sha256(json.dumps([place, asked]).encode()).hexdigest()[:32]
        if not isinstance(inner, OpenAIBackend) or flight.is_stored():
            reply = drivers.request(flight)
        else:
            if state.name not in self._clients:
                self._clients[state.name] = BatchClient(inner)
            seed, result = state.seed_at(call.position), self._results.pop(key, None)
            draw = BatchedDraw(call.n, call.temperature, seed, call.position, result=result)
            try:
                reply = state.backend.draw(flight.opened, draw)
            except Unsent as unsent:
                return key, unsent.with_traceback(None)
            except Exception as error:
                reply = error
            flight.start()  # for the events and the trace
            flight.end(reply)
        if isinstance(reply, Batch) and reply.samples:
            self._answered.add(key)
        return key, reply

    def _end(self, vote: _Vote, outcome: Outcome) -> None:
        del self._open[vote.index]
        vote.steps.close()
        self._keep(vote.index, self._job.finish(vote.question, outcome))

    def _finish_directly(self, votes: list[_Vote]) -> list[Outcome]:
        """Hand votes to the blocking driver."""

        def finish(vote: _Vote) -> Outcome:
            try:
                result: Outcome = next(drivers.drive(vote.rest()))
                return result
            except Exception as error:
                return error

        outcomes = []
        affordable = (vote for vote in votes if self._dollars_left() > 0)
        each = in_order(finish, affordable, self._concurrency, lambda _: None, len(votes))
        for outcome, vote in zip(each, votes, strict=False):
            self._end(vote, outcome)
            if isinstance(outcome, BackendError) and stops_job(outcome):
                raise outcome
            outcomes.append(outcome)
        return outcomes

    def _submit(self, number: int) -> int:
        """Submit the requests of all open votes, split at the limits. Return how many they are."""
        uploads: dict[tuple[str, str], _Upload] = {}
        count, dollars = 0, self._dollars_left()
        with ExitStack() as files:
            for vote in list(self._open.values()):
                needed = self._advance(vote)
                if math.isfinite(dollars):
                    dollars -= sum(self._estimate(call) for _, call, _ in needed)
                if dollars < 0 or count >= self._most_lines:
                    break
                count += len(needed)
                for key, call, unsent in needed:
                    to = call.state.name, unsent.url
                    if to not in uploads:
                        uploads[to] = _Upload(files.enter_context(tempfile.TemporaryFile()))
                    self._add(uploads[to], key, unsent, partial(self._start, number, *to))
            for to, upload in uploads.items():
                self._start(number, *to, upload)
        return count

    def _estimate(self, call: Call) -> float:
        state = call.state
        output = call.n * (state.longest_reply or self._reply_tokens)
        prompt, _ = state.expected_tokens()
        usage = Usage(requests=1, batch_requests=1, input_tokens=prompt, output_tokens=output)
        return state.backend.cost_of(usage) or 0

    def _add(self, upload: _Upload, key: str, unsent: Unsent, start: Callable[..., None]) -> None:
        kind = upload.parameters.setdefault(json.dumps(unsent.parameters), len(upload.parameters))
        fields = {"custom_id": f"{key}-{kind}", "method": "POST", "url": unsent.url}
        line = json.dumps(fields | {"body": unsent.body}).encode() + b"\n"
        full = upload.count >= MOST_LINES or upload.lines.tell() + len(line) > MOST_BYTES
        if upload.count and full:
            start(upload)
        upload.lines.write(line)
        upload.count += 1

    def _start(self, number: int, model: str, url: str, upload: _Upload) -> None:
        client = self._clients[model]
        file, at = client.upload(upload.lines)
        # The file is noted first, so that its batch can be found if the next note is never made.
        sent = list(map(json.loads, upload.parameters))
        self._log.note_batch(
            file, model=model, round=number, uploaded=at, lines=upload.count, parameters=sent
        )
        try:
            id = client.start(file, url)
        except VotiveError as error:
            if not (isinstance(error, BackendError) and error.retryable):  # so there is no batch
                self._log.note_batch(file, read=True)
            raise
        self._log.note_batch(file, id=id)
        self._say(f"Round {number}: submitted {upload.count:,} requests as {id}.")
        upload.lines.seek(0)
        upload.lines.truncate()
        upload.count = 0

    def _fetch_all(self) -> None:
        """Wait for each batch in turn, and give its results to the votes."""
        refusal = None
        while self._open and (file := next(filter(self._can_fetch, self._log.batches), None)):
            batch, self._paid[file] = self._log.batches[file], set()
            try:
                status = self._fetch(file, batch)
            except BaseException:
                del self._paid[file]
                raise
            for vote in list(self._open.values()):
                self._advance(vote)
            if "token_limit_exceeded" in status.problem and batch["lines"] > 1:
                self._most_lines = min(self._most_lines, batch["lines"] // 2)
                self._fruitless = 0
                self._say("That is more than the account may queue, so batches will be smaller.")
            elif status.state in ("failed", "cancelled") and file not in self._inherited:
                refusal = f"The batch {batch['id']} ended as {status.state}. {status.problem}"
        if refusal:
            raise BackendError(refusal.strip())

    def _can_fetch(self, file: str) -> bool:
        return file not in self._paid and self._log.batches[file]["model"] in self._clients

    def _fetch(self, file: str, batch: dict[str, Any]) -> Status:
        client = self._clients[batch["model"]]
        if "id" not in batch:
            if (id := client.find(file, batch["uploaded"])) is None:
                return Status(ended=True)
            self._log.note_batch(file, id=id)
        status = self._wait(client, batch["id"])
        for id, code, body in (line for each in status.files for line in client.results(each)):
            key, _, kind = id.partition("-")
            if code == 200:
                self._fruitless = 0
                self._paid[file].add(key)
            # An earlier run has dealt with its errors, perhaps by asking in another way.
            if key not in self._answered if code == 200 else file not in self._inherited:
                self._results[key] = LineResult(code, body, batch["parameters"][int(kind)])
        return status

    def _wait(self, client: BatchClient, id: str) -> Status:
        began = reached = time.monotonic()
        status = Status(ended=False)
        while True:
            try:
                status, before, reached = client.status(id), status, time.monotonic()
            except BackendError as error:
                if not error.retryable or time.monotonic() - reached > _LONGEST_OUTAGE:
                    raise
            else:
                if status != before:
                    state = status.state.replace("_", " ")
                    self._say(f"{id}: {state}, {status.done:,} of {status.total:,} requests done.")
            if status.ended:
                return status
            time.sleep(min(_FIRST_POLL + (time.monotonic() - began) / 2, _LONGEST_POLL))
