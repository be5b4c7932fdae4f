"""Add up what a question has spent."""

from __future__ import annotations

from collections.abc import Sequence

from votive.engine.model_state import ModelState
from votive.sample import Usage


def usage_of(states: Sequence[ModelState]) -> Usage:
    return sum((state.usage for state in states), Usage())


def cost_of(states: Sequence[ModelState]) -> float | None:
    """Add up what was billed, or return None if any part of it has no known price."""
    costs = [state.cost for state in states if state.usage.requests]
    return sum(filter(None, costs), 0.0) if costs and None not in costs else None
