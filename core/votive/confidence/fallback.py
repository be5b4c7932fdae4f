"""Choose an answer when the judge gave no verdict, so that a vote is no worse than one call.

Replies that mean the same are then counted apart. The leader by wording may be a minority that
happens to repeat itself, such as a leaked code among refusals in many words.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from votive.answers.typical import first_without_rare_detail


def stands(leader: int, choices: Sequence[int | None], unjudged: Collection[int]) -> bool:
    """Tell if `leader` wins whatever the judge would have said of the `unjudged` classes."""
    others = Counter(choice for choice in choices if choice not in (None, leader))
    loose = sum(others.pop(choice, 0) for choice in unjudged)
    return choices.count(leader) > loose + max(others.values(), default=0)


def first_sample(choices: Sequence[int | None], texts: Sequence[str]) -> int:
    """Return the index of the first sample that has a class, passing over one that stands out."""
    readable = [index for index, choice in enumerate(choices) if choice is not None]
    return readable[first_without_rare_detail([texts[index] for index in readable])]
