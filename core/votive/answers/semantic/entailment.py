"""Judge if two answers mean the same with a local entailment model, helped by exact checks.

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
from collections import defaultdict
from collections.abc import Sequence

from votive.backends.huggingface import classifier as nli
from votive.errors import ConfigError
from votive.parsing import sentences as splitter
from votive.parsing.numerals import numerals, without_latex
from votive.parsing.text_keys import Quantity, QuantitySet, quantities
from votive.support.checks import require_extra

_CLAUSE_END = re.compile(
    r"[;:()—]|,(?!\d)|\b(?:and|but|while|whereas|although|though|because|which)\b"
)
_STANCE = re.compile(
    r"(?i)\W*(?:(yes|true|correct)|no|false|incorrect)"
    r"(?:\s*(?:$|[,.;:!—–]|- )| (?=(?:it|they|he|she|you|there)\b))"
)
NEGATION = re.compile(
    r"(?i)\b(?:not(?! only| just)|no(?!\.? ?\d| (?:more|less|fewer|later) than)|never|none|nobody"
    r"|nothing|nowhere|neither|nor|without|cannot|lack(?:s|ed)?|(?:fail(?:s|ed)?|unable) to)\b"
    r"|\b\w+n['’]t\b|\bnon-"
)
_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)?")
_ENDING = re.compile(r"(?<=\w{3})(?:'s|ing|ied|ies|ed|es|(?<!s)s|e|y)$")

_FUNCTION_WORDS = re.compile(
    r"a|an|the|this|that|these|those|it|its|it's|he|him|his|she|her|they|them|their|we|our|you|your"
    r"|i|my|is|are|was|were|be|been|being|am|do|does|did|has|have|had|will|would|can|could|shall"
    r"|should|may|might|must|of|in|on|at|to|by|for|from|with|as|into|and|or|but|so|then|there|also"
    r"|any|yet|ever|even|very|longer|who|whom|whose|what|which|when|where|why|how|many|much"
)


def sentences(text: str) -> list[str]:
    """Split `text` into sentences, keeping an initial or a list number with the words after it."""
    return splitter.sentences(text, initials=True) or [text]


def _split_stance(text: str) -> tuple[bool | None, str]:
    """Split off an opening yes (True) or no (False). Return it, or None, and the remaining text."""
    stance = _STANCE.match(text)
    return (bool(stance[1]), text[stance.end() :].strip()) if stance else (None, text)


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold().replace("’", "'"))


def stems(text: str) -> list[str]:
    """Return the content words in order, without endings, so that "opens" matches "opened"."""
    return [_ENDING.sub("", word) for word in words(text) if not _FUNCTION_WORDS.fullmatch(word)]


_MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
_ISO_DATE = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-(\d\d)\b")
# Within each of these, two different words cannot both be the answer. Group 1 tells them apart.
_EXCLUSIVE = (
    re.compile(
        r"\b(?=(\w{3}))(?:(?i:jan(?:uary)?|feb(?:ruary)?|march|apr(?:il)?|june|july|aug(?:ust)?"
        r"|sept?|september|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)|Mar|May|Jun|Jul"
        r"|(?<=\d )may|(?<=in )may|may(?= \d)|^may$)\b"
    ),
    re.compile(r"(?i)\b(mon|tues|wednes|thurs|fri|satur|sun)days?\b"),
    re.compile(r"\b(?:(B)\.?C\.?E?|(?:A\.?D|C\.?E)())\b"),
    re.compile(r"(?i)\b(?:(b)efore|after()) \d"),
    re.compile(r"(?i)\bat (?:(l)east|most()) \W?\d"),
    re.compile(r"(?i)(?<!no )(?<!not )\b(?:(m)ore|(?:less|fewer)()) than \W?\d"),
)
# With one of these before it, a name is another name: Virginia is not West Virginia.
_NAME = re.compile(
    r"\b(?:(New|North|South|East|West|Upper|Lower|Vice|Deputy)(?:ern)?[ -])?([A-Z][a-z]+)\b"
)
_SENTENCE_WORDS = 4
# A clause with one of these denies something without a "not", so it is no plain assertion.
_DENIAL = re.compile(
    r"(?i)\b(?:ban(?:s|ned)?\b|prohibit|forbid|exclud|exempt|avoid|refus|den[yi]|optional)"
)
_OPPOSITE = re.compile(
    r"(?:un|non)(\w{4,})|dis((?:agree|allow|approv|connect|honest|lik)\w*)"
    r"|i[lmnr](\w{2,}(?:ble|al|ent|ant|ive|ate|ect|id|ar|ure|ete))"
)


class Facts:
    """Holds the numbers, dates, names and negations of one English answer, for exact comparison.

    A local judge is least reliable on texts that differ only in a digit, a month or a "not". These
    checks can only separate answers. If one only says more than another, the judge decides.
    """

    def __init__(self, answer: str) -> None:
        text = without_latex(answer).replace("**", "")
        text = _ISO_DATE.sub(lambda day: f"{day[3]} {_MONTHS[int(day[2]) - 1]} {day[1]}", text)
        self._exclusive = [
            {(found[1] or "").lower() for found in kind.finditer(text)} for kind in _EXCLUSIVE
        ]
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        for qualifier, name in _NAME.findall(text):
            self._names[name].add(qualifier)
        self._stance, text = _split_stance(text)
        self._words = re.findall(r"\w+", text)
        self._wording = [stem for stem in stems(text) if not stem[0].isdigit()]
        self._quantities = [each for part in sentences(text) for each in quantities(part)]
        self._asserted: set[str] = set()
        self._denied: set[str] = set()
        self._in_denials: set[str] = set()
        for sentence in sentences(text):
            for clause in filter(str.strip, _CLAUSE_END.split(sentence)):
                self._read_polarity(clause)

    def conflicts_with(self, other: Facts) -> bool:
        return (
            {self._stance, other._stance} == {True, False}
            or any(a - b and b - a for a, b in zip(self._exclusive, other._exclusive, strict=True))
            or any(q.isdisjoint(other._names.get(name, q)) for name, q in self._names.items())
            or self._swaps_a_name(other)
            or self._denies(other)
            or other._denies(self)
            or self._numbers_differ(other)
        )

    def _read_polarity(self, clause: str) -> None:
        negations = list(NEGATION.finditer(clause))
        for negation in negations:
            after = [s for s in words(clause[negation.end() :]) if not s.endswith("ly")]
            self._denied.update(
                stems(" ".join(after))[:1] or stems(clause[: negation.start()])[-1:]
            )
        if negations or _DENIAL.search(clause):
            self._in_denials.update(stems(clause))
            return
        self._asserted.update(stems(clause))
        for opposite in filter(None, map(_OPPOSITE.fullmatch, words(clause))):
            self._denied.update(stems(opposite[opposite.lastindex or 0]))

    def _swaps_a_name(self, other: Facts) -> bool:
        """Check if the two answers are the same sentences word for word, except for a name."""
        if len(self._words) != len(other._words) or len(self._wording) < _SENTENCE_WORDS:
            return False
        changed = [(a, b) for a, b in zip(self._words, other._words, strict=True) if a != b]
        return 0 < len(changed) <= 2 and all(
            name in facts._names and stems(name) and name != facts._words[0]
            for pair in changed
            for name, facts in zip(pair, (self, other), strict=True)
        )

    def _denies(self, other: Facts) -> bool:
        only_asserted = other._asserted - other._in_denials - other._denied
        return bool((self._denied - self._asserted) & only_asserted)

    def _numbers_differ(self, other: Facts) -> bool:
        """Check if each has a number that the other lacks, or one sentence has them swapped."""
        mine, theirs = self._quantities, other._quantities
        if len(self._wording) > 1 and self._wording == other._wording and len(mine) == len(theirs):
            return any(
                a != b and a not in QuantitySet([b]) for a, b in zip(mine, theirs, strict=True)
            )
        return not (_has_all(mine, theirs) or _has_all(theirs, mine))


def _has_all(stated: Sequence[Quantity], wanted: Sequence[Quantity]) -> bool:
    """Check if every one of `wanted` is among `stated`, in any notation or unit."""
    return all(map(QuantitySet(stated).__contains__, wanted))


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
_LIST = r"\b(?:\w+(?: \w+)?, ){0,8}\w+(?: \w+)?,? (?:and|or|&) (?:the |an? )?\w+"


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
        (stance, rest), (other_stance, other_rest) = _split_stance(first), _split_stance(second)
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
        lists = map(self._new_stems, re.findall(_LIST, answer))
        return not any(items & new_stems and items - new_stems for items in lists)


def _restated_numbers(claim: str, answer: str) -> set[str]:
    """Return the numerals of `claim` if `answer` states all its quantities, in any notation."""
    if not _has_all(quantities(answer), quantities(claim)):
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
