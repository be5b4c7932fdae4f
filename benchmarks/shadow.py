"""Measure what shadow mode adds to a call, and its memory behind a judge that hangs."""

import itertools
import logging
import os
import tempfile
import threading
import time
from statistics import median

import psutil
from langchain_openai import ChatOpenAI
from llama_index.llms.openai_like import OpenAILike
from llama_index.llms.votive import VotiveLLM

from langchain_votive import ChatVotive
from tests.support.openai_server import OpenAIServer
from votive import FunctionBackend
from votive.chat.shadow import background

ROUNDS, CALLS = 300, 10_000


def compare(name, plain, shadowed):
    """The calls alternate, and the figures are medians."""
    times = ([], [])
    for _ in range(ROUNDS):
        for call, taken in zip((plain, shadowed), times, strict=True):
            start = time.perf_counter()
            call("When do you open?")
            taken.append((time.perf_counter() - start) * 1000)
    alone, beside = map(median, times)
    print(f"| {name} | {alone:.2f} | {beside:.2f} | {beside - alone:.2f} |", flush=True)


def main():
    logging.getLogger("votive").setLevel(logging.ERROR)
    numbers, released = itertools.count(), threading.Event()
    judge = FunctionBackend(lambda messages, temperature: str(released.wait()), name="judge")
    with OpenAIServer("At nine.") as server, tempfile.TemporaryDirectory() as folder:
        log = os.path.join(folder, "log.jsonl")
        model = ChatOpenAI(model="m", base_url=server.url, api_key="none")
        llm = OpenAILike(model="m", api_base=server.url, api_key="none", is_chat_model=True)
        print("| component | plain, ms | shadow=0.1, ms | added |\n|---|---|---|---|")
        compare("ChatVotive", model.invoke, ChatVotive(model, shadow=0.1, log=log).invoke)
        compare("VotiveLLM", llm.complete, VotiveLLM(llm, shadow=0.1, log=log).complete)
        built = VotiveLLM(llm, shadow=0.1, log=log, max_tokens=500)
        compare("VotiveLLM, where votive builds the request", llm.complete, built.complete)
        server.reply = lambda body, index: f"We open at the time in room {next(numbers)}."
        chat = ChatVotive(model, judge=judge, shadow=1, log=log)
        for done in range(1, CALLS + 1):
            chat.invoke("When do you open?")
            for kept in (server.requests, server.headers, server.paths, server.times):
                kept.clear()
            if done % (CALLS // 5) == 0:
                print(
                    f"{done:,} calls: {psutil.Process().memory_info().rss / 1e6:.0f} MB", flush=True
                )
        released.set()
        background.flush()


if __name__ == "__main__":
    main()
