"""Put a question's leading answer to the verifier, without doing I/O."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any

from votive.answers.verifier import asking, verification_in
from votive.backends.base import Request
from votive.engine.config import Config
from votive.engine.dispatch import Dispatch
from votive.engine.judge import Judging
from votive.errors import BackendError
from votive.judging import Consult
from votive.result import Result, Verification
from votive.sample import Caveat, Sample

_Steps = Generator[Dispatch, Any, Sample[Any] | BackendError | None]


class Verifying:
    def __init__(self, config: Config, request: Request, judging: Judging) -> None:
        self._verifier = config.verifier
        self._request = request
        self._judging = judging
        self._begun: dict[str, _Steps] = {}

    def begin(self, given: Sequence[Sample[Any]], dispatch: Dispatch) -> None:
        """Verify a call that the caller already has beside the first round, as it usually wins."""
        if self._verifier is not None and given and given[0].tool_calls:
            step = self._step(given[0])
            steps = self._judging.reply(self._verifier, step)
            if (own := next(steps, None)) is not None:
                dispatch.carry(own)
                self._begun[step.prompt] = steps

    def close(self) -> None:
        for steps in self._begun.values():
            steps.close()

    def verified(
        self, draft: Result[Any], *, may_pass: bool
    ) -> Generator[Dispatch, Any, Result[Any]]:
        """Add the verdict on the draft's answer. With no verdict, the score counts as 0.

        Unless the draft `may_pass`, nothing new is asked. A verdict that is already paid for still
        helps the person who takes over, but it cannot raise the confidence.
        """
        if self._verifier is None or draft.answer is None or not (may_pass or self._begun):
            return draft
        # A set of labels, or a reply that is only being checked, is no sample's answer.
        calls = draft.winner.tool_calls if draft.winner else ()
        step = self._step(Sample(text="", answer=draft.answer, tool_calls=calls))
        if not (may_pass or step.prompt in self._begun):
            return draft
        steps = self._begun.get(step.prompt) or self._judging.reply(self._verifier, step)
        found = _read((yield from steps), self._verifier.name)
        score = min(found.score or 0.0, 1.0 if may_pass else 0.5)
        evidence, warnings = draft.evidence.model_copy(update={"verified": score}), draft.warnings
        if found.score is None:
            warnings += (Caveat(code="verifier_failed", message=found.problem),)
        changes = {"verification": found, "evidence": evidence, "warnings": warnings}
        return draft.model_copy(update=changes)

    def or_runner_up(
        self, draft: Result[Any], runner_up: Callable[[Result[Any]], Result[Any] | None]
    ) -> Generator[Dispatch, Any, Result[Any]]:
        """If the verifier rejects the leader of a close vote, take the second if it passes that.

        Always taking the higher score mends a few more, but lets a weak verifier's noise decide.
        """
        score = draft.verification.score if draft.verification else None
        if score is None or score >= 0.5 or (second := runner_up(draft)) is None:
            return draft
        second = yield from self.verified(second, may_pass=True)
        return second if (second.evidence.verified or 0) > 0.5 else draft

    def _step(self, proposal: Sample[Any]) -> Consult:
        return asking(self._request.messages, self._request.tools, proposal)


def _read(reply: Sample[Any] | BackendError | None, verifier: str) -> Verification:
    if not isinstance(reply, Sample):
        why = reply or "No time or budget was left."
    elif (found := verification_in(reply)) is None:
        why = f"Its reply, {reply.text[:80]!r}, gives no risk and no clear probability."
    else:
        return found
    return Verification(problem=f"The verifier {verifier} gave no verdict. {why}")
