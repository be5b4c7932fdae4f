"""Questions lost and requests wasted while a provider fails.

With the argument `flaky`, run 10,000 questions on a server that fails a fifth of its requests.
"""

import logging
import sys
import time

from benchmarks.loopback import BACKENDS, load_clients, lost, print_table, side_by_side
from tests.support.openai_server import OpenAIServer, Response, error
from votive import Voter

QUESTIONS = 200
LATENCY = 0.3
REQUESTS_BEFORE = 40
OUTAGE = 30
FAULTS = {
    "503": lambda left: error(503, "The service is unavailable."),
    "dropped connections": lambda left: Response(0),
    "429 with Retry-After": lambda left: error(
        429, "Wait.", headers={"retry-after": int(left) + 1}
    ),
}
LASTING = {
    "wrong key": error(401, "Incorrect API key provided.", code="invalid_api_key"),
    "empty account": error(429, "You exceeded your current quota.", code="insufficient_quota"),
}


def outage(case):
    kind, backend, driver = case
    ends = []

    def fault(body, number):
        if number < REQUESTS_BEFORE:
            return None
        ends.append(ends[0] if ends else time.monotonic() + OUTAGE)
        return FAULTS[kind](left) if (left := ends[0] - time.monotonic()) > 0 else None

    with OpenAIServer(fault=fault, delay=LATENCY) as server:
        missing = lost(Voter(BACKENDS[backend](server.url)), QUESTIONS, driver)
    idle = min((at for at in server.times if at > ends[0]), default=float("nan")) - ends[0]
    return kind, f"`{backend}`", driver, missing, server.billed.failed_requests, f"{idle:.1f}"


def lasting(kind, backend):
    with OpenAIServer(fault=lambda *_: LASTING[kind]) as server:
        lost(Voter(BACKENDS[backend](server.url)), QUESTIONS)
    return kind, f"`{backend}`", len(server.requests)


def dead_member(backend):
    down = OpenAIServer(fault=lambda *_: FAULTS["503"](0))
    with OpenAIServer(delay=0.05) as healthy, down:
        models = [BACKENDS[backend](server.url) for server in (healthy, down)]
        results = Voter(models).ask_many(f"What is {i} + 2?" for i in range(QUESTIONS))
    assert all(result.answer == "4" for result in results)
    return "dead member of an ensemble", f"`{backend}`", len(down.requests)


def flaky(driver):
    with OpenAIServer(failure_rate=0.2) as server:
        missing = lost(Voter(BACKENDS["OpenAIBackend"](server.url)), 10_000, driver, concurrency=64)
    return driver, len(server.requests), server.billed.failed_requests, missing


def main(mode=None):
    logging.getLogger("votive").setLevel("ERROR")
    if mode == "flaky":
        print_table(("driver", "requests", "failed", "lost"), map(flaky, ("sync", "async")))
        return
    load_clients()
    cases = [(kind, "OpenAIBackend", driver) for kind in FAULTS for driver in ("sync", "async")]
    cases += [("503", name, driver) for name in [*BACKENDS][1:] for driver in ("sync", "async")]
    headings = ("fault", "backend", "driver", "lost", "failed requests", "seconds to resume")
    print_table(headings, side_by_side(outage, cases))
    rows = [lasting(kind, backend) for kind in LASTING for backend in BACKENDS]
    print_table(("fault", "backend", "requests"), [*rows, *map(dead_member, BACKENDS)])


if __name__ == "__main__":
    main(*sys.argv[1:])
