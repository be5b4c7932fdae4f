"""Define ClaimCheck, the setting that makes a Voter check the prose that it returns."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from votive.answers.semantic.entailment import EntailmentJudge
from votive.backends.base import Backend
from votive.backends.spec import as_backend
from votive.claims.case import Case, as_parts, cut
from votive.claims.review import ClaimRules, findings
from votive.engine.drivers import consult_judge, run_steps
from votive.parsing.thinking import visible
from votive.question import list_of
from votive.result import Claim


class ClaimCheck(ClaimRules):
    """Checks each claim of a reply against all that the model was given.

    `judge` is one of:

    - None: the Voter's first model, in one request for all the claims.
    - another language model: a backend, `"openai:NAME"` or `"hf:NAME_OR_FOLDER"`.
    - `EntailmentJudge()`: a small local model, which reads English.

    `unsupported` says what becomes of a reply with a claim that does not pass: `"retry"` tries
    another sample, up to `attempts` in all, and then abstains. `"flag"` keeps the claim and warns,
    `"drop"` removes it from the prose, and `"abstain"` withholds the reply at once.
    """

    def score(
        self,
        reply: str | Sequence[str],
        *,
        context: str | Sequence[str] = (),
        others: str | Sequence[str] = (),
    ) -> list[Claim]:
        """Score the claims of `reply`, a string or a list of claims that are already split.

        `context` is the passages, and `others` are other samples' texts. Without a Voter there is
        no model to ask, so `judge=None` means `EntailmentJudge()` here. If the judge fails, the
        claims are "unchecked" and a RuntimeWarning says why.
        """
        parts = cut(reply) if isinstance(reply, str) else as_parts(list_of("reply", reply, str))
        samples = [visible(text) for text in list_of("others", others, str) if text.strip()]
        passages = list_of("context", context, str)
        case = Case(parts, passages, samples=samples, closed=any(map(str.strip, passages)))
        judge = self._own_judge
        steps = findings(case, judge)
        found = run_steps(steps, lambda step: consult_judge(as_backend(judge), step))
        if any(claim.verdict == "unchecked" for claim in found.claims):
            warnings.warn(f"Claims were not checked. {found.failure}", RuntimeWarning, 2)
        return found.claims

    @cached_property
    def _own_judge(self) -> Backend[Any] | EntailmentJudge:
        if isinstance(self.judge, EntailmentJudge):
            return self.judge
        return EntailmentJudge() if self.judge is None else as_backend(self.judge)
