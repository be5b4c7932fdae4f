"""Show one sample while it is generated, and give the verdict on that sample afterwards.

These classes do no I/O. `ChatCall.stream` gives one each piece from the model, and then asks its
`voter` its `question` until it has a `reply`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from votive.backends.base import Batch, Request
from votive.chat.replies import ReplyPolicy, ShownReply, adds_nothing, vote_metadata
from votive.errors import ConfigError
from votive.parsing.thinking import visible
from votive.question import Question, with_prior
from votive.result import Result
from votive.sample import Sample, Usage
from votive.strategies.standard import MajorityVote
from votive.voter import Voter, config_of

# Text from here on may be left out of the reply, so it waits for the end of the sample.
_HELD_TO_THE_END = r"""(?x) (?i: (?:\b(?:the|my)\ )? (?:\b(?:final|short)\ )? \banswer[*_ ]{0,3}: )
    | NOT\\?[_ -]IN\\?[_ -]CONTEXT"""
# These last characters may yet turn into such text, or into a thinking tag.
_UNFINISHED = r"""(?x) (?i: (?:\b(?:the|my)\ )? (?:\b(?:final|short)\ )? ) (?:NOT\ (?:IN\ )?)?
    [!-~◁▷]{0,60} \Z"""
_LEAD_IN = " \t\n>#*_`-"


@runtime_checkable
class StreamingBackend(Protocol):
    """Yields a sample's text as it comes, and last a Batch with that sample and its usage.

    If the stream fails to open, nothing is yielded. The engine then draws the sample, with its
    retries and its handling of refused parameters, and reports any error that remains.
    """

    def stream(self, request: Request) -> Iterator[str | Batch]: ...


def check_stream_first(voter: Voter) -> None:
    """Raise ConfigError if the Voter would edit a reply, which a streamed reply does not allow."""
    if (claims := config_of(voter).claims) and claims.unsupported == "drop":
        raise ConfigError(
            "stream_first shows a claim before it is checked, so it cannot be dropped. Use "
            "ClaimCheck(unsupported='flag'), or leave stream_first off."
        )


def plain_voter(voter: Voter, **changes: Any) -> Voter:
    """Return a Voter that takes one sample of the first model, and neither checks nor logs it."""
    unused = dict.fromkeys(("claims", "calibration", "min_confidence", "reader", "verify", "log"))
    return voter.replace(models=voter.models[0], strategy=MajorityVote(1), **unused | changes)


class PlainSample:
    """One sample, streamed as it is written. `voter` reads it, or draws one if none came."""

    def __init__(
        self, voter: Voter, question: Question, show: Callable[[Result[Any]], ShownReply]
    ) -> None:
        self.voter, self.question, self._show = voter, question, show
        self.reply: ShownReply | None = None
        self._shown = ""

    def add(self, piece: str | Batch) -> str:
        """Take the next piece from the model, and return the text that can be shown now."""
        if isinstance(piece, Batch):
            self._keep(piece.samples, piece.usage)
            return ""
        self._shown += piece
        return piece

    def take(self, result: Result[Any]) -> str:
        """Take the Result of `question`, and return the rest of the text to show."""
        self.reply = replace(self._show(result), streamed=True)
        return "" if self._shown else self.reply.text

    def _keep(self, samples: Sequence[Sample[Any]], usage: Usage) -> None:
        self.question = with_prior(replace(self.question, samples=samples[:1]), usage=(usage,))


class FirstSample(PlainSample):
    """A sample that is shown as a reply would be, and then put to the vote."""

    def __init__(self, voter: Voter, question: Question, policy: ReplyPolicy) -> None:
        check_stream_first(voter)
        alone = plain_voter(voter, answer=voter.answer)
        super().__init__(alone, with_prior(question, is_plain=True), self._verdict)
        self._judging, self._policy = voter, policy
        self._answer = question.answer or voter.answer
        self._as_written = adds_nothing(self._answer)
        self._pending, self._held = "", False

    def add(self, piece: str | Batch) -> str:
        if isinstance(piece, Batch) or self._as_written:
            return super().add(piece)
        if self._held:
            return ""
        self._pending += piece
        # The bars keep the white space at both ends. The last is lost inside a thinking block.
        text = visible(f"|{self._pending}|")
        if len(text) < 2 or not text.endswith("|"):
            return ""
        text = text.removeprefix("|")[:-1]
        text = text if self._shown else text.lstrip()
        held = re.search(_HELD_TO_THE_END, text)
        self._held = held is not None
        end = held or re.compile(_UNFINISHED).search(text, max(0, len(text) - 80))
        ready = text[: end.start() if end else None].rstrip(_LEAD_IN)
        self._pending = text[len(ready) :]
        return super().add(ready)

    def take(self, result: Result[Any]) -> str:
        rest = ""
        if self.voter is not self._judging:
            self._keep(result.samples, result.usage)
            self._alone, rest = result, super().add(self._rest(result))
            if not result.abstained:
                question = with_prior(self.question, reply=self._shown, is_plain=False)
                # A reply whose claims are checked must not bear itself out.
                samples = () if config_of(self._judging).claims else question.samples
                self.voter, self.question = self._judging, replace(question, samples=samples)
                return rest
        super().take(result)
        return rest

    def _rest(self, alone: Result[Any]) -> str:
        """Return what is left to show of the sample, now that it is whole."""
        shown = self._shown
        policy = replace(self._policy, own_words=True) if shown else self._policy
        whole = policy.show(alone, self._answer).text
        if alone.abstained and not self._as_written and not whole.startswith(shown):
            # An unreadable reply that has begun is finished, as a plain call would finish it.
            whole = re.split(_HELD_TO_THE_END, visible(alone.samples[0].text))[0].rstrip(_LEAD_IN)
        if whole.startswith(shown):
            return whole[len(shown) :]
        _, found, rest = whole.partition(shown[-40:])
        return "" if self._as_written else rest if found else f"\n\n{whole}"

    def _verdict(self, result: Result[Any]) -> ShownReply:
        sample = None if result.abstained else self._alone.samples[0]
        return ShownReply(self._shown, (), vote_metadata(result, self._answer), result, sample)
