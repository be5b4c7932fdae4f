"""Vote on mathematical expressions by their value."""

from votive.answers.math.answer import Math

__all__ = ["Math"]
