"""What sixteen samples cost in requests and in time, whatever a server makes of `n`."""

import asyncio
import time
from statistics import median

from tests.support.openai_server import OpenAIServer
from votive import MajorityVote, OpenAIBackend, Voter

SAMPLES = 16
LATENCY = 0.2
REPEATS = 3
SERVERS = {
    "honoured": {},
    "capped at 4": {"max_n": 4},
    "ignored": {"n": "ignored"},
    "refused": {"n": "refused"},
    "refused above 4": {"n": "refused", "max_n": 4},
}


def timed(voter):
    start = time.perf_counter()
    result = voter.ask("2 + 2?")
    return time.perf_counter() - start, result


async def timed_async(voter):
    start = time.perf_counter()
    result = await voter.aask("2 + 2?")
    return time.perf_counter() - start, result


async def twice_async(voter):
    return await timed_async(voter), await timed_async(voter)


def first_and_later(server, path):
    """Two questions on a new backend, which has to learn about `n` in the first."""
    voter = Voter(OpenAIBackend("m", server.url), strategy=MajorityVote(SAMPLES))
    runs = (timed(voter), timed(voter)) if path == "sync" else asyncio.run(twice_async(voter))
    assert all(len(result.samples) == SAMPLES for _, result in runs)
    return runs


def main():
    with OpenAIServer(delay=LATENCY) as server:
        single = Voter(OpenAIBackend("m", server.url), strategy=MajorityVote(1))
        asyncio.run(timed_async(single))  # loads the SDK's async half
        one = median(timed(single)[0] for _ in range(REPEATS))
    print(f"One request takes {one * 1000:.0f} ms. Times are multiples of that.\n")
    print("| `n` is | billed requests | refused | ask, first | later | aask, first | later |")
    print("|---|---|---|---|---|---|---|")
    for name, options in SERVERS.items():
        ratios = []
        with OpenAIServer(delay=LATENCY, **options) as server:
            for path in ("sync", "async"):
                firsts, laters = zip(
                    *(first_and_later(server, path) for _ in range(REPEATS)), strict=True
                )
                ratios += [
                    median(seconds for seconds, _ in runs) / one for runs in (firsts, laters)
                ]
        usage = firsts[0][1].usage
        cells = [name, usage.requests, usage.failed_requests, *(f"{r:.2f}" for r in ratios)]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
