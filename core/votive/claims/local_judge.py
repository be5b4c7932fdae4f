"""Use a local classifier as the judge.

The model is slow on a long premise, and takes a similar sentence in it for a contradiction. So each
statement is paired with the fewest sentences, from anywhere in the evidence, that cover its words,
and only one that is left in doubt is tried on a wider premise. The number of pairs does not grow
with the evidence.

An NLI model rejects many a faithful sentence that rewords or sums up, so a logistic scorer weighs
its output against the words that the evidence lacks or, if it lacks none, against how much was
spliced from several sentences. Shared words never outweigh a contradiction in both premises.
A checker that was trained for this job needs no scorer.

A classifier takes one English sentence with no markup, and cannot tell that a greeting needs no
support. The rules at the end of this file do for it what a language model does unaided.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from votive.answers.semantic.entailment import NEGATION
from votive.backends.huggingface import classifier as nli
from votive.claims.case import (
    PASS_MARK,
    Case,
    Excerpt,
    Findings,
    Part,
    Passage,
    by_samples,
    excerpt,
    table_row,
    terms,
    word_pairs,
)
from votive.parsing.languages import languages_of
from votive.parsing.markup import CITATION, split_citations, without_citations
from votive.parsing.refusals import refuses
from votive.parsing.text_keys import details, mentioned
from votive.result import BEST_CLAIM, Claim

# For `Features.values`, from `python -m benchmarks.claims_local --fit`. The bias puts the pass mark
# where a fifth of clean replies fail, by the scorer or by an exact check.
WEIGHTS, BIAS = (0.31, -1.43, 1.47, -1.34), 2.03
# The most sentences and characters of a premise, and whether its sentences may repeat each other.
_LEAST, _NARROW, _WIDE = (3, 500, False), (3, 500, True), (12, 1100, True)
_SURE = 0.9
_SUREST = 0.998  # keeps the log-odds finite
_FAILED = 0.25
# In a longer reply, the classifier's doubts alone would fail most clean ones.
_FEW_CLAIMS = 2
# A sample that neither states nor denies a claim earns this much if it has all the claim's words.
_CREDIT_FOR_OVERLAP = 0.25
_SILENT = nli.Probabilities(0, 0)


@dataclass(frozen=True)
class Features:
    """What is known of one statement before it is scored."""

    excerpt: Excerpt
    entailment: float
    contradiction: float
    new_words: int
    is_on_sources: bool
    spliced: float
    """The share of its word pairs that the evidence has, but not in the closest sentence."""
    new_detail: str
    """A number, name or address that neither the evidence nor the question has."""

    @property
    def values(self) -> tuple[float, ...]:
        entailment = min(max(self.entailment, 1 - _SUREST), _SUREST)
        log_odds = math.log(entailment / (1 - entailment))
        spliced = 0 if self.new_words else self.spliced
        return log_odds, math.log1p(self.new_words), self.is_on_sources, spliced


def judge(model: str, case: Case) -> Findings:
    """Score every part. If the model cannot be loaded or run, they are all left unchecked."""
    try:
        claims = list(Checker(nli.classifier(model), case).claims())
    except Exception as error:  # the samples were paid for, and must not be lost
        return case.unchecked(f"The judge raised {error!r:.200}.")
    failure = "They are too long for the judge, or not in its language."
    declined = not claims and any(_declines(part.text) for part in case.parts)
    return Findings(claims, failure, "declined" if declined else None)


class Checker:
    def __init__(self, classifier: nli.Classifier, case: Case) -> None:
        self._classifier, self._case = classifier, case
        self._evidence = [*case.passages, *(Passage(t.text) for t in case.turns if t.is_evidence)]
        self._samples = list(map(Passage, case.samples))
        self._reply = terms(" ".join(part.text for part in case.parts))
        self.statements = list(_statements(case.parts, case.question))

    def claims(self) -> Iterator[Claim]:
        parts, model = self._case.parts, self._classifier
        foreign = [False] * len(parts) if model.is_multilingual else _foreign(parts, model.reads)
        wanted = [s for s, skip in zip(self.statements, foreign, strict=True) if s and not skip]
        known = dict(zip(wanted, self.features(wanted), strict=True))
        for part, statement, skip in zip(parts, self.statements, foreign, strict=True):
            if features := known.get(statement):
                yield self._claim(part, statement, features, len(wanted) <= _FEW_CLAIMS)
            elif statement or skip:
                yield self._case.claim(part, "unchecked")

    def features(self, statements: Sequence[str]) -> list[Features | None]:
        """Run the classifier on each statement. One that is too long for it gives None."""
        texts = [*(passage.text for passage in self._evidence), self._case.question]
        keys, copied = mentioned("\n".join(texts)), word_pairs("\n".join(texts))
        words = terms(self._case.question).union(*(passage.terms for passage in self._evidence))
        sizes = (_WIDE,) if self._classifier.family else (_LEAST, _WIDE)
        tried: dict[str, list[tuple[nli.Probabilities, Excerpt]]] = {s: [] for s in statements}
        for size in sizes:
            doubtful = [s for s, own in tried.items() if all(x.entailment < _SURE for x, _ in own)]
            premises = [excerpt(self._evidence, _content(s), *size) for s in doubtful]
            scores = self._scores([(p.text, s) for p, s in zip(premises, doubtful, strict=True)])
            for statement, premise, scored in zip(doubtful, premises, scores, strict=True):
                tried[statement] += [(scored, premise)] if scored else []

        def of(statement: str) -> Features:
            scores = [scored for scored, _ in tried[statement]]
            narrow, pairs = tried[statement][0][1], word_pairs(statement)
            new = (
                d.text
                for d in details(statement)
                if d.kind != "citation" and keys.isdisjoint(d.keys)
            )
            return Features(
                narrow,
                max(scored.entailment for scored in scores),
                min(scored.contradiction for scored in scores),
                _new_words(statement, words),
                _is_on_sources(statement),
                len((pairs & copied) - word_pairs(narrow.closest)) / max(1, len(pairs)),
                next(new, ""),
            )

        return [of(statement) if tried[statement] else None for statement in statements]

    def _scores(self, pairs: Sequence[tuple[str, str]]) -> list[nli.Probabilities | None]:
        filled = [pair for pair in pairs if pair[0]]
        known = dict(zip(filled, self._classifier.probabilities(filled), strict=True))
        return [known.get(pair, _SILENT) for pair in pairs]

    def _claim(self, part: Part, statement: str, features: Features, is_short: bool) -> Claim:
        support, fault = features.entailment, ""
        # The classifier often finds a contradiction in a text on another subject.
        denied = features.contradiction > _SURE and features.new_words <= 1
        if not self._classifier.family:
            logit = BIAS + sum(w * x for w, x in zip(WEIGHTS, features.values, strict=True))
            support = 1 / (1 + math.exp(-logit))
            if is_short or not self._case.closed or denied:
                support = min(support, features.entailment)
            fault = features.new_detail * (
                features.entailment < _SURE or not features.new_detail.isalpha()
            )
        fault = fault or _dropped_condition(statement, features.excerpt.closest, self._reply)
        if not fault and part is self._case.parts[0] and (stance := self._wrong_stance(part)):
            fault, denied = stance, True
        support = min(support, _FAILED if fault else BEST_CLAIM)
        agreement = self._agreement(statement)
        claim = partial(self._case.claim, part, agreement=agreement)
        if support >= PASS_MARK:
            sources = tuple(at for at in features.excerpt.sources if at < len(self._case.context))
            if wrong := next(self._wrong_citations(part), ""):
                return claim("miscited", _FAILED, support, sources=sources, fault=wrong)
            return claim("supported", support, support, sources=sources)
        if denied or agreement is None or self._case.closed:
            return claim("contradicted" if denied else "unsupported", support, support, fault=fault)
        score = by_samples(agreement, len(self._samples))
        return claim("consistent" if score >= PASS_MARK else "unsupported", score)

    def _agreement(self, statement: str) -> float | None:
        wanted = _content(statement)
        pairs = [(excerpt([other], wanted, *_NARROW).text, statement) for other in self._samples]
        shares = [len(wanted & other.terms) / max(1, len(wanted)) for other in self._samples]
        scores = [scored or _SILENT for scored in self._scores(pairs)]
        credits = [
            scored.entailment + _CREDIT_FOR_OVERLAP * share * max(0, 1 - sum(scored))
            for scored, share in zip(scores, shares, strict=True)
        ]
        return fmean(credits) if credits else None

    def _wrong_stance(self, part: Part) -> str:
        """Return the "Yes" or "No" that opens a reply, if the evidence says the opposite."""
        word, asked = _stance(part.text, self._case.question)
        if not word:
            return ""
        premise = excerpt(self._evidence, _content(asked), *_NARROW).text
        (scored,) = self._scores([(premise, asked)])
        opposite = scored and (scored.contradiction if word.lower() == "yes" else scored.entailment)
        return word if opposite and opposite > PASS_MARK else ""

    def _wrong_citations(self, part: Part) -> Iterator[str]:
        """Check each citation against the words that it follows."""
        passages = self._case.passages
        for clause, numbers in _cited_clauses(part.text) if passages else ():
            wanted = _content(clause)
            best = max(len(wanted & passage.terms) for passage in passages)
            for number in numbers:
                # A mark that stands in a passage is that passage's own footnote or label.
                at = self._case.numbers.get(number)
                if at is None and any(f"[{number}]" in passage.text for passage in passages):
                    continue
                cited = Passage("") if at is None else passages[at]
                if len(wanted & cited.terms) * len(numbers) < best:
                    (scored,) = self._scores([(excerpt([cited], wanted, *_NARROW).text, clause)])
                    if not scored or scored.entailment < PASS_MARK:
                        yield f"[{number}]"


# Words about the conversation itself, which no passage could bear out.
_FRAME = terms(
    "according based provided given context passage text document excerpt source reference "
    "information state say mention describe suggest explain answer question summary overview "
    "here here's there's that's i'm i'd you're below following follow step note however "
    "additionally therefore overall finally unfortunately sure certainly course okay great good "
    "hello hi thanks thank welcome sorry hope help happy glad let me us know if need like anything "
    "else other further more feel ask please about"
)
# Words that any rewording brings in.
_COMMON = terms(
    "while whereas although though because since until before after during through throughout "
    "among between within around over under up down out off across against both each either some "
    "same such several various different certain specific particular generally typically usually "
    "often rather than instead just only still again once another first second third next last "
    "use used using make made take get keep set include involve require ensure consider depending "
    "due important main worth process method way type well able unable detail related repeat "
    "indicate additional one they're"
)
_ASIDE = re.compile(r"(?i)[();]|,? \b(?:but|however|although|though|so)\b,?")
_OPENING = re.compile(
    r"(?i)\A(?:(?:based on|according to) [^,]{1,50}, |however, |additionally, "
    r"|(?:the )?(?:passages?|context|documents?)(?: \d)? (?:also )?\w+ that )+"
)
_MARKUP = re.compile(
    r"```\w*|\*\*|`|(?<![\w*])[*_]+(?=\w)|(?<=[^\s*_])[*_]++(?!\w)|\A(?i:step) \d+[:.]"
)
_TICKS = str.maketrans({"✅": "Yes", "✔": "Yes", "✓": "Yes", "❌": "No", "✗": "No"})
_CONDITION = re.compile(
    r"(?i)\b(?:(?:if|unless|except|provided that|as long as|only (?:when|for|with)) [^,.;]+"
    r"|(?:(?:more|less|fewer|longer) than|over|under|above|below) \W?\d[\d,.]*)"
)
_STANCE = re.compile(r"(?i)(yes|no)(?:[,.!:;]| [—–-]|\Z)")
_YES_OR_NO = re.compile(
    r"(?i)(?:\A|[.!?] )(can|could|may|will|should|is|are|do|does|did|has|have) "
    r"((?:(?:the|an?|my|our|your|this|that) )?\S+) ([^.!?]+)\?\s*\Z"
)
_FRAGMENT_TERMS = 4


def _content(text: str) -> frozenset[str]:
    return terms(text) - _FRAME


def _statements(parts: Sequence[Part], question: str) -> Iterator[str]:
    """Yield each part as it would read alone, or an empty string if it states nothing."""
    title = header = ""
    for part in parts:
        text, is_header = _plain(part.text), part.kind == "row" and not header
        header = (header or text) if part.kind == "row" else ""
        leads = part.kind == "heading" or is_header or text.endswith((":", "?"))
        if _declines(text):
            # "I am not sure, but the fee is 15%" still makes a claim.
            text = " ".join(x.strip() for x in _ASIDE.split(text) if not _declines(x))
        wanted, has_figure = _content(text), re.search(r"\d", text)
        word, asked = _stance(text, question)
        if word and len(wanted) == 1:
            yield asked if word.lower() == "yes" else f"It is false that {asked}"
        elif leads and not has_figure:
            title = text.rstrip(":") if len(wanted) <= _FRAGMENT_TERMS else ""
            yield "" if is_header or len(wanted - terms(question)) <= 2 else text
        elif not wanted or (len(wanted) == 1 and len(terms(text)) > 2 and not has_figure):
            yield ""
        elif header:
            yield table_row(header, text)
        elif part.kind == "item" and title and len(wanted) <= _FRAGMENT_TERMS:
            yield f"{title}: {text}"
        else:
            yield text


def _declines(text: str) -> bool:
    """Tell if `text` refuses, or remarks that the sources lack something."""
    return refuses(text) or (_is_on_sources(text) and NEGATION.search(text) is not None)


def _plain(text: str) -> str:
    """Remove markup, citations and an opening such as "According to the context,"."""
    words = _MARKUP.sub("", without_citations(text)).translate(_TICKS).split()
    return _OPENING.sub("", " ".join(words))


def _foreign(parts: Sequence[Part], reads: Callable[[Sequence[str]], bool]) -> list[bool]:
    """Guess which parts are not English, by the tables of words and the classifier's vocabulary."""

    def is_unknown(text: str) -> bool:
        words = (word.strip(".,:;!?") for word in text.split() if not word[0].isupper())
        return not reads([word for word in words if re.fullmatch(r"[^!-@\[-`{-~]{2,}", word)])

    # A short part tells little, so one in plain ASCII goes by the whole reply.
    reply = " ".join(part.text for part in parts if part.kind != "code")
    whole = bool(languages_of(reply)) or is_unknown(reply)
    return [whole or (not part.text.isascii() and is_unknown(part.text)) for part in parts]


def _new_words(statement: str, known: frozenset[str]) -> int:
    starts = {word[:5] for word in known}
    wanted = _content(split_citations(statement)[0]) - _COMMON
    return sum(word[:5] not in starts for word in wanted)


def _is_on_sources(statement: str) -> bool:
    return bool(
        re.search(r"(?i)\b(?:passages?|context|documents?|excerpts?|information)\b", statement)
    )


def _stance(text: str, question: str) -> tuple[str, str]:
    """Return the "Yes" or "No" that opens `text`, and the question as a statement, or neither."""
    word, asked = _STANCE.match(_plain(text)), _YES_OR_NO.search(question[-300:])
    if not (word and asked):
        return "", ""
    return word[1], f"{asked[2]} {asked[1].lower()} {asked[3]}."


def _dropped_condition(statement: str, source: str, reply: frozenset[str]) -> str:
    """Return the condition of a sentence that `statement` repeats, if the whole reply lacks it."""
    for condition in _CONDITION.finditer(source):
        rest = _content(source.replace(condition[0], " "))
        repeats = 3 * len(rest & _content(statement)) >= 2 * len(rest) > 0
        if repeats and reply.isdisjoint(_content(condition[0]) - rest):
            return condition[0]
    return ""


def _cited_clauses(text: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the words before each run of citations, with the numbers that it cites."""
    pieces = re.split(rf"((?:[ ,]*(?:{CITATION}))+)", re.sub(r"`[^`]*`", "", text))
    for at in range(1, len(pieces), 2):
        clause = pieces[at - 1] if len(_content(pieces[at - 1])) > 1 else pieces[at + 1]
        yield _plain(clause).strip(" ,"), split_citations(pieces[at])[1]
