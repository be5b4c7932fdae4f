"""Shadow mode: the user gets a plain call's reply, and a share of the calls is voted on later.

Those votes run in a few background threads, behind a queue of fixed size. When it is full, a call
goes unscored. So a slow or broken judge cannot delay a request, fail it, or fill the memory.
"""

from __future__ import annotations

import atexit
import logging
import os
import queue
import random
import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from votive.answers.semantic.answer import WholeReply
from votive.backends.base import Batch
from votive.chat.call import ChatCall, PlainSample, plain_voter
from votive.chat.replies import ShownReply, with_ids
from votive.question import with_prior
from votive.result import Result
from votive.support.checks import check_number
from votive.voter import Voter, config_of

logger = logging.getLogger("votive")

Vote = Callable[[], tuple[ChatCall, Batch] | None]
"""Gives the call to vote on, and the plain reply to it. It is run in the background too."""

_SAMPLING = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")
_THREADS = 4
_MOST_WAITING = 200
_SECONDS_AT_EXIT = 30.0

_chance = random.SystemRandom()  # the user's seed must neither decide this, nor be disturbed


def checked_share(shadow: object, voter: Voter) -> float | None:
    if shadow is None:
        return None
    share = check_number("shadow, a share of the calls such as 0.1,", shadow, most=1)
    if share and not (config_of(voter).log or config_of(voter).on_event):
        message = "Without log=, what the shadow votes find goes only to OpenTelemetry."
        warnings.warn(message, stacklevel=3)
    return share


def picked(share: float) -> str | None:
    """Return the id under which this call is to be scored, or None for a call that is not."""
    return os.urandom(16).hex() if _chance.random() < share else None


class _Background:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._waiting: queue.Queue[tuple[str, Vote]] = queue.Queue(_MOST_WAITING)
        self._lock = threading.Lock()
        self._threads = self._skipped = 0

    def add(self, id: str, vote: Vote) -> bool:
        """Queue a vote, or return False if there is no room."""
        with self._lock:
            try:
                if self._threads < _THREADS:
                    threading.Thread(target=self._work, name="votive-shadow", daemon=True).start()
                    self._threads += 1
                self._waiting.put_nowait((id, vote))
            except (queue.Full, RuntimeError):  # the second, if no thread can be started
                self._skipped += 1
                if self._skipped.bit_count() == 1:
                    logger.warning(
                        "Shadow votes are behind: %d calls went unscored.", self._skipped
                    )
                return False
        return True

    def flush(self, seconds: float = _SECONDS_AT_EXIT) -> None:
        """Wait for the queued votes, but not for a judge that hangs."""
        waiting = self._waiting
        with waiting.all_tasks_done:
            if not waiting.all_tasks_done.wait_for(lambda: not waiting.unfinished_tasks, seconds):
                logger.warning("%d shadow votes had not ended.", waiting.unfinished_tasks)

    def _work(self) -> None:
        waiting = self._waiting
        while True:
            try:
                _score(*waiting.get())
            except Exception as error:
                logger.warning("A shadow vote failed: %s", error)
            finally:
                waiting.task_done()


background = _Background()
# From Python 3.12 no thread can start in an `atexit` function, and a vote needs some. This hook,
# which concurrent.futures uses too, runs before that.
getattr(threading, "_register_atexit", atexit.register)(background.flush)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=background.reset)


def queue_vote(id: str | None, vote: Vote) -> dict[str, Any]:
    """Queue the vote on a call that was `picked`, and return the metadata for its reply."""
    return {"vote": {"id": id}} if id and background.add(id, vote) else {}


def _score(id: str, vote: Vote) -> None:
    if (prepared := vote()) is None:
        return
    call, plain = prepared
    question = with_prior(replace(call.question, id=id), plain=plain.samples[0])
    reasoning = config_of(call.voter).reasoning
    # The plain reply is a sample of the vote only if it came from the same model and prompt.
    # One from another model comes without usage.
    adds = call.answer.instruct(reasoning=reasoning, grounded=question.has_context)
    if not adds and plain.usage.requests:
        first = call.as_sample(plain.samples[0])
        question = with_prior(replace(question, samples=[first]), usage=(plain.usage,))
    call.voter.ask(question)


def shadowed(
    call: ChatCall,
    share: float | None,
    vote: ChatCall | None = None,
    settings: Mapping[str, Any] = {},
) -> ChatCall:
    """Turn `call` into a plain one. A `share` of them is then voted on, as `vote` if given.

    A vote ignores the sampling `settings` of its caller, and a plain call applies them.
    """
    if share is None:
        return vote or call
    question = call.question
    # A caller that asked for an object or a tool call needs one, from a plain call too.
    formed = call.as_json or question.tool_choice not in (None, "auto", "none")
    own = {name: settings[name] for name in _SAMPLING if name in call.ignored}
    question = replace(
        question,
        answer=question.answer if formed else None,
        context=question.context or None,
        provider_settings={**(question.provider_settings or {}), **own},
    )
    limits = dict.fromkeys(("timeout", "token_budget", "max_cost"))
    voter = plain_voter(call.voter, answer=WholeReply(), reasoning=False, **limits)
    ignored = tuple(name for name in call.ignored if name not in own)
    plain = replace(
        call, voter=voter, question=with_prior(question, is_plain=True), ignored=ignored
    )
    return ShadowCall(**vars(plain), vote=vote or call, share=share)


@dataclass(frozen=True)
class ShadowCall(ChatCall):
    """Draws one sample and shows it, whatever it says. Create it with `shadowed`."""

    vote: ChatCall = field(kw_only=True)
    share: float = field(kw_only=True)

    def show(self, result: Result[Any]) -> ShownReply:
        sample = result.samples[0]
        metadata = queue_vote(
            picked(self.share), lambda: (self.vote, Batch([sample], result.usage))
        )
        text = super().show(result).text if self.as_json and result.answer else sample.text
        calls = with_ids(sample.tool_calls[: 1 if self.one_call else None])
        return ShownReply(text, calls, metadata, result, sample)

    @property
    def is_text(self) -> bool:
        return not (self.as_json or self.question.tools)

    def _first_sample(self) -> PlainSample | None:
        return PlainSample(self.voter, self.question, self.show) if self.is_text else None
