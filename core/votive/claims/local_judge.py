"""Use a local entailment model as the judge.

Each claim is paired with short premises: the sentences of a passage that cover most of its words.
All the pairs of a reply are scored together, in batches.
"""

from __future__ import annotations

from votive.answers.semantic import nli
from votive.claims.findings import PASS_MARK, Case, Finding, Findings
from votive.claims.passages import Passage, terms

_SENTENCES = 3


def judge(model: str, case: Case) -> Findings:
    """Score every claim. If the model cannot be loaded or run, they are all left unchecked."""
    try:
        classifier = nli.classifier(model)
        return Findings([_finding(classifier, case, s.meaning) for s in case.statements])
    except Exception as error:  # the samples were paid for, and must not be lost
        return Findings([None] * len(case.statements), f"The judge raised {error!r:.200}.")


def _finding(classifier: nli.Classifier, case: Case, claim: str) -> Finding:
    pairs = [(_focus(text, terms(claim)), claim) for text in (*case.passages, *case.others)]
    scores = [found.entailment if found else 0.0 for found in classifier.probabilities(pairs)]
    by_passage, by_sample = scores[: len(case.passages)], scores[len(case.passages) :]
    sources = tuple(at for at, score in enumerate(by_passage) if score >= PASS_MARK)
    return Finding(max(by_passage) if case.has_passages else None, sources, tuple(by_sample))


def _focus(passage: Passage, wanted: frozenset[str]) -> str:
    return " ".join(map(passage.sentence, sorted(passage.closest(wanted, _SENTENCES))))
