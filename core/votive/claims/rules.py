"""The settings of a claim check."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Literal, Self, get_args

from votive.answers.base import AnswerType
from votive.answers.semantic.entailment import EntailmentJudge
from votive.answers.text import Prose
from votive.backends.base import Backend
from votive.errors import ConfigError
from votive.question import Question
from votive.support.checks import check_count

Unsupported = Literal["retry", "flag", "drop", "abstain"]


@dataclass(frozen=True)
class ClaimRules:
    """The part of a ClaimCheck that needs no engine."""

    judge: Backend[Any] | str | EntailmentJudge | None = None
    _: KW_ONLY
    unsupported: Unsupported = "retry"
    attempts: int = 3

    def __post_init__(self) -> None:
        if not isinstance(self.judge, Backend | str | EntailmentJudge | None):
            raise ConfigError(
                "judge must be a backend, a string such as 'openai:NAME', or EntailmentJudge(), "
                f"not {self.judge!r:.80}."
            )
        if self.unsupported not in get_args(Unsupported):
            raise ConfigError(
                "unsupported must be 'retry', 'flag', 'drop' or 'abstain', not "
                f"{self.unsupported!r:.80}."
            )
        check_count("attempts", self.attempts, most=100)

    @property
    def judge_model(self) -> Backend[Any] | str | None:
        """Return the language model that judges; None is the Voter's first model."""
        return None if isinstance(self.judge, EntailmentJudge) else self.judge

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
        retries = {"attempts": int(self.attempts)} if self.unsupported == "retry" else {}
        return {"type": "ClaimCheck", "unsupported": self.unsupported, **retries, **local}

    @classmethod
    def from_saving(cls, spec: Mapping[str, Any], judge_model: Backend[Any] | None) -> Self:
        judge = EntailmentJudge(spec["entailment"]) if "entailment" in spec else judge_model
        return cls(
            judge, unsupported=spec.get("unsupported", "flag"), attempts=spec.get("attempts", 3)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        settings: dict[str, Any] = {"unsupported": self.unsupported, "attempts": self.attempts}
        return partial(type(self), self.judge, **settings), ()
