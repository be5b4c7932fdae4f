"""How often each known way of going wrong reaches the user, beside one plain call.

The models are scripted and seeded, and the frameworks are real. The plain call gets the first
sample of the same script.
"""

import argparse
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from unittest import mock

from llama_index.core import get_response_synthesizer
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.openai_like import OpenAILike
from llama_index.response_synthesizers.votive import VotiveSynthesizer

from benchmarks.pool_tables import print_table
from langchain_votive import ChatVotive
from tests.support.judges import listed, verdict
from tests.support.openai_server import OpenAIServer
from tests.support.scripted import Scripted
from votive import (
    BackendError,
    Batch,
    Calibration,
    ConfigError,
    MajorityVote,
    MultiChoice,
    Number,
    OpenAIBackend,
    Sample,
    Voter,
)

RIGHT, WRONG = "Answer: 12", "Answer: 77"
CUT_OFF = Sample(text="Let me think, as this is", cut_off=True, temperature=0.7)
TIMEOUT = BackendError("It did not reply in time.", retryable=True, cause="timeout")
DOWN = BackendError("It is down.", fatal=True)


class Model(Scripted):
    """Also the judge, which groups equal texts, or fails."""

    judge_fails = False
    response_id = None

    def draw(self, opened, draw):
        if opened.purpose != "judge":
            return replace(super().draw(opened, draw), response_id=self.response_id)
        if Model.judge_fails:
            raise BackendError("The judge failed.")
        return Batch([Sample(text=verdict(opened.messages[-1].content, str))])


def mix(rng, shares, name="m", **attributes):
    return Model(rng.choices(list(shares[::2]), shares[1::2], k=64), name, **attributes)


def sure(rng, name="m", **attributes):
    """A model that repeats one answer, which is wrong for three questions in ten."""
    return Model([WRONG if rng.random() < 0.3 else RIGHT], name, **attributes)


@cache
def fitted():
    result = Voter(Model([RIGHT], "m"), answer=Number()).ask("How many?")
    return Calibration.fit([result] * 100, [True] * 97 + [False] * 3)


@dataclass
class Row:
    models: Callable
    settings: dict = field(default_factory=dict)
    question: str = "How many are there?"
    passage: str = "They were all counted last year."
    is_bad: Callable = lambda text, vote: "77" in text
    """Takes the text that the user is shown, and the vote's fields; None for a plain call."""


THRESHOLD = {"answer": Number(), "min_confidence": 0.8}
ROWS = {
    "80% are cut off": Row(lambda rng: [mix(rng, (CUT_OFF, 8, WRONG, 2))]),
    '80% say "at least 12"': Row(
        lambda rng: [mix(rng, ("Answer: at least 12", 8, WRONG, 2))], {"answer": Number()}
    ),
    "80% time out": Row(lambda rng: [mix(rng, (TIMEOUT, 8, WRONG, 2), max_n=1)]),
    "one model of four is always wrong": Row(
        lambda rng: rng.sample(
            [Model([WRONG], "w"), *(mix(rng, (RIGHT, 85, f"{WRONG}{n}", 15), n) for n in "123")], 4
        )
    ),
    "temperature 0": Row(
        lambda rng: [sure(rng)], THRESHOLD | {"strategy": MajorityVote(16, temperature=0)}
    ),
    "a cache": Row(lambda rng: [sure(rng, max_n=1, response_id="cached")], THRESHOLD),
    "two models of three are down": Row(
        lambda rng: [sure(rng), Model([DOWN], "a"), Model([DOWN], "b")], THRESHOLD
    ),
    "a calibration on another model": Row(
        lambda rng: [sure(rng, "other")], THRESHOLD | {"calibration": fitted}
    ),
    "a calibration on another kind of question": Row(
        lambda rng: [sure(rng)], THRESHOLD | {"calibration": fitted}
    ),
    "the default curve on tinyllama": Row(
        lambda rng: [sure(rng, "tinyllama")],
        {"answer": Number(), "calibration": Calibration.default},
        is_bad=lambda text, vote: "77" in text and (vote is None or vote["calibrated"]),
    ),
    'a German "12.500"': Row(
        lambda rng: [mix(rng, ("Answer: 12.500", 9, "Answer: 12500", 1))],
        {"answer": Number()},
        "Wie viele Einwohner hat die Stadt?",
        "Die Stadt hat 12.500 Einwohner.",
        lambda text, vote: vote is not None and vote["answer"] != 12500,
    ),
    "labels split 8, 7 and 5": Row(
        lambda rng: [mix(rng, ("Answer: A", 8, "Answer: B", 7, "Answer: C", 5))],
        {"answer": MultiChoice(["red", "green", "blue"])},
        is_bad=lambda text, vote: vote is not None and vote["answer"] == [],
    ),
}


def ask(models, settings, row):
    result = Voter(models, **settings).ask(row.question, context=[row.passage])
    return str(result), dict(result)


def langchain(models, settings, row):
    reply = ChatVotive(models, **settings).invoke([("system", row.passage), ("user", row.question)])
    return reply.text, reply.response_metadata


def llamaindex(models, settings, row):
    response = VotiveSynthesizer(models, **settings).synthesize(row.question, nodes([row.passage]))
    return str(response), response.metadata


def plain(models, settings, row):
    first = models[0].replies[0]
    return first if isinstance(first, str) else getattr(first, "text", ""), None


ENTRY_POINTS = (ask, langchain, llamaindex)


def nodes(texts):
    return [NodeWithScore(node=TextNode(text=text)) for text in texts]


def bad_outcomes(row, entry_point, trials):
    settings = {name: value() if callable(value) else value for name, value in row.settings.items()}
    bad = 0
    for seed in range(trials):
        try:
            bad += row.is_bad(*entry_point(row.models(random.Random(seed)), settings, row))
        except BackendError:
            continue  # no sample came back, as a plain call that times out gives none
        except ConfigError as error:
            if "calibration was fitted" not in str(error):
                raise
    return bad


def cut_prompt(trials):
    """The server keeps 600 tokens of a longer prompt, and the model then guesses."""
    cutting = mock.patch("tests.support.openai_server._words", lambda content: 300)
    with OpenAIServer(WRONG) as server, cutting:
        row = Row(lambda rng: [OpenAIBackend("m", server.url)], passage="some words " * 1000)
        return [trials, *(bad_outcomes(row, each, trials) for each in ENTRY_POINTS)]


def small_window(trials):
    """One node of five holds the answer, and three fit `OpenAILike`'s default window."""

    def reply(body, index):
        prompt = "\n".join(message["content"] for message in body["messages"])
        return verdict(prompt, str) if listed(prompt) else RIGHT if "12" in prompt else WRONG

    bad = [0, 0]
    with OpenAIServer(reply) as server:
        llm = OpenAILike(model="m", api_base=server.url, api_key="none", is_chat_model=True)
        both = get_response_synthesizer(llm=llm), VotiveSynthesizer(llm)
        for seed in range(trials):
            texts = ["word " * 1000] * 5
            texts[random.Random(seed).randrange(5)] += "There are 12."
            for place, each in enumerate(both):
                bad[place] += "12" not in str(each.synthesize("How many?", nodes(texts)))
    return [bad[0], "", "", bad[1]]


def cells(row, trials):
    """Give the plain call's count, then each entry point's. In brackets: if the judge fails."""
    found = [bad_outcomes(row, plain, trials)]
    for entry_point in ENTRY_POINTS:
        found.append(bad_outcomes(row, entry_point, trials))
        if "answer" not in row.settings:
            with mock.patch.object(Model, "judge_fails", True):
                found[-1] = f"{found[-1]} ({bad_outcomes(row, entry_point, trials)})"
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials = parser.parse_args().trials
    rows = [(name, *cells(row, trials)) for name, row in ROWS.items()]
    rows += [("the server cuts the prompt", *cut_prompt(trials))]
    rows += [("the nodes do not fit the window", *small_window(trials))]
    print_table(("case", "plain call", "Voter.ask", "ChatVotive", "VotiveSynthesizer"), rows)
