"""votive's own cost with an instant backend: per sample, and per question as a job grows."""

import asyncio
import time
import tracemalloc
from statistics import median

import openai

from tests.support.openai_server import OpenAIServer
from votive import Backend, Batch, MajorityVote, Number, Sample, Voter

SAMPLES = 16
ROUNDS = 5
QUESTIONS_PER_ROUND = 40
JOB_SIZES = (1_000, 10_000)
JOB_SAMPLES = 4
MESSAGES = [{"role": "user", "content": "How many melons do 7 crates hold?"}]


class Instant(Backend):
    """No two replies are alike, so that nothing is saved by remembering one."""

    name = "instant"

    def __init__(self, max_n=None):
        self.max_n, self.count = max_n, 0

    def draw(self, opened, draw):
        self.count += draw.n
        texts = (
            f"Try {i}: each crate holds 12, and 7 times 12 is 84.\nAnswer: {84 + (i % 4 == 0)}"
            for i in range(self.count - draw.n, self.count)
        )
        return Batch([Sample(text=text, temperature=draw.temperature) for text in texts])

    async def adraw(self, opened, draw):
        return self.draw(opened, draw)


def voter_of(samples, max_n=None):
    return Voter(Instant(max_n), answer=Number(), strategy=MajorityVote(samples))


def seconds_each(work):
    start = time.perf_counter()
    for _ in range(QUESTIONS_PER_ROUND):
        work()
    return (time.perf_counter() - start) / QUESTIONS_PER_ROUND


def per_sample():
    whole, singly = voter_of(SAMPLES), voter_of(SAMPLES, max_n=1)
    with OpenAIServer() as server, asyncio.Runner() as runner:
        client = openai.OpenAI(base_url=server.url, api_key="none")
        cases = {
            "sdk": lambda: client.chat.completions.create(model="m", messages=MESSAGES),
            "ask, one request": lambda: whole.ask(MESSAGES),
            "aask, one request": lambda: runner.run(whole.aask(MESSAGES)),
            "ask, a request per sample": lambda: singly.ask(MESSAGES),
            "aask, a request per sample": lambda: runner.run(singly.aask(MESSAGES)),
        }
        rounds = [{name: seconds_each(work) for name, work in cases.items()} for _ in range(ROUNDS)]
    times = {name: median(entry[name] for entry in rounds) for name in cases}
    request = times.pop("sdk")
    print(f"One loopback request through the openai SDK takes {request * 1e6:.0f} µs.\n")
    print(f"| {SAMPLES} samples by | µs per sample | share of one request |\n|---|---|---|")
    for name, seconds in times.items():
        print(f"| {name} | {seconds / SAMPLES * 1e6:.0f} | {seconds / SAMPLES / request:.3f} |")


def run_job(size):
    questions = (f"How many melons do {number} crates hold?" for number in range(size))
    assert sum(1 for _ in voter_of(JOB_SAMPLES).ask_each(questions)) == size


def per_question():
    print("\n| questions in `ask_each` | µs per question | peak memory, kB |\n|---|---|---|")
    run_job(100)
    for size in JOB_SIZES:
        start = time.perf_counter()
        run_job(size)
        seconds = time.perf_counter() - start
        # Tracing slows everything, so memory gets a run of its own.
        tracemalloc.start()
        run_job(size)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| {size:,} | {seconds / size * 1e6:.0f} | {peak / 1000:.0f} |")


if __name__ == "__main__":
    per_sample()
    per_question()
