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
from votive.answers.semantic.quantities import Stated, quantities
from votive.answers.semantic.words import NEGATION, sentences, split_stance, stems
from votive.errors import ConfigError
from votive.parsing.numerals import numerals
from votive.support.checks import require_extra

_DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_QUESTION_CHARACTERS = 300
_PREMISE_CHARACTERS = 1200

_FRAMING = frozenset(
    stems(
        "according based provided given context passage text document source information states "
        "says mentions describes explains answer question sure certainly here several reasons "
        "because dr mr mrs ms prof sir"
    )
)
_WANTS_EXPLANATION = re.compile(
    r"(?i)\b(?:why|explain|describe|summari[sz]e|compare|list|tell me about"
    r"|how(?! (?:many|much|long|old|far|often|tall|big|large|high)\b))\b"
)
# One sentence that asks for something and offers no alternatives, so it does not hold its answer.
_OPEN_QUESTION = re.compile(
    r"(?i)(?!.*\b(?:or|and|vs|versus)\b)(?:who|whose|what|when|where|why|how)\b[^.,:;?]*\??"
)


class EntailmentJudge:
    """A judge for `Semantic` that runs on this machine and costs no tokens. Needs `votive[hf]`.

    `model` is an NLI classifier, by its name on the Hugging Face Hub or its folder. The default
    reads English. The weights load when two answers first differ, and are never pickled.
    """

    def __init__(self, model: str | os.PathLike[str] = _DEFAULT_MODEL) -> None:
        if not isinstance(model, str | os.PathLike) or not os.fspath(model).strip():
            raise ConfigError(f"EntailmentJudge needs a model's name or folder, not {model!r:.80}.")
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
        # An echo of the question follows from any premise that holds the question.
        if _OPEN_QUESTION.fullmatch(self._question) and not all(map(self._news, (first, second))):
            return False
        # A "Yes." that only one of them opens with is not its point: what follows it is.
        (stance, rest), (other_stance, other_rest) = split_stance(first), split_stance(second)
        if (stance is None) != (other_stance is None):
            first, second = rest or first, other_rest or second
        if not self._same_point(first, second):
            return False
        if len(sentences(first)) == len(sentences(second)) == 1:
            return True
        if _WANTS_EXPLANATION.search(self._question) and not (
            self._covers(first, second) or self._covers(second, first)
        ):
            return False
        return not self.contradict(first, second)

    def contradict(self, first: str, second: str) -> bool:
        """A sentence too long to check counts as contradicted."""
        return any(
            self._relation(answer, sentence) in ("contradiction", None)
            for answer, other in ((first, second), (second, first))
            for sentence in sentences(other)
            if sentence == self._point(other) or self._bears_on(sentence, answer)
        )

    def _same_point(self, first: str, second: str) -> bool:
        # Most pairs differ, and the fuller point is the likelier to show that in one run.
        orders = sorted(
            ((first, self._point(second)), (second, self._point(first))),
            key=lambda order: (-len(self._news(order[1])), order),
        )
        return any(
            self._stands_in(point, answer) and self._relation(answer, point) == "entailment"
            for answer, point in orders
        ) or all(self._relation(answer, point) == "entailment" for answer, point in orders)

    def _bears_on(self, sentence: str, answer: str) -> bool:
        """NLI models tend to call an unrelated remark a contradiction, so they see none."""
        topic = {stem[:5] for stem in stems(f"{self._question} {answer}")}
        names_or_denies = re.search(r"\w [A-Z]", sentence) or NEGATION.search(sentence)
        return bool(names_or_denies) or any(stem[:5] in topic for stem in stems(sentence))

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
        missing = news - set(stems(answer))
        if not news or not missing <= _restated_numbers(point, answer):
            return False
        return not any(items & news and items - news for items in self._lists(answer))

    def _lists(self, answer: str) -> list[set[str]]:
        """The words on both sides of each "and" or "or", and of the commas that lead up to it."""
        runs = re.findall(
            r"\b(?:\w+(?: \w+)?, ){0,8}\w+(?: \w+)?,? (?:and|or|&) (?:the |an? )?\w+", answer
        )
        return [self._news(run) for run in runs]


def _restated_numbers(point: str, answer: str) -> set[str]:
    """The numerals of `point`, if `answer` states all its quantities in some spelling."""
    stated = Stated(quantities(answer))
    if not all(quantity in stated for quantity in quantities(point)):
        return set()
    return {stem for found in numerals(point) for stem in stems(point[found.start : found.end])}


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
