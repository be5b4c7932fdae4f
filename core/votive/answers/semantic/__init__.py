"""Voting on free text by what it means."""

from votive.answers.semantic.answer import Semantic
from votive.answers.semantic.entailment import EntailmentJudge

__all__ = ["EntailmentJudge", "Semantic"]
