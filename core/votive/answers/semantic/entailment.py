"""Use a local entailment model to judge if two answers mean the same.

The usual test, that each text entails the other, fails on real replies: "1648" does not entail "It
ended in 1648, with a treaty". One-way entailment is too loose, since "a city" would then match
every city. So each answer is reduced to its main claim, the first sentence that adds to the
question. Two answers match if their main claims follow from each other, or if one main claim
follows from the other answer and appears in it word for word. In both cases no other sentence may
be contradicted.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from votive.answers.semantic.wording import NEGATION, has_all, sentences, split_stance, stems
from votive.backends.huggingface import classifier as nli
from votive.errors import ConfigError
from votive.parsing.details import quantities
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
    """Judges for `Semantic` or `ClaimCheck` on this machine, at no cost. Needs `votive[hf]`.

    `model` is an NLI classifier, by its name on the Hugging Face Hub or its folder. The default
    reads English. For claims it may be a LettuceDetect, FactCG or MiniCheck model instead. The
    weights load on first use, and are never pickled.
    """

    def __init__(self, model: str | os.PathLike[str] = _DEFAULT_MODEL) -> None:
        if not isinstance(model, str | os.PathLike) or not os.fspath(model).strip():
            raise ConfigError(f"EntailmentJudge needs a model's name or folder, not {model!r:.80}.")
        require_extra("hf", "EntailmentJudge", "torch", "transformers")
        self.model = os.path.expanduser(model)
        nli.check_model(self.model)

    def __repr__(self) -> str:
        return f"EntailmentJudge({self.model!r})"


def matches_class(model: str, question: str, representatives: Sequence[str], answer: str) -> bool:
    """Check if `answer` means the same as the first representative and contradicts no other."""
    comparison = _Comparison(nli.classifier(model), question)
    return comparison.same(representatives[0], answer) and not any(
        comparison.contradict(member, answer) for member in representatives[1:]
    )


class _Comparison:
    def __init__(self, classifier: nli.Classifier, prompt: str) -> None:
        self._classifier = classifier
        self._question = _question_in(prompt)
        self._known = _FRAMING | set(stems(self._question))

    def same(self, first: str, second: str) -> bool:
        # An echo of the question follows from any premise that holds the question.
        if _OPEN_QUESTION.fullmatch(self._question) and not all(
            map(self._new_stems, (first, second))
        ):
            return False
        # A "Yes." that only one of them opens with is not the main claim; the text after it is.
        (stance, rest), (other_stance, other_rest) = split_stance(first), split_stance(second)
        if (stance is None) != (other_stance is None):
            first, second = rest or first, other_rest or second
        if not self._same_main_claim(first, second):
            return False
        if len(sentences(first)) == len(sentences(second)) == 1:
            return True
        if _WANTS_EXPLANATION.search(self._question) and not (
            self._covers(first, second) or self._covers(second, first)
        ):
            return False
        return not self.contradict(first, second)

    def contradict(self, first: str, second: str) -> bool:
        """Check if either answer contradicts the other. A sentence too long to check counts too."""
        return any(
            self._relation(answer, sentence) in ("contradiction", None)
            for answer, other in ((first, second), (second, first))
            for sentence in sentences(other)
            if sentence == self._main_claim(other) or self._is_relevant(sentence, answer)
        )

    def _same_main_claim(self, first: str, second: str) -> bool:
        # Most pairs differ, and the longer claim is more likely to show that in one model call.
        orders = sorted(
            ((first, self._main_claim(second)), (second, self._main_claim(first))),
            key=lambda order: (-len(self._new_stems(order[1])), order),
        )
        return any(
            self._appears_in(claim, answer) and self._relation(answer, claim) == "entailment"
            for answer, claim in orders
        ) or all(self._relation(answer, claim) == "entailment" for answer, claim in orders)

    def _is_relevant(self, sentence: str, answer: str) -> bool:
        """Check if `sentence` is on topic. NLI models often call unrelated text a contradiction."""
        topic = {stem[:5] for stem in stems(f"{self._question} {answer}")}
        names_or_denies = re.search(r"\w [A-Z]", sentence) or NEGATION.search(sentence)
        return bool(names_or_denies) or any(stem[:5] in topic for stem in stems(sentence))

    def _covers(self, answer: str, other: str) -> bool:
        """Check if `answer` entails most claims of `other`, and not just a shared opening."""
        found = [self._relation(answer, s) == "entailment" for s in self._claims(other)]
        return sum(found) > len(found) / 2

    def _relation(self, answer: str, sentence: str) -> nli.Relation | None:
        # The question goes before both, since "Yes" or "1648" is no statement without it.
        premise, hypothesis = (
            f"{self._question} {text}{'.' * text[-1:].isalnum()}".strip()
            for text in (_part_about(sentence, answer), sentence)
        )
        return self._classifier.relation(premise, hypothesis)

    def _new_stems(self, text: str) -> set[str]:
        return set(stems(text)) - self._known

    def _claims(self, answer: str) -> list[str]:
        """Return the sentences that do more than introduce the answer or repeat the question."""
        return [s for s in sentences(answer) if self._new_stems(s)] or [answer]

    def _main_claim(self, answer: str) -> str:
        return self._claims(answer)[0]

    def _appears_in(self, claim: str, answer: str) -> bool:
        """Check if `answer` has the words of `claim`, and not as one item of a longer list."""
        new_stems = self._new_stems(claim)
        missing = new_stems - set(stems(answer))
        if not new_stems or not missing <= _restated_numbers(claim, answer):
            return False
        return not any(items & new_stems and items - new_stems for items in self._lists(answer))

    def _lists(self, answer: str) -> list[set[str]]:
        """Return the words of each list in `answer`, that is, items joined by "and" or "or"."""
        runs = re.findall(
            r"\b(?:\w+(?: \w+)?, ){0,8}\w+(?: \w+)?,? (?:and|or|&) (?:the |an? )?\w+", answer
        )
        return [self._new_stems(run) for run in runs]


def _restated_numbers(claim: str, answer: str) -> set[str]:
    """Return the numerals of `claim` if `answer` states all its quantities, in any notation."""
    if not has_all(quantities(answer), quantities(claim)):
        return set()
    return {stem for found in numerals(claim) for stem in stems(claim[found.start : found.end])}


def _question_in(prompt: str) -> str:
    """Extract the question from a prompt, since long passages would outweigh the answers."""
    if len(prompt) > _QUESTION_CHARACTERS:
        parts = sentences(prompt)
        prompt = next((part for part in reversed(parts) if part.endswith(("?", "？"))), parts[-1])
    return " ".join(prompt[-_QUESTION_CHARACTERS:].split())


def _part_about(sentence: str, answer: str) -> str:
    """Shorten `answer` to fit the model, keeping the part that is most like `sentence`."""
    if len(answer) <= _PREMISE_CHARACTERS:
        return answer
    parts, topic = sentences(answer), set(stems(sentence))
    best = max(range(len(parts)), key=lambda at: len(topic.intersection(stems(parts[at]))))
    around = " ".join(parts[max(best - 1, 0) : best + 2])
    return around if len(around) <= _PREMISE_CHARACTERS else parts[best]
