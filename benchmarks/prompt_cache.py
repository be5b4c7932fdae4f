"""What sixteen samples of a long prompt cost on a server that caches prompts."""

import math
from itertools import product

from benchmarks.loopback import BACKENDS, ask_all, print_table
from tests.support.openai_server import OpenAIServer
from votive import MajorityVote, Price, Voter

PROMPT_TOKENS = 5_000
INPUT, READ, WRITE, OUTPUT = 1.0, 0.1, 1.25, 8.0


class CachingServer(OpenAIServer):
    """Caches a prompt once its first response begins. A request that came earlier pays a write."""

    def __init__(self, n):
        super().__init__(n=n, delay=0.5)
        self.cached, self.input_dollars, self.output_dollars = set(), [], []

    def respond(self, path, headers, body):
        prompt = str(body["messages"])
        hit = prompt in self.cached
        response = super().respond(path, headers, body)
        if usage := response.body.get("usage"):
            tokens = self.prompt_tokens = usage["prompt_tokens"]
            usage["prompt_tokens_details"] = {
                "cached_tokens" if hit else "cache_write_tokens": tokens
            }
            self.cached.add(prompt)
            self.input_dollars.append(tokens * (READ if hit else WRITE) / 1e6)
            self.output_dollars.append(usage["completion_tokens"] * OUTPUT / 1e6)
        return response


def measure(backend, n, driver, warm_cache):
    """Return the input's cost in prompts, having checked `Result.cost` against the bill."""
    price = Price(INPUT, OUTPUT, READ, cache_write=WRITE)
    with CachingServer(n) as server:
        model = BACKENDS[backend](server.url, price=price, warm_cache=warm_cache)
        voter = Voter(model, strategy=MajorityVote(16))
        (result,) = ask_all(voter, ["word " * PROMPT_TOKENS], driver)
    bill = sum(server.input_dollars) + sum(server.output_dollars)
    assert len(result.samples) == 16
    assert math.isclose(result.cost, bill), (backend, n, driver, result.cost, bill)
    return sum(server.input_dollars) / (server.prompt_tokens * INPUT / 1e6)


def main():
    def row(backend, n):
        cells = product((True, False), ("sync", "async"))
        costs = (f"{measure(backend, n, driver, warm):.2f}" for warm, driver in cells)
        return f"`{backend}`", n, *costs

    headings = ("backend", "`n` is", "sync", "async", "`warm_cache=False`, sync", "async")
    print_table(
        headings, (row(*each) for each in product(BACKENDS, ("refused", "ignored", "honoured")))
    )
    print("In every run, Result.cost equals the server's bill.")


if __name__ == "__main__":
    main()
