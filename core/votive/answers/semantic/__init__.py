"""Vote on free text by its meaning."""

from votive.answers.semantic.answer import Semantic, WholeReply
from votive.answers.semantic.entailment import EntailmentJudge

__all__ = ["EntailmentJudge", "Semantic", "WholeReply"]
