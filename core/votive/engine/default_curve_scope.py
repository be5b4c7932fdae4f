"""Warn where `Calibration.default()` is used outside what it was measured on."""

from __future__ import annotations

import re
from collections.abc import Iterator

from votive.engine.config import Config
from votive.question import Question
from votive.sample import Caveat

_OPEN_ANSWERS = ("Math", "Number")
# Open models state their size in their name, as in SmolLM2-360M or llama3.2:1b.
_SIZE = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)([mb])(?![a-z])|t5-(?:small|base|large)", re.I)
_SMALLEST_MEASURED = 4e9
_LOWEST_TEMPERATURE = 0.4


def unmeasured(config: Config, question: Question) -> Iterator[Caveat]:
    answer = question.answer or config.answer
    kind = type(answer).__name__
    temperature = getattr(config.strategy, "temperature", None)
    is_cold = isinstance(temperature, int | float) and temperature < _LOWEST_TEMPERATURE
    differences = {
        "tool calls": bool(question.tools),
        f"{kind} answers": not (question.tools or answer.option_count or kind in _OPEN_ANSWERS),
        "answers from passages": question.has_context,
        "replies without reasoning": not config.reasoning,
        "option probabilities": getattr(config.strategy, "probabilities", False),
        f"a temperature under {_LOWEST_TEMPERATURE}": is_cold,
        "several models": len(config.models) > 1,
        "models this small": any(map(_is_small, config.names)),
    }
    if found := [name for name, differs in differences.items() if differs]:
        message = (
            f"The default calibration was not measured on {' or '.join(found)}, and its confidence "
            "may be far too high. Label 30 or more questions, and use Calibration.fit."
        )
        yield Caveat(code="calibration_unmeasured", message=message)


def _is_small(name: str) -> bool:
    sizes = [
        float(number or 0) * (1e9 if unit.lower() == "b" else 1e6)
        for number, unit in _SIZE.findall(name)
    ]
    return bool(sizes) and max(sizes) < _SMALLEST_MEASURED
