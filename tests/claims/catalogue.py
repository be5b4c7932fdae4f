"""Generate passages of any size about a shop's products, and replies that they support."""

import random
from itertools import product

_KINDS = ["kettle", "lamp", "desk", "tent", "drill", "radio", "blender", "printer", "heater", "fan"]
_SYLLABLES = ("ra", "no", "mi", "te", "lu", "ko", "sa")
_LINES = ["".join(parts).title() for parts in product(_SYLLABLES, repeat=3)]
_FACTS = (
    "The {} costs ${} in our shops.",
    "A broken {} is repaired free of charge for {} months after the sale.",
    "Delivery of the {} takes {} working days within the country.",
    "Packed in its box, the {} weighs {} kilograms.",
    "The {} can be returned within {} days if it is unused.",
)
_PRODUCTS_IN_A_PASSAGE = 6


def _facts(number):
    draw = random.Random(number)
    name = f"{_LINES[number * 57 % len(_LINES)]} {_KINDS[number % len(_KINDS)]}"
    return [fact.format(name, draw.randrange(2, 90)) for fact in _FACTS]


def passages(count, length=1):
    """Return passages of about 400 tokens times `length`."""
    size = _PRODUCTS_IN_A_PASSAGE * length
    return [
        " ".join(fact for number in range(at * size, (at + 1) * size) for fact in _facts(number))
        for at in range(count)
    ]


def replies():
    """Return five replies, each with ten of the same twelve facts of `passages(5)`."""
    facts = [_facts(2 * at)[at % len(_FACTS)] for at in range(12)]
    return [" ".join(random.Random(seed).sample(facts, 10)) for seed in range(5)]
