"""Vote on a fixed set of options."""

from votive.answers.choice.answer import Choice

__all__ = ["Choice"]
