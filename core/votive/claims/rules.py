"""Check the claims of a draft Result, without I/O, and edit its prose as the settings say."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self, get_args

from votive.answers.base import AnswerType
from votive.answers.prose import Prose
from votive.answers.semantic.entailment import EntailmentJudge
from votive.backends.base import Backend
from votive.claims import local_judge, model_judge, outcome
from votive.claims.outcome import Unsupported
from votive.claims.scoring import Case, Findings, scored
from votive.claims.splitting import split
from votive.errors import ConfigError
from votive.judging import Compute, Consult
from votive.question import Question
from votive.result import Result
from votive.sample import Caveat


@dataclass(frozen=True)
class ClaimRules:
    """The part of a ClaimCheck that needs no engine."""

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
        found = yield from findings(case, self.judge)
        claims = scored(case, found.by_claim)
        if claims and question.grounded and not question.sources:
            note = Caveat(
                code="passages_not_found",
                message="No passages were found in the prompt, so the claims were checked only "
                "against the other samples. Check passages_from, and that the retriever found "
                "something.",
            )
            result = result.model_copy(update={"warnings": (*result.warnings, note)})
        drop = self.unsupported == "drop"
        return outcome.with_claims(result, prose, statements, claims, found.failure, drop=drop)

    def default_answer(self) -> Prose:
        """Return the answer type of a Voter that checks claims and was given none."""
        return Prose()

    def for_comparing(self, question: Question, answer: AnswerType[Any], reply: str) -> Question:
        """Return the question that draws other samples to compare `reply` with."""
        answer = question.answer or answer
        return replace(
            question,
            answer=answer if isinstance(answer, Prose) else Prose(),
            samples=[sample for sample in question.samples if sample.text != reply],
        )

    def for_saving(self) -> dict[str, Any]:
        """Describe this check as JSON, apart from `judge_model`, which the caller describes."""
        local = {"entailment": self.judge.model} if isinstance(self.judge, EntailmentJudge) else {}
        return {"type": "ClaimCheck", "unsupported": self.unsupported, **local}

    @classmethod
    def from_saving(cls, spec: Mapping[str, Any], judge_model: Backend[Any] | None) -> Self:
        judge = EntailmentJudge(spec["entailment"]) if "entailment" in spec else judge_model
        return cls(judge, unsupported=spec.get("unsupported", "flag"))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), self.judge, unsupported=self.unsupported), ()


def findings(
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
