"""Many questions at once on a healthy server, against the same requests through the bare SDK."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import openai

from benchmarks.loopback import lost, print_table
from tests.support.openai_server import OpenAIServer
from votive import OpenAIBackend, Voter

LATENCY = 1.0
REPEATS = 3
# The default strategy draws four samples, and stops if they agree.
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "What is 2 + 2?"}], "n": 4}


def in_threads(call, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: call(), range(count)))


async def in_tasks(call, count):
    return await asyncio.gather(*(call() for _ in range(count)))


def sdk(url, count, driver):
    async def run():
        async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:
            await in_tasks(lambda: client.chat.completions.create(**REQUEST), count)

    if driver == "async":
        asyncio.run(run())
        return
    with openai.OpenAI(base_url=url, api_key="none") as client:
        in_threads(lambda: client.chat.completions.create(**REQUEST), count)


def job(url, count, driver):
    assert lost(Voter(OpenAIBackend("m", url), timeout=10), count, driver, concurrency=count) == 0


def chats(url, count, driver):
    voter = Voter(OpenAIBackend("m", url))
    if driver == "sync":
        in_threads(lambda: voter.ask(REQUEST["messages"]), count)
    else:
        asyncio.run(in_tasks(lambda: voter.aask(REQUEST["messages"]), count))


def seconds(work, count, driver):
    with OpenAIServer(delay=LATENCY) as server:
        start = time.perf_counter()
        work(server.url, count, driver)
        assert len(server.requests) == count
        return time.perf_counter() - start


def row(name, work, count, driver):
    seconds(work, 1, driver)  # loads this half of the SDK
    runs = [[seconds(each, count, driver) for each in (sdk, work)] for _ in range(REPEATS)]
    bare, voted = map(median, zip(*runs, strict=True))
    return name, driver, f"{bare:.2f}", f"{voted:.2f}", f"{voted / bare:.2f}"


def main():
    loads = (("A job of 200 questions at `concurrency=200`", job, 200), ("50 chats", chats, 50))
    rows = (row(*load, driver) for load in loads for driver in ("sync", "async"))
    print_table(("load", "driver", "SDK, seconds", "votive, seconds", "ratio"), rows)


if __name__ == "__main__":
    main()
