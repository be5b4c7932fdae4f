"""A local entailment model as the judge.

The usual test, that each text entails the other, fails on real replies: "1648" does not entail "It
ended in 1648, with a treaty". Entailment one way is too loose, since "a city" would then join every
city. So each answer is reduced to its point, the first sentence that adds to the question. Two
answers are the same if their points follow from each other, or if one point follows from the other
answer and stands in it word for word; and if no other sentence is contradicted.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from votive.answers.semantic import nli
from votive.answers.semantic.words import sentences, stems
from votive.errors import VotiveError, require_extra

_DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_QUESTION_CHARACTERS = 300
_PREMISE_CHARACTERS = 1200

_FRAMING = frozenset(
    stems(
        "according based provided given context passage text document source information states "
        "says mentions describes explains answer question sure certainly here several reasons"
    )
)
_WANTS_EXPLANATION = re.compile(
    r"(?i)\b(?:why|explain|describe|summari[sz]e|compare|list|tell me about"
    r"|how(?! (?:many|much|long|old|far|often|tall|big|large|high)\b))\b"
)


class EntailmentJudge:
    """A judge for `Semantic` that runs on this machine and costs no tokens. Needs `votive[hf]`.

    `model` is an NLI classifier, by its name on the Hugging Face Hub or its folder. The default
    reads English. The weights load when two answers first differ, and are never pickled.
    """

    def __init__(self, model: str | os.PathLike[str] = _DEFAULT_MODEL) -> None:
        if not isinstance(model, str | os.PathLike) or not os.fspath(model).strip():
            raise VotiveError(f"EntailmentJudge needs a model's name or folder, not {model!r:.80}.")
        require_extra("hf", "EntailmentJudge", "torch", "transformers")
        self.model = os.path.expanduser(model)
        nli.check_model(self.model)

    def __repr__(self) -> str:
        return f"EntailmentJudge({self.model!r})"


def fits(model: str, question: str, speakers: Sequence[str], answer: str) -> bool:
    """Whether `answer` means what the first speaker does, and contradicts no other."""
    comparison = _Comparison(nli.classifier(model), question)
    return comparison.same(speakers[0], answer) and not any(
        comparison.contradict(speaker, answer) for speaker in speakers[1:]
    )


class _Comparison:
    def __init__(self, classifier: nli.Classifier, prompt: str) -> None:
        self._classifier = classifier
        self._question = _question_in(prompt)
        self._known = _FRAMING | set(stems(self._question))

    def same(self, first: str, second: str) -> bool:
        brief, full = sorted((first, second), key=lambda a: (len(self._news(self._point(a))), a))
        point = self._point(brief)
        if self._relation(full, point) != "entailment":
            return False
        if not (
            self._stands_in(point, full) or self._relation(brief, self._point(full)) == "entailment"
        ):
            return False
        if len(sentences(first)) == len(sentences(second)) == 1:
            return True
        if _WANTS_EXPLANATION.search(self._question) and not (
            self._covers(full, brief) or self._covers(brief, full)
        ):
            return False
        return not self.contradict(first, second)

    def contradict(self, first: str, second: str) -> bool:
        """A sentence too long to check counts as contradicted."""
        return any(
            self._relation(answer, sentence) in ("contradiction", None)
            for answer, other in ((first, second), (second, first))
            for sentence in sentences(other)
        )

    def _covers(self, answer: str, other: str) -> bool:
        """An explanation lies in all its sentences, so a shared opening is not enough."""
        found = [self._relation(answer, s) == "entailment" for s in self._claims(other)]
        return sum(found) > len(found) / 2

    def _relation(self, answer: str, sentence: str) -> nli.Relation | None:
        # The question goes before both, since "Yes" or "1648" is no statement without it.
        premise, hypothesis = (
            f"{self._question} {text}{'.' * text[-1:].isalnum()}".strip()
            for text in (_part_about(sentence, answer), sentence)
        )
        return self._classifier.relation(premise, hypothesis)

    def _news(self, text: str) -> set[str]:
        return set(stems(text)) - self._known

    def _claims(self, answer: str) -> list[str]:
        """The sentences that do more than introduce the answer or repeat the question."""
        return [s for s in sentences(answer) if self._news(s)] or [answer]

    def _point(self, answer: str) -> str:
        return self._claims(answer)[0]

    def _stands_in(self, point: str, answer: str) -> bool:
        """Whether `answer` gives the point in its words, and not as one item of a longer list."""
        news = self._news(point)
        if not news or not news <= set(stems(answer)):
            return False
        return not any(items & news and items - news for items in self._lists(answer))

    def _lists(self, answer: str) -> list[set[str]]:
        """The words on both sides of each "and" or "or", and of the commas that lead up to it."""
        runs = re.findall(
            r"\b(?:\w+(?: \w+)?, ){0,8}\w+(?: \w+)?,? (?:and|or|&) (?:the |an? )?\w+", answer
        )
        return [self._news(run) for run in runs]


def _question_in(prompt: str) -> str:
    """A prompt may hold whole passages too, which would drown the answers."""
    if len(prompt) > _QUESTION_CHARACTERS:
        parts = sentences(prompt)
        prompt = next((part for part in reversed(parts) if part.endswith(("?", "？"))), parts[-1])
    return " ".join(prompt[-_QUESTION_CHARACTERS:].split())


def _part_about(sentence: str, answer: str) -> str:
    """As much of `answer` as the model can read at once, around what is most like `sentence`."""
    if len(answer) <= _PREMISE_CHARACTERS:
        return answer
    parts, topic = sentences(answer), set(stems(sentence))
    best = max(range(len(parts)), key=lambda at: len(topic.intersection(stems(parts[at]))))
    around = " ".join(parts[max(best - 1, 0) : best + 2])
    return around if len(around) <= _PREMISE_CHARACTERS else parts[best]
