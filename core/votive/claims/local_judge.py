"""Use a local entailment model as the judge.

The model reads at most 512 tokens, and is slower and less accurate on long premises. So each claim
is paired with short ones: the sentences, from anywhere in a text, that cover most of its words.
A claim that fails is tried on a wider premise, a narrower one, and one from several passages. The
pairs of a reply are scored in batches. Their number does not grow with the passages.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from votive.backends.huggingface import classifier as nli
from votive.claims.passages import Passage, terms, word_pairs
from votive.claims.scoring import PASS_MARK, Case, Finding, Findings
from votive.claims.splitting import Statement

_SENTENCES = 3
_PASSAGES = 3
_WIDE_CHARACTERS = 1200
# A sample that neither states nor denies a claim earns this much if it has all the claim's words.
_CREDIT_FOR_OVERLAP = 0.25
# The model is as sure of a subtly changed sentence as of a quotation, so rewording costs a little.
_COST_OF_REWORDING = 0.1
_SURE_CONTRADICTION = 0.9
_ON_TOPIC = 0.5


class _Premise(NamedTuple):
    text: str
    sources: tuple[int, ...]
    overlap: float
    """The share of the claim's words that its source has."""


_Scored = list[tuple[_Premise, nli.Probabilities]]


def judge(model: str, case: Case) -> Findings:
    """Score every claim. If the model cannot be loaded or run, they are all left unchecked."""
    try:
        found = _findings(nli.classifier(model), case)
    except Exception as error:  # the samples were paid for, and must not be lost
        return Findings([None] * len(case.statements), f"The judge raised {error!r:.200}.")
    return Findings(found, "They are too long for the judge." if None in found else "")


def _findings(classifier: nli.Classifier, case: Case) -> list[Finding | None]:
    def score(premises: Sequence[Sequence[_Premise]]) -> list[_Scored | None]:
        by_claim = list(zip(case.statements, premises, strict=True))
        pairs = [(p.text, s.meaning) for s, own in by_claim for p in own if p.text]
        known = dict(zip(pairs, classifier.probabilities(pairs), strict=True))
        silent = nli.Probabilities(0, 0)
        rows = ([(p, known.get((p.text, s.meaning), silent)) for p in own] for s, own in by_claim)
        return [[(p, x) for p, x in row if x] if all(x for _, x in row) else None for row in rows]

    statements = case.statements
    alone = score([_from_passages(case, statement) for statement in statements])
    retried = score(
        [
            [] if _sources(scored or []) else _second_chance(case, statement)
            for statement, scored in zip(statements, alone, strict=True)
        ]
    )
    samples = score(
        [[_premise(other, at, s) for at, other in enumerate(case.others)] for s in statements]
    )
    return [
        None
        if first is None or by_sample is None
        else _finding(first + (second or []), by_sample, _reworded(case, statement))
        for statement, first, second, by_sample in zip(
            statements, alone, retried, samples, strict=True
        )
    ]


def _reworded(case: Case, statement: Statement) -> float:
    """Return the share of a claim's pairs of adjacent words that no passage has."""
    pairs = word_pairs(statement.meaning)
    new = pairs.difference(*(pairs & passage.word_pairs for passage in case.passages))
    return len(new) / max(1, len(pairs))


def _finding(by_passage: _Scored, by_sample: _Scored, reworded: float) -> Finding:
    agreement = tuple(
        x.entailment + _CREDIT_FOR_OVERLAP * premise.overlap * max(0, 1 - sum(x))
        for premise, x in by_sample
    )
    if not by_passage:
        return Finding(by_sample=agreement, contradicted=2 * _denials(by_sample) > len(by_sample))
    support = max(x.entailment for _, x in by_passage) * (1 - _COST_OF_REWORDING * reworded)
    return Finding(support, _sources(by_passage), agreement, _denials(by_passage) > 0)


def _sources(scored: _Scored) -> tuple[int, ...]:
    """List the passages that entail a claim, but not one with far fewer of its words."""
    passing = [premise for premise, x in scored if x.entailment >= PASS_MARK]
    least = _ON_TOPIC * max((premise.overlap for premise in passing), default=0)
    return tuple(sorted({at for p in passing if p.overlap >= least for at in p.sources}))


def _denials(scored: _Scored) -> int:
    """Count the contradictions. The model often finds one in a text on another subject."""
    return sum(x.contradiction >= _SURE_CONTRADICTION and p.overlap >= _ON_TOPIC for p, x in scored)


def _premise(passage: Passage, index: int, statement: Statement) -> _Premise:
    wanted = terms(statement.meaning)
    overlap = len(wanted & passage.terms) / max(1, len(wanted))
    return _Premise(passage.excerpt(wanted, _SENTENCES), (index,), overlap)


def _ranked(case: Case, statement: Statement) -> list[int]:
    """List the passages that have text, those with most of the claim's words first."""
    wanted = terms(statement.meaning)

    def closeness(at: int) -> tuple[int, int]:
        passage = case.passages[at]
        in_one_sentence = max(len(wanted & own) for own in passage.sentence_terms)
        return len(wanted & passage.terms) + in_one_sentence, -at

    filled = (at for at, passage in enumerate(case.passages) if passage.spans)
    return sorted(filled, key=closeness, reverse=True)


def _cited(case: Case, statement: Statement) -> Iterable[int]:
    return (at for at in case.cited(statement).values() if at is not None)


def _from_passages(case: Case, statement: Statement) -> list[_Premise]:
    """Take a premise from each of the closest passages, and from each that the claim cites."""
    chosen = dict.fromkeys([*_ranked(case, statement)[:_PASSAGES], *_cited(case, statement)])
    return [_premise(case.passages[at], at, statement) for at in chosen]


def _second_chance(case: Case, statement: Statement) -> list[_Premise]:
    """Try other premises for a claim that failed. It may sum up a passage, or draw on several."""
    premises, wanted = _across_passages(case, statement), terms(statement.meaning)
    for at in _ranked(case, statement)[:1]:
        passage = case.passages[at]
        first = _premise(passage, at, statement)
        wide = passage.window_about(wanted, _WIDE_CHARACTERS)
        if first.overlap >= _ON_TOPIC and len(wide) > len(first.text):
            premises.append(first._replace(text=wide))
        # Similar sentences, as in a list of prices, can distract from one that has all its words.
        narrow = passage.excerpt(wanted, 1)
        if wanted <= terms(narrow) and narrow != first.text:
            premises.append(first._replace(text=narrow))
    return premises


def _across_passages(case: Case, statement: Statement) -> list[_Premise]:
    left = terms(statement.meaning)
    parts: dict[int, str] = {}
    ranked = _ranked(case, statement)
    for _ in range(min(_PASSAGES, len(ranked))):
        best = max(ranked, key=lambda at: len(left & case.passages[at].terms) * (at not in parts))
        if best in parts or not left & case.passages[best].terms:
            break
        parts[best] = case.passages[best].excerpt(left, 1 if parts else 2)
        left -= terms(parts[best])
    return [_Premise(" ".join(parts.values()), tuple(parts), 0)] if len(parts) > 1 else []
