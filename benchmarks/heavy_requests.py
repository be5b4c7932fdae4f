"""One client sends heavy requests to `votive serve`. How long do the others wait?

    python -m benchmarks.heavy_requests

The server is a process of its own on loopback, with 2 GB of data memory and two minutes of CPU
time. Meanwhile one client polls /health, and another asks a short question again and again.
"""

import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil

from benchmarks.loopback import print_table
from tests.support.heavy_requests import CHAT, LIGHT, REQUESTS, reply
from tests.support.openai_server import OpenAIServer
from tests.support.serving import serve_command


def longest_wait(done, send):
    longest = 0
    while True:
        start = time.monotonic()
        send().raise_for_status()
        longest = max(longest, time.monotonic() - start)
        if done.wait(0.02):
            return longest


def row(http, server, route, body):
    done, before = threading.Event(), sum(server.cpu_times()[:2])
    with ThreadPoolExecutor() as pool:
        health = pool.submit(longest_wait, done, lambda: http.get("/health"))
        other = pool.submit(longest_wait, done, lambda: http.post(CHAT, json=LIGHT))
        start = time.monotonic()
        try:
            headers = {"content-type": "application/json"}
            status = http.post(route, content=body, headers=headers).status_code
        finally:
            done.set()
        waits = (time.monotonic() - start, health.result(), other.result())
    return status, *(f"{seconds:.2f}" for seconds in (*waits, sum(server.cpu_times()[:2]) - before))


def rows():
    with (
        OpenAIServer(reply) as provider,
        serve_command("--model", "openai:m", "--base-url", provider.url) as (process, url),
        httpx2.Client(base_url=url.removesuffix("/v1"), timeout=60) as http,
    ):
        threading.Thread(target=process.stderr.read, daemon=True).start()
        server = psutil.Process(process.pid)
        server.rlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
        server.rlimit(resource.RLIMIT_CPU, (120, 120))
        http.post(CHAT, json=LIGHT).raise_for_status()
        for name, heavy in REQUESTS.items():
            body = heavy.encoded()
            yield name, f"{len(body):,}", *row(http, server, heavy.route, body)
            provider.requests.clear()


if __name__ == "__main__":
    waits = ("its own wait, s", "/health, s", "another vote, s", "server's CPU, s")
    print_table(("request", "bytes", "status", *waits), rows())
