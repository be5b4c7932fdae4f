"""Search for replies, passages and schemas that take too long to read.

    python -m benchmarks.slow_inputs --texts 200 --schemas 1000

A text is a short random unit, repeated. It is slow if four times its length takes over nine times
as long. A schema is a random tree of keywords, references and patterns, checked against one value.
The search runs with 3 GB of data memory, and stops each try after three seconds of CPU time.
"""

import argparse
import contextlib
import gc
import json
import random
import resource
import signal
import string
import time
import traceback
from collections import Counter

import votive
from benchmarks.reading_time import TYPES, UNITS
from tests.claims.judging import parts
from tests.support.judges import Judge
from tests.support.scripted import Scripted
from votive.answers.semantic.answer import WholeReply
from votive.support.json_schema import SchemaValidator

TOKENS = [*string.punctuation, *" \n\t1aAé中。，’“—•", "a ", "A. ", "and ", "or ", "not ", "May "]
TOKENS += ["\n1. ", "[1]", "```", "I cannot ", "http://", "one ", "Paris ", *UNITS.values()]
OPENINGS = ["", "", "Answer: ", "Answer: A, ", "The fee is 12 ", "- ", '{"a": "', "I'm sorry, "]
FACT = "The fee is 12 dollars."
TOOL = {"type": "function", "function": {"name": "f"}}


class Stopped(BaseException):
    """A try has had its time."""


def seconds(work):
    """Return the CPU time of `work`, and the line of votive that it was most often seen on."""
    seen = Counter()

    def look(signal_number, frame):
        own = (f for f in reversed(traceback.extract_stack(frame)) if "/votive/" in f.filename)
        if place := next(own, None):
            seen[f"{place.filename.rpartition('/votive/')[2]}:{place.lineno}"] += 1
        if time.process_time() - start > 3:
            raise Stopped

    signal.signal(signal.SIGVTALRM, look)
    start = time.process_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
    try:
        with contextlib.suppress(Stopped, votive.VotiveError):
            work()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return time.process_time() - start, max(seen, key=seen.get, default="")


def reading(answer_type):
    def read(text):
        sample = votive.Sample(text=text)
        answer_type.declines(sample)
        if (answer := answer_type.read_sample(sample)) is not None:
            answer_type.key(answer)

    return read


def vote(replies, question, **settings):
    return votive.Voter(Scripted(replies), strategy=votive.MajorityVote(2), **settings).ask(
        question
    )


def calls(text):
    made = (votive.ToolCall(name="f", arguments={"query": text + end}) for end in "ab")
    samples = [votive.Sample(text="", tool_calls=[call]) for call in made]
    vote(samples, votive.Question("Well?", tools=[TOOL]))


def approve(prompt):
    rows = [[label, "", "supported", "0", "1", ""] for label in parts(prompt)]
    rows[-1][2:5] = "unsupported", "9", ""  # the control item
    return json.dumps({"verdicts": rows, "kind": "answer"})


def check(reply, passage):
    votive.Voter(Judge(approve)).check("Well?", reply, [passage])


TARGETS = {type(each).__name__: reading(each) for each in TYPES} | {
    "a drop-in's reply": lambda text: vote([text, f"{text} b"], "Well?", answer=WholeReply()).prose,
    "a judge's reply": lambda text: votive.Voter(Scripted([text])).check("Well?", FACT, [FACT]),
    "a tool's argument": calls,
    "a question": lambda text: vote(["It is red.", "It is blue."], text),
    "a checked reply": lambda text: check(text, FACT),
    "a passage": lambda text: check(FACT, text),
}


def search_texts(count, rng, targets):
    found = {}
    cases = [("a", token, "b") for token in TOKENS]
    while len(cases) < count:
        unit = "".join(rng.choices(TOKENS, k=rng.randint(1, 3)))
        cases.append((rng.choice(OPENINGS), unit, rng.choice(["", "b", "!x", " b."])))
    for opening, unit, end in cases[:count]:
        short, long = (opening + unit * (size // len(unit)) + end for size in (6000, 24_000))
        for name, target in targets.items():
            first, _ = seconds(lambda: target(short))  # noqa: B023
            if first > 0.02:
                second, place = seconds(lambda: target(long))  # noqa: B023
                if second > min(max(9 * first, 0.2), 3) and place not in found:
                    found[place] = f"{name}, {opening, unit, end}: {first:.2f} s, {second:.2f} s"
                    print(f"slow at {place}: {found[place]}", flush=True)
    print(f"{count} texts through {len(targets)} readers: {len(found)} slow places")


def pattern(rng, depth=3):
    if not depth:
        return rng.choice(["a", "aa", r"\w", r"\s?", ".", "[a ]", r"\1", "^", "$"])
    inner = rng.choice(["", "|"]).join(pattern(rng, rng.randrange(depth)) for _ in range(2))
    repeat = rng.choice(["", "*", "+", "+?", "{2,}", "{30}", "{0,99}"])
    return f"({rng.choice(['', '', '?:', '?=', '?<!'])}{inner}){repeat}"


def schema(rng, depth=3):
    made = {}
    for _ in range(rng.randint(1, 3)):
        if not depth or rng.random() < 0.3:
            made |= rng.choice(
                [
                    {"$ref": rng.choice(["#", "#/$defs/a"])},
                    {"pattern": f"^{pattern(rng)}$"},
                    {"uniqueItems": True},
                    {"type": rng.choice(["object", "array", "string"])},
                    {rng.choice(["unevaluatedProperties", "unevaluatedItems"]): False},
                    {"$schema": "http://json-schema.org/draft-07/schema#"},
                ]
            )
            continue
        inner = schema(rng, depth - 1)
        made |= rng.choice(
            [
                {rng.choice(["allOf", "anyOf", "oneOf"]): [inner, schema(rng, depth - 1), inner]},
                {rng.choice(["items", "contains", "additionalProperties", "not", "if"]): inner},
                {"patternProperties": {pattern(rng): inner}},
                {"properties": {"a": inner}},
            ]
        )
    return made


def search_schemas(count, rng):
    words = "a" * 60 + " a" * 30 + "!"
    nested = [json.loads(a * 30 + "1" + b * 30) for a, b in (("[", "]"), ('{"a":', "}"))]
    values = [words, words * 50, {words: words}, [{"a": n} for n in range(500)], *nested]

    def apply(made, value):
        validator = SchemaValidator(made)
        validator.check_schema()
        with contextlib.suppress(RecursionError):
            validator.is_valid(value)

    times = []
    for _ in range(count):
        made, value = schema(rng) | {"$defs": {"a": schema(rng)}}, rng.choice(values)
        times.append(seconds(lambda: apply(made, value))[0])  # noqa: B023
        if times[-1] > 1.5:
            print(f"slow: {times[-1]:.2f} s, {json.dumps(made)} on {value!r:.40}", flush=True)
    limited = sum(each > 0.25 for each in times)
    print(f"{count} schemas: {limited} took over 0.25 s, and the slowest {max(times):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=int, default=200)
    parser.add_argument("--schemas", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=TARGETS)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9,) * 2)
    for target in TARGETS.values():
        target(FACT)  # loads the libraries, which the collector then need not walk
    gc.freeze()
    if arguments.schemas:
        search_schemas(arguments.schemas, random.Random(arguments.seed))
    chosen = {name: TARGETS[name] for name in arguments.only}
    search_texts(arguments.texts, random.Random(arguments.seed), chosen)
