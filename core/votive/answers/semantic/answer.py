"""Define the answer types that vote by meaning: on a short answer, and on a whole reply."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from types import EllipsisType
from typing import Any

from votive.answers.base import AnswerType, Grouping, is_built_in
from votive.answers.semantic import entailment
from votive.answers.semantic.entailment import EntailmentJudge
from votive.answers.semantic.grouping import ANSWERS, REPLIES, ModelGrouping, PairwiseGrouping
from votive.answers.text import read_words
from votive.backends.base import Backend
from votive.backends.huggingface.classifier import checker_family
from votive.errors import ConfigError
from votive.parsing.final_answer import is_declining
from votive.parsing.text_keys import answer_key
from votive.parsing.thinking import visible

PairJudge = Callable[[str, str, str], bool]

# In characters. Case and punctuation may matter in a reply that is longer than a phrase.
_PHRASE, _PLAIN_REFUSAL = 60, 300


class Semantic(AnswerType[str]):
    """Reads free text, and counts answers with the same meaning as one candidate.

    The answer is what follows the reply's `Answer:`, or else the whole reply. `judge` is one of:

    - None: the Voter's first model, in at most one call a round.
    - another language model: a backend, `"openai:NAME"` or `"hf:NAME_OR_FOLDER"`.
    - `EntailmentJudge()`: a small local model.
    - a function `(question, first, second)` that returns True if the two answers mean the same.

    In a chat, a model or a function gets the last few turns with the question.

    Matching texts need no judge, and neither do plain numbers. A language model also says which
    answers decline. If the judge fails, a majority by wording wins, or else the first sample.
    """

    _prompt = ANSWERS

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
        elif not (judge is None or isinstance(judge, EntailmentJudge) or _takes_a_pair(judge)):
            raise ConfigError(
                "judge must be a backend, a string such as 'openai:NAME', EntailmentJudge(), or a "
                f"plain function (question, first, second) -> bool, not {judge!r:.80}."
            )
        elif isinstance(judge, EntailmentJudge) and checker_family(judge.model):
            raise ConfigError(f"{judge.model!r} only checks claims. Semantic needs an NLI model.")

    def _arguments(self) -> list[str]:
        return [] if self.judge is None else [getattr(self.judge, "__name__", repr(self.judge))]

    @property
    def reads_history(self) -> bool:
        """Check if `grouping` wants the turns before the question, so a follow-up makes sense.

        An entailment model does not: a long premise would outweigh the answers.
        """
        return not isinstance(self.judge, EntailmentJudge)

    @property
    def _has_model_judge(self) -> bool:
        return self.judge is None or self.judge_model is not None

    def read(self, text: str) -> str | None:
        return read_words(text, details=True, judged=self._has_model_judge)

    def key(self, answer: str) -> Hashable:
        return answer_key(answer)

    def grouping(self, question: str) -> Grouping[str]:
        if isinstance(self.judge, EntailmentJudge):
            matches = partial(entailment.matches_class, self.judge.model)
        elif callable(self.judge) and not self._has_model_judge:
            matches = partial(_matches_class, self.judge)
        else:
            return ModelGrouping(self.key, question, self._refuses, self._prompt)
        return PairwiseGrouping(self.key, question, self._refuses, matches)

    def _refuses(self, answer: str) -> bool:
        """Tell a plain refusal, where no judge does. A long reply may hold an answer too."""
        return len(answer) <= _PLAIN_REFUSAL and is_declining(answer)

    def _recorded_settings(self) -> dict[str, Any]:
        if isinstance(self.judge, EntailmentJudge):
            return {"entailment": self.judge.model}
        # A judge model is stored with the recording's settings; a function cannot be stored.
        return {"own": True} if callable(self.judge) else {}

    @classmethod
    def from_recording(cls, spec: Mapping[str, Any]) -> Semantic:
        judge = EntailmentJudge(spec["entailment"]) if spec.get("entailment") else None
        return cls(judge, instruction=spec.get("instruction", ...))

    def as_code(self, *, judge: str | None = None) -> str:
        default_judge = self.judge is None and judge is None
        if default_judge or isinstance(self.judge, EntailmentJudge) or not is_built_in(type(self)):
            return super().as_code()
        instruction = "" if self.instruction is ... else f", instruction={self.instruction!r}"
        return f"{type(self).__name__}(judge={judge or '...'}{instruction})"


class WholeReply(Semantic):
    """Adds nothing to the prompt, and takes each reply as it was written as the answer.

    It is the default of the components that stand in for a chat model. The judge groups replies by
    what they tell the user, and names the kind of turn.
    """

    _prompt = REPLIES
    _needs_whole_reply = True

    def instruct(self, *, reasoning: bool, grounded: bool) -> str:
        return ""

    def read(self, text: str) -> str | None:
        return text if visible(text) else None

    def key(self, answer: str) -> Hashable:
        reply = visible(answer)
        return answer_key(reply) if len(reply) <= _PHRASE else reply

    def _refuses(self, answer: str) -> bool:
        """A question back to the user is no refusal."""
        reply = visible(answer)
        return not re.search("[?？؟]", reply) and super()._refuses(reply)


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


def _takes_a_pair(judge: PairJudge) -> bool:
    try:
        inspect.signature(judge).bind("question", "first", "second")
    except (TypeError, ValueError):
        return False
    return not isinstance(judge, type) and not inspect.iscoroutinefunction(judge)
