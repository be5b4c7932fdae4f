"""Define ClaimCheck, the setting that makes a Voter check the prose that it returns."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any, get_args

from votive.answers.prose import Prose
from votive.answers.semantic.entailment import EntailmentJudge
from votive.backends.base import Backend
from votive.backends.spec import as_backend
from votive.claims import local_judge, model_judge, outcome
from votive.claims.outcome import Unsupported
from votive.claims.scoring import Case, Findings, scored
from votive.claims.splitting import as_statements, split
from votive.engine import run
from votive.errors import ConfigError, InputError
from votive.judging import Compute, Consult
from votive.parsing.thinking import visible
from votive.question import Question
from votive.result import Claim, Result
from votive.sample import Caveat
from votive.strategies.base import Strategy
from votive.strategies.majority import MajorityVote

_SAMPLES = 5


@dataclass(frozen=True)
class ClaimCheck:
    """Checks each claim of a reply against the passages and the other samples.

    `judge` is one of:

    - None: the Voter's first model, in one request for all the claims.
    - another language model: a backend, `"openai:NAME"` or `"hf:NAME_OR_FOLDER"`.
    - `EntailmentJudge()`: a small local model, which reads English.

    `unsupported` says what becomes of a claim that does not pass: `"flag"` keeps it and warns,
    `"drop"` removes it from the prose, and `"abstain"` withholds the whole reply.
    """

    judge: Backend[Any] | str | EntailmentJudge | None = None
    _: KW_ONLY
    unsupported: Unsupported = "flag"

    def __post_init__(self) -> None:
        if not isinstance(self.judge, Backend | str | EntailmentJudge | None):
            hint = " Add the parentheses." if self.judge is EntailmentJudge else ""
            raise ConfigError(
                "judge must be a backend, a string such as 'openai:NAME', or EntailmentJudge(), "
                f"not {self.judge!r:.80}.{hint}"
            )
        if self.judge in get_args(Unsupported):
            raise ConfigError(f"Write ClaimCheck(unsupported={self.judge!r}).")
        if self.unsupported not in get_args(Unsupported):
            raise ConfigError(
                f"unsupported must be 'flag', 'drop' or 'abstain', not {self.unsupported!r:.80}."
            )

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
        if isinstance(reply, str):
            statements = split(reply)
        else:
            statements = as_statements(_strings("reply", reply))
        samples = [visible(text) for text in _strings("others", others) if text.strip()]
        case = Case(statements, _strings("context", context), samples)
        judge = self._own_judge
        steps = _findings(case, judge)
        found = run.run_steps(steps, lambda step: run.consult_judge(as_backend(judge), step))
        if found.failure:
            warnings.warn(f"Claims were not checked. {found.failure}", RuntimeWarning, 2)
        return scored(case, found.by_claim)

    @property
    def judge_model(self) -> Backend[Any] | str | None:
        """Return the language model that judges; None is the Voter's first model."""
        return None if isinstance(self.judge, EntailmentJudge) else self.judge

    def review(
        self, result: Result[Any], question: Question
    ) -> Generator[Consult | Compute, Any, Result[Any]]:
        """Check the prose of `result`. The engine carries out the steps that this yields."""
        if (prose := outcome.prose_of(result)) is None:
            if result.winner is not None and result.winner.tool_calls:
                return result
            note = Caveat(
                code="no_claims", message="The reply is an object, with no prose to check."
            )
            return result.model_copy(update={"warnings": (*result.warnings, note)})
        statements = split(prose, question.text)
        case = Case(statements, question.sources, outcome.other_samples(result), question.text)
        found = yield from _findings(case, self.judge)
        claims = scored(case, found.by_claim)
        return outcome.with_claims(
            result, prose, statements, claims, self.unsupported, found.failure
        )

    def default_answer(self) -> Prose:
        """Return the answer type of a Voter that checks claims and was given none."""
        return Prose()

    def default_strategy(self, model_count: int) -> Strategy:
        """Return its strategy: five samples in one round, or about as many over several models."""
        return MajorityVote(-(-_SAMPLES // model_count))

    def for_saving(self) -> dict[str, Any]:
        """Describe this check as JSON, apart from `judge_model`, which the caller describes."""
        local = {"entailment": self.judge.model} if isinstance(self.judge, EntailmentJudge) else {}
        return {"type": "ClaimCheck", "unsupported": self.unsupported, **local}

    @classmethod
    def from_saving(cls, spec: Mapping[str, Any], judge_model: Backend[Any] | None) -> ClaimCheck:
        judge = EntailmentJudge(spec["entailment"]) if "entailment" in spec else judge_model
        return cls(judge, unsupported=spec.get("unsupported", "flag"))

    @cached_property
    def _own_judge(self) -> Backend[Any] | EntailmentJudge:
        if isinstance(self.judge, EntailmentJudge):
            return self.judge
        return EntailmentJudge() if self.judge is None else as_backend(self.judge)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), self.judge, unsupported=self.unsupported), ()


def _findings(
    case: Case, judge: Backend[Any] | str | EntailmentJudge | None
) -> Generator[Consult | Compute, Any, Findings]:
    unchecked = [None] * len(case.statements)
    if not case.statements:
        return Findings([])
    if not case.has_passages and not case.samples:
        return Findings(unchecked, "There are no passages or other samples to check them against.")
    if not isinstance(judge, EntailmentJudge):
        return (yield from model_judge.judge(case))
    found: Findings | None = yield Compute(partial(local_judge.judge, judge.model, case))
    return found or Findings(unchecked, "The deadline passed before the judge had finished.")


def _strings(name: str, given: object) -> list[str]:
    listed = [given] if isinstance(given, str) else [] if given is None else given
    if isinstance(listed, Iterable) and not isinstance(listed, Mapping):
        texts = list(listed)
        if all(isinstance(text, str) for text in texts):
            return texts
    raise InputError(f"{name} must be a string or a list of strings, not {given!r:.80}.")
