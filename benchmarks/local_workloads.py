"""The work that the local benchmarks time. It uses only what version 0.1.0 had too.

Run as a module, it loads a model in the dtype given, then times each workload named on its input.
Each run has its own `number`, which starts its prompts, so that no run reuses an earlier prefix.
"""

import json
import sys
import time
from dataclasses import dataclass
from functools import cache

import PIL.Image
import PIL.ImageDraw

from votive import Choice, Draw, HuggingFaceBackend, Message, Number, Request, Voter

TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTIONS = 32
GOODS = ["rye", "oats", "barley", "wheat", "spelt"]
TROUBLES = ["a spring flood", "a cracked millstone", "a long frost", "a fire in the loft"]


def year(i):
    return (
        f"In {1841 + i} the mill ground {310 + 17 * i} sacks of {GOODS[i % 5]}, and stood idle "
        f"for {3 + i % 9} days after {TROUBLES[i % 4]}."
    )


def shapes():
    picture = PIL.Image.new("RGB", (512, 512), "white")
    pen = PIL.ImageDraw.Draw(picture)
    pen.ellipse((40, 150, 240, 350), fill="red")
    pen.rectangle((290, 160, 470, 340), fill="blue")
    return picture


@dataclass(frozen=True)
class Scenario:
    """One question, with the number of samples and the temperature of each round."""

    text: str
    max_tokens: int
    rounds: tuple = ((16, 0.7),)
    model: str = TEXT_MODEL

    def request(self, number):
        images = (shapes(),) if self.model == VISION_MODEL else ()
        message = Message("user", f"{number}. {self.text}", images)
        return Request((message,), max_tokens=self.max_tokens)

    def run(self, backend, number):
        opened = backend.open(self.request(number))
        usages = [
            backend.draw(opened, Draw(n, temperature, number * 10 + i)).usage
            for i, (n, temperature) in enumerate(self.rounds)
        ]
        backend.close(opened)
        return totals(usages, samples=sum(n for n, _ in self.rounds))


REPORT = (
    " ".join(map(year, range(22))) + "\n\nDescribe in detail how the mill fared over these years."
)
PROBLEM = (
    "A baker fills 7 trays with 12 rolls each. She sells 31 rolls in the morning and 24 in the "
    "afternoon. How many rolls are left? Think step by step."
)
SCENARIOS = {
    "long": Scenario(REPORT, 32),
    "long-5": Scenario(REPORT, 32, ((5, 0.7),)),
    "short": Scenario(PROBLEM, 128),
    "short-3": Scenario(PROBLEM, 128, ((3, 0.7),)),
    "image": Scenario("Describe this image in detail.", 32, model=VISION_MODEL),
    "phases": Scenario(REPORT, 32, ((6, 0.7), (5, 0.8), (5, 0.9))),
}


def questions(backend, number, *, in_a_loop=False):
    """Ask reading questions under the default strategy."""
    voter = Voter(backend, answer=Number(), max_tokens=48, seed=number)
    asked = ["How many sacks did the mill grind?", "For how many days was the mill idle?"]
    prompts = [f"{number}. {year(i)} {asked[i % 2]}" for i in range(QUESTIONS)]
    return of_results([*map(voter.ask, prompts)] if in_a_loop else voter.ask_many(prompts))


def labels(backend, number):
    """Give one-token labels under a shared instruction of 600 tokens."""
    system = f"{number}. Sort each record by its trouble. Earlier records: "
    system += " ".join(map(year, range(19)))
    answer = Choice(["flood", "millstone", "frost", "fire"])
    voter = Voter(backend, answer=answer, reasoning=False, max_tokens=1, seed=number)
    chats = [[Message("system", system), Message("user", year(30 + i))] for i in range(QUESTIONS)]
    return of_results(voter.ask_many(chats))


def of_results(results):
    return totals([r.usage for r in results], samples=sum(len(r.samples) for r in results))


def totals(usages, samples):
    return {
        "prompt": sum(usage.input_tokens for usage in usages),
        "tokens": sum(usage.output_tokens for usage in usages),
        "rounds": sum(usage.requests for usage in usages),
        "samples": samples,
    }


WORKLOADS = {
    **{name: scenario.run for name, scenario in SCENARIOS.items()},
    "many": questions,
    "loop": lambda backend, number: questions(backend, number, in_a_loop=True),
    "labels": labels,
}


def main():
    @cache
    def loaded(model):
        backend = HuggingFaceBackend(model, device="cpu", dtype=sys.argv[1])
        for n in (3, 16):
            Scenario("Tell me a story.", 3, ((n, 1.0),)).run(backend, 0)
        return backend

    for line in sys.stdin:
        name, number = line.split()
        backend = loaded(SCENARIOS[name].model if name in SCENARIOS else TEXT_MODEL)
        start, cpu = time.perf_counter(), time.process_time()
        counts = WORKLOADS[name](backend, int(number))
        seconds = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu}
        print(json.dumps(counts | seconds), flush=True)


if __name__ == "__main__":
    main()
