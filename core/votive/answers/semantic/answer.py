"""Define the answer type for free text, from a phrase to a paragraph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from types import EllipsisType
from typing import Any

from votive.answers.base import AnswerType, Grouping
from votive.answers.built_in import is_built_in
from votive.answers.semantic import entailment
from votive.answers.semantic.entailment import EntailmentJudge
from votive.answers.semantic.grouping import ModelGrouping, PairwiseGrouping
from votive.answers.text import if_finished, read_words
from votive.backends.base import Backend
from votive.errors import ConfigError
from votive.parsing.text_keys import text_key
from votive.sample import Sample

PairJudge = Callable[[str, str, str], bool]


class Semantic(AnswerType[str]):
    """Reads free text, and counts answers with the same meaning as one candidate.

    The answer is what follows the reply's `Answer:`, or else the whole reply. `judge` is one of:

    - None: the Voter's first model, in at most one call a round.
    - another language model: a backend, `"openai:NAME"` or `"hf:NAME_OR_FOLDER"`.
    - `EntailmentJudge()`: a small local model.
    - a function `(question, first, second)` that returns True if the two answers mean the same.

    In a chat, a model or a function gets the last few turns with the question.

    Matching texts need no judge. Answers that differ in a number, a date or a negation stay apart
    whatever it says. A judge that fails merges nothing, and the Result warns.
    """

    def __init__(
        self,
        judge: Backend[Any] | str | EntailmentJudge | PairJudge | None = None,
        *,
        instruction: str | EllipsisType | None = ...,
    ) -> None:
        super().__init__(instruction=instruction)
        self.judge = judge
        if isinstance(judge, Backend | str):
            self.judge_model = judge
        elif judge is not None and not isinstance(judge, EntailmentJudge):
            _check_function(judge)

    def _arguments(self) -> list[str]:
        return [] if self.judge is None else [getattr(self.judge, "__name__", repr(self.judge))]

    @property
    def reads_history(self) -> bool:
        """Check if `grouping` wants the turns before the question, so a follow-up makes sense.

        An entailment model does not: a long premise would outweigh the answers.
        """
        return not isinstance(self.judge, EntailmentJudge)

    def read(self, text: str) -> str | None:
        return read_words(text, details=True)

    def read_sample(self, sample: Sample[Any]) -> str | None:
        return if_finished(super().read_sample(sample), sample)

    def key(self, answer: str) -> Hashable:
        return text_key(answer)

    def grouping(self, question: str) -> Grouping[str]:
        if isinstance(self.judge, EntailmentJudge):
            return PairwiseGrouping(
                self.key, question, partial(entailment.matches_class, self.judge.model)
            )
        if callable(self.judge) and self.judge_model is None:
            return PairwiseGrouping(self.key, question, partial(_matches_class, self.judge))
        return ModelGrouping(self.key, question)

    def _recorded_settings(self) -> dict[str, Any]:
        if isinstance(self.judge, EntailmentJudge):
            return {"entailment": self.judge.model}
        # A judge model is stored with the recording's settings; a function cannot be stored.
        return {"own": True} if callable(self.judge) else {}

    @classmethod
    def from_recording(cls, spec: Mapping[str, Any]) -> Semantic | None:
        if spec.get("own"):
            return None
        judge = EntailmentJudge(spec["entailment"]) if spec.get("entailment") else None
        return cls(judge, instruction=spec.get("instruction", ...))

    def as_code(self, *, judge: str | None = None) -> str:
        default_judge = self.judge is None and judge is None
        if default_judge or isinstance(self.judge, EntailmentJudge) or not is_built_in(type(self)):
            return super().as_code()
        instruction = "" if self.instruction is ... else f", instruction={self.instruction!r}"
        return f"Semantic(judge={judge or '...'}{instruction})"


def _matches_class(
    judge: PairJudge, question: str, representatives: Sequence[str], answer: str
) -> bool:
    for member in representatives:
        verdict = judge(question, member, answer)
        # "no" and a similarity of 0.1 are both truthy, and would merge everything.
        if verdict not in (True, False):
            raise TypeError(f"a judge must return True or False, not {verdict!r:.40}")
        if not verdict:
            return False
    return True


def _check_function(judge: object) -> None:
    if callable(judge) and not isinstance(judge, type) and not inspect.iscoroutinefunction(judge):
        try:
            inspect.signature(judge).bind("question", "first", "second")
        except TypeError:
            pass
        except ValueError:  # a function written in C need not have a signature
            return
        else:
            return
    hint = " Add the parentheses." if judge is EntailmentJudge else ""
    raise ConfigError(
        "judge must be a backend, a string such as 'openai:NAME', EntailmentJudge(), or a plain "
        f"function (question, first, second) -> bool, not {judge!r:.80}.{hint}"
    )
