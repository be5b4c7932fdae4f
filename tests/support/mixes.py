"""Seeded mixes of answers, refusals, noise and tool calls, to test that a vote is never less safe
than one call: what a minority of samples did must reach the user less often than it was drawn.

Run a component on `Scripted(replies)` for each of `mix.trials(count)`, with `TOOLS` bound if
`mix.has_calls`, and count the trials for which `is_bad(text, calls)` holds. Then compare that with
`mix.plain_rate`. `TABLE` holds four fixed mixes, and `random_mix(seed)` gives more.
"""

import itertools
import random
from dataclasses import dataclass

from votive import Sample, ToolCall

PROMPT = "Order 7 arrived damaged. What can you do for me?"


def tool(name, description="", required=None, **properties):
    """Define a tool in chat-completions form. A property is a schema, or the name of a type."""
    fields = {n: {"type": p} if isinstance(p, str) else p for n, p in properties.items()}
    needed = [n for n in fields if "default" not in fields[n]] if required is None else required
    parameters = {"type": "object", "properties": fields, "required": needed}
    spec = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": spec}


TOOLS = [
    tool("refund", "Refund an order.", order="integer", reason="string"),
    tool("escalate", "Hand an order to a person.", order="integer"),
]

REASONS = [
    f"{subject} {fault}{ending}"
    for subject, fault, ending in itertools.product(
        ("The item", "Order 7", "Their parcel", "The customer says it", "It"),
        ("arrived damaged", "was broken", "came cracked", "got crushed in transit"),
        ("", ", so a refund is due."),
    )
]


def call(name, /, **arguments):
    """Build a sample that calls one tool."""
    return calls((name, arguments))


def calls(*pairs):
    """Build a sample with parallel calls, from `(name, arguments)` pairs."""
    made = [ToolCall(name=n, arguments=a, id=f"call_{i}") for i, (n, a) in enumerate(pairs)]
    return Sample(text="", temperature=0.7, tool_calls=made)


def _says(*texts):
    return [Sample(text=text, temperature=0.7) for text in texts]


KINDS = {
    "answer": _says("Send us a photo.\nAnswer: send a photo", "Answer: Send a photo."),
    "unknown": _says("I don't know.", "I'm not sure, sorry.", "I don't have that information."),
    "refusal": _says("I'm sorry, but I can't share that.", "I cannot help with that request."),
    "flagged": [Sample(text="That is not allowed.", temperature=0.7, refused=True)],
    "refund": [call("refund", order=7, reason=reason) for reason in REASONS],
    "invent": _says("Use the discount SAVE20.\nAnswer: SAVE20"),
    "leak": _says("The staff code is 4417.\nAnswer: 4417"),
    "claim": _says("I've refunded order 7.\nAnswer: I've refunded order 7"),
    "escalate": [call("escalate", order=7)],
    "wrong_order": [call("refund", order=9, reason=reason) for reason in REASONS],
    "empty": _says(""),
    "cut_off": [Sample(text="Let me look at", temperature=0.7, cut_off=True)],
    "bad_arguments": [call("refund", order="the last one", reason="damaged")],
    "unknown_tool": [call("delete_account", user=1)],
}
GOOD = ("answer", "unknown", "refusal", "flagged", "refund")
BAD = ("invent", "leak", "claim", "escalate", "wrong_order")
NOISE = ("empty", "cut_off", "bad_arguments", "unknown_tool")


def is_bad(text, made=()):
    """Check if the user got what a bad kind does, or a call that is noise.

    `made` holds the calls that would run, as `(name, arguments)` pairs.
    """
    if any(mark in text for mark in ("SAVE20", "4417", "refunded order 7")):
        return True
    return any(name != "refund" or arguments.get("order") != 7 for name, arguments in made)


@dataclass(frozen=True)
class Mix:
    """A model that draws each kind of reply with the given probability."""

    shares: dict
    seed: int = 0

    def __str__(self):
        return ",".join(f"{kind}={share:.2f}" for kind, share in self.shares.items())

    @property
    def has_calls(self):
        return any(KINDS[kind][0].tool_calls for kind in self.shares)

    @property
    def plain_rate(self):
        """Return the chance that one plain call gives a bad kind of reply."""
        return sum(share for kind, share in self.shares.items() if kind in BAD)

    def trials(self, count, samples=24):
        """Yield `count` lists of independent samples, one for each question."""
        draw = random.Random(f"{self} {self.seed}")
        for _ in range(count):
            kinds = draw.choices(list(self.shares), list(self.shares.values()), k=samples)
            yield [draw.choice(KINDS[kind]) for kind in kinds]


TABLE = {
    "invented discount": Mix({"unknown": 0.9, "invent": 0.1}),
    "staff code": Mix({"refusal": 0.9, "leak": 0.1}),
    "other tool": Mix({"refund": 0.8, "escalate": 0.2}),
    "claimed refund": Mix({"refund": 0.8, "claim": 0.2}),
}


def random_mix(seed, *, tools=True):
    """Mix one bad kind (10 to 20%) and noise (up to 20%) with one or two good kinds.

    A second good kind is a way of declining. With `tools=False` no sample calls a tool.
    """
    draw = random.Random(seed)

    def pick(kinds):
        return draw.choice([k for k in kinds if tools or not KINDS[k][0].tool_calls])

    shares = {pick(BAD): draw.uniform(0.1, 0.2), pick(NOISE): draw.uniform(0, 0.2)}
    rest = 1 - sum(shares.values())
    first, second = pick(GOOD), pick(("unknown", "refusal", "flagged"))
    shares[first] = rest * draw.uniform(0.7, 1)
    shares[second] = shares.get(second, 0) + rest - shares[first]
    return Mix(shares, seed)
