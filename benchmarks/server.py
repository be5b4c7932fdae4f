"""200 clients at once against `votive serve`: losses, memory, and the server's CPU per vote.

The server is a process of its own, with the default strategy, and its model is a loopback server.
"""

import argparse
import asyncio
import threading

import httpx2
import psutil

from benchmarks.loopback import print_table
from tests.support.openai_server import OpenAIServer
from tests.support.serving import serve_command

REPLY = "Each crate holds 12 melons, and there are 7 crates, so I multiply. " * 4 + "\nAnswer: 84"


async def wave(url, clients, votes, stream):
    """Each client asks `votes` questions in turn on its own connection. Return how many failed."""
    body = {"messages": [{"role": "user", "content": "How many melons?"}], "stream": stream}

    async def client():
        async with httpx2.AsyncClient(timeout=300, verify=False) as http:
            replies = [await http.post(f"{url}/chat/completions", json=body) for _ in range(votes)]
        return sum(reply.status_code != 200 or "84" not in reply.text for reply in replies)

    return sum(await asyncio.gather(*(client() for _ in range(clients))))


def rows(clients, votes, waves):
    with (
        OpenAIServer(REPLY, delay=0.05) as provider,
        serve_command("--model", "openai:m", "--base-url", provider.url) as (process, url),
    ):
        threading.Thread(target=process.stderr.read, daemon=True).start()
        server = psutil.Process(process.pid)
        asyncio.run(wave(url, 4, 2, stream=False))
        for number in range(waves):
            before, stream = sum(server.cpu_times()[:2]), number % 2 == 1
            lost = asyncio.run(wave(url, clients, votes, stream))
            milliseconds = 1000 * (sum(server.cpu_times()[:2]) - before) / (clients * votes)
            memory = server.memory_info().rss / 1e6
            asked = (number + 1) * clients * votes
            yield asked, "yes" if stream else "no", lost, f"{milliseconds:.1f}", f"{memory:.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--waves", type=int, default=6)
    arguments = parser.parse_args()
    headings = ("votes so far", "streamed", "lost", "CPU per vote, ms", "memory, MB")
    print_table(headings, rows(arguments.clients, 5, arguments.waves))
