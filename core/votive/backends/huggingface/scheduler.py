"""Runs the draws of all threads on one model, in one batch that they join and leave.

There is no worker thread. One of the waiting callers, the leader, runs the steps for everyone until
its own draw is over, and then wakes another. So a lone question runs in its caller's thread.

A step starts the replies that fit in memory, computes a part of the new prompts, and decodes one
token. A model that cannot mix questions takes the same steps, with one draw at a time.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial

import torch

from votive.backends.base import Batch, Draw
from votive.backends.huggingface import devices
from votive.backends.huggingface.batch import DecodingBatch, Generation, Job, Session
from votive.backends.huggingface.checkpoint import Checkpoint
from votive.backends.huggingface.rows import Prefill
from votive.backends.huggingface.runner import Cancelled, Runner
from votive.errors import BackendError

# The leader checks every draw for cancellation at each step. This is for when a step is slow.
_POLL_SECONDS = 0.25
# Padded rows are as slow as the longest, so it may be twice their mean length and this much more.
_FREE_PADDING = 256
# Past these sizes a batch is no faster for each row, and only delays the first finished sample.
_MAX_ROWS_ON_CPU = 128
_MAX_ROWS_ON_ACCELERATOR = 256


class Scheduler:
    def __init__(self, checkpoint: Checkpoint, runner: Runner) -> None:
        self._checkpoint, self.runner = checkpoint, runner
        self._lock = threading.Lock()
        self._jobs: list[Job] = []
        self._leader: Job | None = None
        # Only the leader touches the rest.
        self._starting: list[Generation] = []
        self._batch: DecodingBatch | None = None
        self._sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        self._budget = 0
        most = _MAX_ROWS_ON_CPU if runner.device.type == "cpu" else _MAX_ROWS_ON_ACCELERATOR
        self._most_replies = self._default_size = checkpoint.settings.batch_size or most

    def after_fork(self) -> Scheduler:
        """Return a scheduler for a forked process, with the same weights and nothing else."""
        # OpenMP would wait for ever for the parent's worker threads.
        torch.set_num_threads(1)
        if self.runner.batched is not None:
            self.runner.batched.reset()
        return Scheduler(self._checkpoint, self.runner)

    def draw(self, session: Session, draw: Draw) -> Batch:
        try:
            return self._run(Job(session, draw))
        except BackendError:
            if not session.has_borrowed:
                raise
        # An overflow anywhere in another question's prompt spoils the prefix that it lent.
        session.may_borrow = session.has_borrowed = False
        return self._run(Job(session, draw, recompute=True))

    def _run(self, job: Job) -> Batch:
        try:
            with self._lock:
                self._jobs.append(job)
                self._leader = self._leader or job
            while not (job.is_over or job.draw.cancelled()):
                if self._leader is job:
                    self._lead(job)
                elif job.wake.wait(_POLL_SECONDS):
                    job.wake.clear()
        finally:
            self._leave(job)
        return job.result()

    @torch.inference_mode()
    def _lead(self, leader: Job) -> None:
        try:
            self._step(leader)
        except BaseException:
            if self._leader is not leader:
                raise
            # Ctrl-C may come halfway through any change, so the others start from their prompts.
            self._restart()
            self._drop_prompts()
            if self.runner.batched is not None:
                self.runner.batched.reset()
            raise

    @torch.inference_mode()
    def _leave(self, job: Job) -> None:
        with self._lock:
            job.end()
            self._jobs = [other for other in self._jobs if other is not job]
            if self._leader is not job:
                return
            # The latest draw is likely to last longest, so the leader changes least often.
            self._leader = self._jobs[-1] if self._jobs else None
            if self._leader is not None:
                self._leader.wake.set()
                return
            self._starting, self._batch, self._most_replies = [], None, self._default_size
            if (batched := self.runner.batched) is not None:
                try:
                    batched.prompts.detach_recent()
                except (RuntimeError, MemoryError):
                    batched.prompts.forget_recent()

    def _step(self, leader: Job) -> None:
        jobs = self._jobs.copy()
        for job in jobs:
            if job is not leader and job.draw.cancelled():
                job.end()
        if self._batch is not None:
            self._batch.drop_ended()
        self._starting = [reply for reply in self._starting if not reply.is_over]
        if not self._active():
            self._batch = None
        for job in jobs:
            if job.waiting and not job.is_over and not self._admit(job, leader):
                break
        if self._leader is not leader:
            return
        if unread := _jobs_of(r for r in self._starting if r.session.prompt.logits is None):
            self._attempt(partial(self._prefill, unread), unread, self._prefill_failed)
        ready = [r for r in self._starting if r.session.prompt.logits is not None]
        self._starting = [r for r in self._starting if r.session.prompt.logits is None]
        for job in _jobs_of(ready):
            job.prefilled = True
            if job.session.request.options:
                self._attempt(partial(_score, job), [job], self._prefill_failed)
        joining = [reply for reply in ready if not reply.is_over]
        if replies := [*(self._batch.live if self._batch else ()), *joining]:
            failed = partial(self._decoding_failed, len(replies))
            self._attempt(partial(self._decode, joining), _jobs_of(replies), failed)

    def _active(self) -> list[Generation]:
        return [*(self._batch.live if self._batch else ()), *self._starting]

    def _admit(self, job: Job, leader: Job) -> bool:
        """Start as many of a draw's replies as fit. Return whether later draws may start too."""
        session, active = job.session, self._active()
        if active and not _may_join(job, active[0].job):
            return False
        if job.recompute:
            session.prompt, job.recompute = None, False
        if not (room := self._room(job, active)):
            return False
        if session.prompt is None:
            if job is not leader and not self.runner.prefills_in_parts(session.group):
                # One long pass must not hold up another caller's deadline.
                self._hand_over(job)
                return False
            self._attempt(partial(self._open, job), [job], self._prefill_failed)
            if job.is_over or session.prompt is None:
                return False
            if isinstance(session.prompt, Prefill):
                return self._admit(job, leader)  # only now is the size of its rows known
        for _ in range(min(room, len(job.waiting))):
            self._starting.append(Generation(job, job.waiting.popleft()))
        return not job.waiting

    def _room(self, job: Job, active: list[Generation]) -> int:
        """Return how many more replies fit. With none running, at least one is tried."""
        session, batched = job.session, self.runner.batched
        if not active:
            self._budget = (devices.free_bytes(self.runner.device) + self._held()) // 2
        fitting = partial(self._fitting, session, [reply.session for reply in active])
        if fitting() < 1 and batched is not None:
            batched.prompts.forget_recent()
        if fitting() < 1 and not active:
            self._drop_prompts(keep=session)
        return min(self._most_replies - len(active), max(fitting(), 0 if active else 1))

    def _fitting(self, session: Session, rows: list[Session]) -> int:
        """Return how many of a question's replies fit in memory, beside those of `rows`."""
        free, batched = self._budget - self._held(), self.runner.batched
        if batched is not None and session.group is not None:
            token_bytes = batched.layout.token_bytes
            own, *others = (
                devices.row_bytes(token_bytes * row.steps, self.runner.vocabulary)
                for row in (session, *rows)
            )
            free -= token_bytes * session.length if session.prompt is None else 0
            return (free - sum(others)) // own
        lengths = [len(row.before_reply) + row.steps for row in (session, *rows)]
        if max(lengths) > 2 * sum(lengths) / len(lengths) + _FREE_PADDING:
            return 0
        if not isinstance(session.prompt, Prefill):
            return 1
        return free // session.prompt.row_bytes(max(lengths)) - len(rows)

    def _held(self) -> int:
        """Return the memory that prompts take."""
        prompts, batched = [s.prompt for s in list(self._sessions)], self.runner.batched
        whole = sum(prompt.nbytes for prompt in prompts if isinstance(prompt, Prefill))
        return whole + (0 if batched is None else batched.prompts.nbytes)

    def _hand_over(self, job: Job) -> None:
        with self._lock:
            if not job.is_over:
                self._leader = job
                job.wake.set()

    def _open(self, job: Job) -> None:
        session = job.session
        session.prompt = self.runner.open(
            session.inputs, session.steps, job.draw.cancelled, borrow=session.may_borrow
        )
        self._sessions.add(session)
        if not isinstance(session.prompt, Prefill):
            session.has_borrowed = len(session.prompt.spans) > 1
        elif not session.prompt.can_pad:
            session.group = None

    def _prefill(self, jobs: list[Job]) -> None:
        def check() -> None:
            if all(job.draw.cancelled() for job in jobs):
                raise Cancelled

        assert self.runner.batched is not None
        self.runner.batched.prefill([job.session.prompt for job in jobs], check)

    def _decode(self, joining: list[Generation]) -> None:
        if self._batch is None:
            session = joining[0].session
            rows = self.runner.rows(session.prompt, session.steps, len(joining))
            self._batch = DecodingBatch(rows, self._checkpoint.settings, self.runner.device)
        self._batch.step(joining)

    def _attempt(
        self,
        work: Callable[[], None],
        jobs: list[Job],
        recover: Callable[[list[Job], Exception | None], None],
    ) -> None:
        """Do work for `jobs`. If it fails, call `recover` with the error, or None for no memory."""
        try:
            work()
        except Cancelled:
            for job in jobs:
                job.end()
        except Exception as error:
            recover(jobs, None if devices.is_out_of_memory(error) else error)

    def _prefill_failed(self, jobs: list[Job], error: Exception | None) -> None:
        self._starting = [reply for reply in self._starting if reply.job not in jobs]
        for job in jobs:
            job.session.prompt = job.session.prompt if job.prefilled else None
            if job.alone or (error is not None and len(jobs) == 1):
                job.end(error or self._out_of_memory("the prompt"))
            job.alone = True
            job.restart()
        if error is None and not self._active():
            self._drop_prompts()

    def _decoding_failed(self, size: int, jobs: list[Job], error: Exception | None) -> None:
        self._restart()
        if error is not None:
            for job in jobs:
                job.alone = True
            if len(jobs) == 1:
                jobs[0].end(error)
        elif size > 1:
            self._most_replies = size // 2
        else:
            jobs[0].end(None if jobs[0].samples else self._out_of_memory("even one reply"))

    def _restart(self) -> None:
        self._starting, self._batch = [], None
        for job in self._jobs.copy():
            job.restart()

    def _drop_prompts(self, keep: Session | None = None) -> None:
        """Free the prompts of questions between draws. Each is computed again if needed."""
        for session in list(self._sessions):
            if session is not keep:
                session.prompt = None
        if self.runner.batched is not None:
            self.runner.batched.prompts.forget_recent()

    def _out_of_memory(self, what: str) -> BackendError:
        return BackendError(
            f"{self._checkpoint.label} ran out of memory on {self.runner.device} for {what}. "
            "Shorten the prompt, lower max_tokens, or choose a smaller model or dtype.",
            fatal=True,
        )


def _may_join(job: Job, running: Job) -> bool:
    group = job.session.group
    if group is None:
        return False  # its rows must all start at the same step
    return job is running or (group == running.session.group and not (job.alone or running.alone))


def _jobs_of(replies: Iterable[Generation]) -> list[Job]:
    return list(dict.fromkeys(reply.job for reply in replies))


def _score(job: Job) -> None:
    job.add(0, job.session.score())
