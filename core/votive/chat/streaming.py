"""Show one sample while it is generated, and give the verdict on that sample afterwards."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

from votive.backends.base import Batch
from votive.chat.arguments import warn_if_not_found
from votive.chat.replies import ReplyPolicy, ShownReply, vote_metadata
from votive.confidence.settle import agreement
from votive.errors import ConfigError
from votive.parsing.thinking import visible
from votive.question import Question
from votive.result import Evidence, ModelReport, Result
from votive.sample import Caveat, Sample, Usage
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
    if getattr(config_of(voter).claims, "unsupported", None) == "drop":
        raise ConfigError(
            "stream_first shows a claim before it is checked, so it cannot be dropped. Use "
            "ClaimCheck(unsupported='flag'), or leave stream_first off."
        )


class FirstSample:
    """Tracks one streamed sample. Call `add` for each piece, then `finish`, then `verdict`."""

    def __init__(self, voter: Voter, question: Question, policy: ReplyPolicy) -> None:
        check_stream_first(voter)
        self._voter, self._policy = voter, policy
        self._answer = question.answer or voter.answer
        self.question = question
        self.request = voter.request(question)
        self.alone = voter.replace(
            models=voter.models[0],
            answer=voter.answer,
            strategy=MajorityVote(1),
            **dict.fromkeys(("claims", "calibration", "min_confidence", "reader")),
        )
        """A Voter that reads the streamed sample, or draws one if none was streamed."""
        self._pending = self._shown = ""
        self._held = False
        self._streamed: Batch | None = None

    def add(self, piece: str | Batch) -> str:
        """Take the next piece from the model, and return the text that can be shown now."""
        if isinstance(piece, Batch):
            self._streamed = piece
            self.question = dataclasses.replace(self.question, samples=piece.samples[:1])
            return ""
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
        if self._streamed is not None:
            cost = self._voter.models[0].cost_of(self._streamed.usage)
            alone = _with_spending(alone, self._streamed.usage, cost)
        self._alone = alone
        self.question = dataclasses.replace(self.question, samples=alone.samples[:1])
        policy = dataclasses.replace(self._policy, own_words=True) if self._shown else self._policy
        whole = policy.show(alone, self._answer).text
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
        if config_of(self._voter).claims is None:
            return self._judged(self._about_the_first(self._voter.ask(self.question)))
        return self._judged(self._voter.check(self._unsampled, self._shown))

    async def averdict(self) -> ShownReply:
        if self._alone.abstained:
            return self._reply(self._alone)
        if config_of(self._voter).claims is None:
            return self._judged(self._about_the_first(await self._voter.aask(self.question)))
        return self._judged(await self._voter.acheck(self._unsampled, self._shown))

    @property
    def _unsampled(self) -> Question:
        return dataclasses.replace(self.question, samples=())

    def _judged(self, result: Result[Any]) -> ShownReply:
        result = warn_if_not_found(result, self.question)
        return self._reply(_with_spending(result, self._alone.usage, self._alone.cost))

    def _reply(self, result: Result[Any]) -> ShownReply:
        sample = None if result.abstained else self._alone.samples[0]
        return ShownReply(self._shown, (), vote_metadata(result, self._answer), result, sample)

    def _about_the_first(self, vote: Result[Any]) -> Result[Any]:
        """Make a vote's Result describe the streamed sample, which need not have won."""
        first: Sample[Any] | None = next(
            (s for s in vote.samples if s.text == self._alone.text and not s.refused), None
        )
        place = None if first is None else first.candidate
        shown = {"text": self._alone.text, "edited_text": self._shown}
        if place == 0:
            return vote.model_copy(update=shown)
        votes = 0 if place is None else vote.candidates[place].votes
        leader = max((candidate.votes for candidate in vote.candidates), default=0)
        evidence = Evidence(votes=votes, runner_up=leader, samples=len(vote.samples))
        calibration = config_of(self._voter).calibration
        message = "The streamed reply lost the vote. Withdraw it, or mark it as unreliable."
        return vote.model_copy(
            update={
                **shown,
                "answer": None,
                "abstained": True,
                "abstain_reason": vote.abstain_reason or "low_confidence",
                "evidence": evidence,
                "confidence": (calibration.probability if calibration else agreement)(evidence),
                "warnings": (*vote.warnings, Caveat(code="streamed_reply_lost", message=message)),
            }
        )


def _with_spending(result: Result[Any], usage: Usage, cost: float | None) -> Result[Any]:
    """Add a request to the first model, made outside the vote, to the Result's bill."""

    def bill(before: Result[Any] | ModelReport) -> dict[str, Any]:
        earlier = before.cost if before.usage.requests else 0.0
        total = None if cost is None or earlier is None else earlier + cost
        return {"usage": before.usage + usage, "cost": total}

    reports = [report.model_copy(update=bill(report)) for report in result.models[:1]]
    return result.model_copy(update={**bill(result), "models": (*reports, *result.models[1:])})
