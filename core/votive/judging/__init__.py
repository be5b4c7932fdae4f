"""Ask a language model to judge texts, without doing I/O."""

from votive.judging.steps import Compute, Consult

__all__ = ["Compute", "Consult"]
