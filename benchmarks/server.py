"""200 clients at once against `votive serve`: losses, memory, and the server's CPU per vote.

The server is a process of its own, with the default strategy, and its model is a loopback server.
"""

import argparse
import asyncio
import random
import threading
import time

import httpx2
import openai
import psutil

from benchmarks.loopback import print_table
from tests.support.openai_server import OpenAIServer
from tests.support.serving import serve_command

STEPS = [
    f"{opening} {fact}, so I can go on."
    for opening in ("First,", "Note that", "I see that", "We are told that")
    for fact in ("each crate holds 12 melons", "there are 7 crates", "the crates are all full")
]


def reply(body, index):
    """Give about 60 words, different in every sample, that end with the same answer."""
    steps = random.Random(index).sample(STEPS, 5)
    return " ".join(steps) + " That makes 84 melons.\nAnswer: 84"


async def wave(url, clients, votes, stream):
    """Each client asks `votes` questions in turn on its own connection. Return how many failed."""
    body = {"messages": [{"role": "user", "content": "How many melons?"}], "stream": stream}

    async def client():
        async with httpx2.AsyncClient(timeout=300, verify=False) as http:
            replies = [await http.post(f"{url}/chat/completions", json=body) for _ in range(votes)]
        return sum(reply.status_code != 200 or "84" not in reply.text for reply in replies)

    return sum(await asyncio.gather(*(client() for _ in range(clients))))


async def sdk_milliseconds(url, clients, votes):
    """Return the CPU time of a vote's one request through the bare SDK, under the same load."""
    asked = {"model": "m", "messages": [{"role": "user", "content": "How many melons?"}], "n": 5}
    async with openai.AsyncOpenAI(base_url=url, api_key="none") as sdk:

        async def client():
            for _ in range(votes):
                await sdk.chat.completions.with_raw_response.create(**asked)

        await client()
        start = time.thread_time()
        await asyncio.gather(*(client() for _ in range(clients)))
    return 1000 * (time.thread_time() - start) / (clients * votes)


def rows(clients, votes, waves):
    with (
        OpenAIServer(reply, delay=0.05) as provider,
        serve_command("--model", "openai:m", "--base-url", provider.url) as (process, url),
    ):
        threading.Thread(target=process.stderr.read, daemon=True).start()
        server = psutil.Process(process.pid)
        asyncio.run(wave(url, 4, 2, stream=False))
        bare = asyncio.run(sdk_milliseconds(provider.url, clients, votes))
        for number in range(waves):
            before, stream = sum(server.cpu_times()[:2]), number % 2 == 1
            lost = asyncio.run(wave(url, clients, votes, stream))
            milliseconds = 1000 * (sum(server.cpu_times()[:2]) - before) / (clients * votes)
            memory = server.memory_info().rss / 1e6
            asked = (number + 1) * clients * votes
            yield (
                asked,
                "yes" if stream else "no",
                lost,
                f"{milliseconds:.1f}",
                f"{milliseconds - bare:.1f}",
                f"{memory:.0f}",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--waves", type=int, default=4)
    arguments = parser.parse_args()
    headings = (
        "votes so far",
        "streamed",
        "lost",
        "CPU per vote, ms",
        "less the SDK's request",
        "memory, MB",
    )
    print_table(headings, rows(arguments.clients, 5, arguments.waves))
