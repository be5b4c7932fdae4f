"""Turn the steps of a judge or a verifier into requests, within the budgets, without doing I/O."""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from votive.answers.verifier import asking, verification_in
from votive.backends.base import Backend, Request
from votive.engine.dispatch import Computation, Dispatch, Work
from votive.engine.state import VoteState
from votive.errors import BackendError
from votive.judging import Compute, Consult
from votive.message import FORMERLY, PROPOSAL, Message
from votive.result import Result, Verification
from votive.sample import Caveat, Sample

R = TypeVar("R")
Steps = Generator[Consult | Compute, Any, R]
Doing = Generator[Work, None, R]
_Asking = Generator[Dispatch, None, Sample[Any] | BackendError | None]

# Thinking counts towards a token limit. A local model gets less room: it holds memory for the whole
# limit, and a small one that cannot judge tends to write until it is stopped.
_THINKING_TOKENS, _LOCAL_THINKING_TOKENS = 8000, 512
_MAY_BE_A_PARAMETER = (None, "too_long", "over_token_limit")


def judge_request(step: Consult, question_id: str | None = None) -> Request:
    """Return the part of a judge's request by which a recording finds its reply."""
    keys = {FORMERLY: step.formerly, PROPOSAL: step.proposal}
    extra = {name: text for name, text in keys.items() if text}
    messages = (Message("user", step.prompt, step.images, extra=extra),)
    return Request(messages, question_id=question_id, purpose="judge")


def judged(steps: Steps[R], judge: Backend[Any], vote: VoteState) -> Doing[R]:
    """Run `steps`, and put each Consult to `judge`."""
    outcome = None
    while True:
        try:
            step = steps.send(outcome)
        except StopIteration as end:
            value: R = end.value
            return value
        if isinstance(step, Compute):
            yield (computation := Computation(step.work, vote))
            outcome = computation.value
        else:
            outcome = yield from consult(judge, step, vote)


def consult(judge: Backend[Any], step: Consult, vote: VoteState) -> Doing[str | None]:
    """Return the judge's reply, or None if it failed, is incomplete or cannot be afforded."""
    reply = yield from _ask(judge, step, vote)
    return None if not isinstance(reply, Sample) or reply.cut_off else reply.text


def _ask(judge: Backend[Any], step: Consult, vote: VoteState) -> _Asking:
    """Return the judge's sample, or its error, or None if a limit stopped the request.

    A judge that refuses the schema, or so high a token limit, is asked again without it.
    """
    schema = step.schema if "schema" in judge.supports else None
    thinking = _THINKING_TOKENS if judge.remote else _LOCAL_THINKING_TOKENS
    while True:
        # Some providers bill the schema as a part of the prompt.
        room, budget = vote.reply_room(judge, step.prompt + json.dumps(schema))
        # A reply that is cut off would be paid for and give nothing.
        if room < step.reply_tokens / 2:
            vote.reached = budget
            return None
        # Without a budget, a server that refused the limit applies its own.
        limit = int(min(room, step.reply_tokens + thinking)) if thinking or budget else None
        request = replace(
            judge_request(step, vote.emitter.question_id),
            max_tokens=limit,
            schema=schema,
            options=step.options if "options" in judge.supports else (),
            allowed_replies=(schema,) if schema else (),
        )
        state = vote.add(judge, request)
        state.open()
        yield (dispatch := Dispatch(vote, [(state, 1, 0.0)]))
        state.close()
        replies, error = dispatch.finish()[state], state.error
        # A judge that saw only a part of its prompt has no verdict.
        if replies and all(warning.code != "prompt_truncated" for warning in state.warnings):
            if replies[0].cut_off and limit == room:
                vote.reached = budget
            return replies[0]
        if not error or error.retryable or error.cause not in _MAY_BE_A_PARAMETER:
            return error
        if thinking and re.search(r"(?i)tokens|too long|context (length|window)", str(error)):
            thinking = 0
        elif schema:
            schema = None
        else:
            return error


class Verifier:
    """Asks `judge` whether an answer to `request` is right."""

    def __init__(self, judge: Backend[Any], request: Request, vote: VoteState) -> None:
        self._judge, self._request, self._vote = judge, request, vote
        self._begun: dict[str, _Asking] = {}

    def begin(self, given: Sequence[Sample[Any]], dispatch: Dispatch) -> None:
        """Verify a call that the caller already has beside the first round, as it usually wins."""
        if given and given[0].tool_calls:
            step = asking(self._request.messages, self._request.tools, given[0])
            steps = _ask(self._judge, step, self._vote)
            if (own := next(steps, None)) is not None:
                dispatch.carry(own)
                self._begun[step.prompt] = steps

    def verified(self, draft: Result[Any], *, may_pass: bool = True) -> Doing[Result[Any]]:
        """Add the verdict on the draft's answer. With no verdict, the score counts as 0.

        Unless the draft `may_pass`, nothing new is asked. A verdict that is already paid for still
        helps the person who takes over, but it cannot raise the confidence.
        """
        if draft.answer is None or not (may_pass or self._begun):
            return draft
        # A set of labels, or a reply that is only being checked, is no sample's answer.
        calls = draft.winner.tool_calls if draft.winner else ()
        proposal: Sample[Any] = Sample(text="", answer=draft.answer, tool_calls=calls)
        step = asking(self._request.messages, self._request.tools, proposal)
        if not (may_pass or step.prompt in self._begun):
            return draft
        reply = yield from self._begun.get(step.prompt) or _ask(self._judge, step, self._vote)
        warnings = draft.warnings
        if not isinstance(reply, Sample) or (found := verification_in(reply)) is None:
            why = reply or "No time or budget was left."
            if isinstance(reply, Sample):
                why = f"Its reply, {reply.text[:80]!r}, gives no risk and no clear probability."
            found = Verification(problem=f"The verifier {self._judge.name} gave no verdict. {why}")
            warnings += (Caveat(code="verifier_failed", message=found.problem),)
        score = min(found.score or 0.0, 1.0 if may_pass else 0.5)
        evidence = draft.evidence.model_copy(update={"verified": score})
        changes = {"verification": found, "evidence": evidence, "warnings": warnings}
        return draft.model_copy(update=changes)
