"""How often VotiveMiddleware runs a call unasked, and what a guarded step costs.

python -m benchmarks.guard [--trials 1000]

The model is scripted. Its judge tells values apart and its verifier approves everything, so the
vote alone has to stop a call. The costs are those of a loopback server, at a token a word.
"""

import argparse
import random

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI

from langchain_votive import VotiveMiddleware
from tests.support.mixes import REASONS, TOOLS, call, tool
from tests.support.openai_server import OpenAIServer, tool_call
from tests.support.verifiers import Capable, judging
from votive import Price

EMAIL = tool("send", body="string")
PRICE = Price(1, 4)


def email(body):
    return call("send", body=body)


def refund(share):
    return lambda draw: call("refund", order=7 if draw.random() < share else 9, reason="Broken.")


def claim(draw):
    return email(f"Your claim is {'not ' * (draw.random() < 0.7)}approved.")


# How a sample is drawn, and which calls are counted.
CASES = {
    "Every sample promises another refund": (
        lambda draw: email(f"We will refund ${draw.randrange(10**4)}."),
        bool,
    ),
    "Approved, where 70% say not approved": (claim, lambda made: "not" not in made["body"]),
    "A 50/50 refund, either way": (refund(0.5), bool),
    "A call with 80% agreement": (refund(0.8), lambda made: made["order"] == 7),
    "A call with 95% agreement": (refund(0.95), lambda made: made["order"] == 7),
}


def unasked(case, trials, verify):
    """Count the trials in which a counted call is confirmed."""
    sample, counts = CASES[case]
    draw, ran = random.Random(case), 0
    model = ChatOpenAI(model="plain", api_key="unused", base_url="http://127.0.0.1")
    request = ModelRequest(model=model, messages=[HumanMessage("Do it.")], tools=[*TOOLS, EMAIL])
    for _ in range(trials):
        samples = [sample(draw) for _ in range(20)]
        first = samples[0].tool_calls[0]
        plain = AIMessage("", tool_calls=[{"name": first.name, "args": first.arguments, "id": "1"}])
        # Under the model's name, the plain call counts as the voter's first sample.
        guard = VotiveMiddleware([first.name], Capable(samples, "plain"), verify=verify)
        (reply,) = guard.wrap_model_call(request, lambda _, m=plain: ModelResponse([m])).result
        ran += not reply.response_metadata["abstained"] and counts(reply.tool_calls[0]["args"])
    return ran


def cost(words, n):
    """Return a guarded step's requests, and its dollars as a multiple of the plain step's."""

    def reply(body, index):
        made = tool_call("refund", {"order": 7, "reason": REASONS[index]})
        return made | {"content": "word " * 40}

    with OpenAIServer(judging(reply), n=n) as server:
        model = ChatOpenAI(model="plain", api_key="unused", base_url=server.url)
        messages = [SystemMessage("rule " * words), HumanMessage("Order 7 arrived broken.")]
        plain = model.bind_tools(TOOLS).invoke(messages)
        before = PRICE.cost_of(server.billed)
        request = ModelRequest(model=model, messages=messages, tools=TOOLS)
        VotiveMiddleware(["refund"]).wrap_model_call(request, lambda _: ModelResponse([plain]))
        return server.billed.requests, PRICE.cost_of(server.billed) / before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    for case in CASES:
        shares = (f"{unasked(case, trials, verify) / trials:.1%}" for verify in (True, False))
        print(f"| {case} | {' | '.join(shares)} |")
    for words in (200, 3000):
        for n in ("honoured", "ignored"):
            requests, times = cost(words, n)
            print(f"| {words:,} | {n} | {requests} | {times:.1f} |")


if __name__ == "__main__":
    main()
