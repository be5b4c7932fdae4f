"""Show one sample while it is generated, and give the verdict on that sample afterwards."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from votive.backends.base import Batch
from votive.chat.replies import ReplyPolicy, ShownReply, adds_nothing, vote_metadata
from votive.errors import ConfigError
from votive.parsing.thinking import visible
from votive.question import Question, with_prior
from votive.result import Result
from votive.sample import Sample, Usage
from votive.strategies.majority import MajorityVote
from votive.voter import Voter, config_of

# Text from here on may be left out of the reply, so it waits for the end of the sample.
_HELD_TO_THE_END = r"""(?x) (?i: (?:\b(?:the|my)\ )? (?:\b(?:final|short)\ )? \banswer[*_ ]{0,3}: )
    | NOT\\?[_ -]IN\\?[_ -]CONTEXT"""
# These last characters may yet turn into such text, or into a thinking tag.
_UNFINISHED = r"""(?x) (?i: (?:\b(?:the|my)\ )? (?:\b(?:final|short)\ )? ) (?:NOT\ (?:IN\ )?)?
    [!-~◁▷]{0,60} \Z"""
_LEAD_IN = " \t\n>#*_`-"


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


class FirstSample:
    """Tracks one streamed sample. Call `add` for each piece, then `finish`, then `verdict`."""

    def __init__(self, voter: Voter, question: Question, policy: ReplyPolicy) -> None:
        check_stream_first(voter)
        self._voter, self._policy = voter, policy
        self._answer = question.answer or voter.answer
        self.question = with_prior(question, is_plain=True)
        self.request = voter.request(question)
        self.alone = plain_voter(voter, answer=voter.answer)
        """A Voter that reads the streamed sample, or draws one if none was streamed."""
        self._pending = self._shown = ""
        self._held = False
        self._as_written = adds_nothing(self._answer)

    def add(self, piece: str | Batch) -> str:
        """Take the next piece from the model, and return the text that can be shown now."""
        if isinstance(piece, Batch):
            self._keep(piece.samples, piece.usage)
            return ""
        if self._as_written:
            self._shown += piece
            return piece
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
        self._shown += ready
        return ready

    def finish(self, alone: Result[Any]) -> str:
        """Take the Result of the sample alone, and return the rest of the text to show."""
        self._alone = alone
        self._keep(alone.samples, alone.usage)
        policy = dataclasses.replace(self._policy, own_words=True) if self._shown else self._policy
        whole = policy.show(alone, self._answer).text
        if self._as_written and not whole.startswith(self._shown):
            return ""
        if self._shown and alone.abstained and not whole.startswith(self._shown):
            # An unreadable reply that has begun is finished, as a plain call would finish it.
            whole = re.split(_HELD_TO_THE_END, visible(alone.samples[0].text))[0].rstrip(_LEAD_IN)
        start = whole.find(self._shown[-40:]) if not whole.startswith(self._shown) else None
        if start is None:
            rest = whole[len(self._shown) :]
        else:
            rest = whole[start + len(self._shown[-40:]) :] if start >= 0 else f"\n\n{whole}"
        self._shown += rest
        return rest

    def verdict(self) -> ShownReply:
        if self._alone.abstained:
            return self._reply(self._alone)
        return self._reply(self._voter.ask(self._to_judge))

    async def averdict(self) -> ShownReply:
        if self._alone.abstained:
            return self._reply(self._alone)
        return self._reply(await self._voter.aask(self._to_judge))

    @property
    def _to_judge(self) -> Question:
        question = with_prior(self.question, reply=self._shown, is_plain=False)
        # A reply whose claims are checked must not bear itself out.
        return (
            dataclasses.replace(question, samples=()) if config_of(self._voter).claims else question
        )

    def _keep(self, samples: Sequence[Sample[Any]], usage: Usage) -> None:
        question = dataclasses.replace(self.question, samples=samples[:1])
        self.question = with_prior(question, usage=(usage,))

    def _reply(self, result: Result[Any]) -> ShownReply:
        sample = None if result.abstained else self._alone.samples[0]
        return ShownReply(self._shown, (), vote_metadata(result, self._answer), result, sample)
