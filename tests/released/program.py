"""A program that uses only the release's public API. Each step gives its results as plain data.

It names its answer type and its strategy, since a later release may choose better defaults.
"""

import asyncio
import json
import subprocess
import sys

import votive
from tests.released import scripted
from tests.released.outcomes import plain, vote
from tests.released.scripted import Counting, invoice, model
from tests.support.openai_server import OpenAIServer, tool_call
from votive import MajorityVote, Number, Question, Voter, analysis

QUESTION = "What is twice 3?"
QUESTIONS = [Question(f"What is twice {n}?", id=f"q{n}") for n in range(1, 81)]
GOLD = [2 * n for n in range(1, 81)]
RIVERS = ("The Seine", "It is the river Seine", "The Loire", "The Seine")
_PARAMETERS = {"type": "object", "properties": {"a": {"type": "integer"}}}
TOOL = {"type": "function", "function": {"name": "double", "parameters": _PARAMETERS}}


def labelled(*models):
    return Voter(list(models), answer=Number(), strategy=MajorityVote(7)).ask_many(QUESTIONS)


def calibration(backend=None):
    results = labelled(backend or Counting())
    right = [result.answer == gold for result, gold in zip(results, GOLD, strict=True)]
    return votive.Calibration.fit(results, right)


def weights():
    results = labelled(Counting("good", 9), Counting("poor", 2))
    return votive.WeightedVote.fit(results, GOLD, samples=4)


def voters():
    """Give a function that builds a Voter, for every answer type, strategy and stop rule."""

    def typed(answer, *replies):
        return lambda: Voter(model(*replies), answer=answer(), strategy=MajorityVote(5))

    def panel(strategy, **settings):
        models = [Counting("poor", 2), Counting("good", 9)]
        return Voter(models, answer=Number(), strategy=strategy, **settings)

    def single(strategy, **settings):
        return Voter(Counting(), answer=Number(), strategy=strategy, **settings)

    return {
        "text": typed(votive.Text, "Paris", "paris.", "Lyon"),
        "number": typed(lambda: Number(instruction="Give a number."), "1,200", "1200.0", "7.5"),
        "choice": typed(lambda: votive.Choice(["red", "green", "blue"]), "B", "green", "C"),
        "choice_enum": typed(lambda: votive.Choice(scripted.Colour), "blue", "B", "red"),
        "choice_mapping": typed(
            lambda: votive.Choice({"bug": "It is broken", "wish": "It is missing"}, letters=False),
            *("wish", "wish", "bug"),
        ),
        "structured": typed(
            lambda: votive.Structured(scripted.Invoice, fields=["total"]),
            *map(invoice, (12.5, 12.5, 99)),
        ),
        "math": typed(lambda: votive.Math(timeout=60), r"\frac{1}{2}", "0.5", "3"),
        "semantic_function": typed(lambda: votive.Semantic(scripted.same_river), *RIVERS),
        "multi_choice": typed(lambda: votive.MultiChoice(["red", "green", "blue"]), "A, C", "A"),
        "items": typed(votive.Items, "apples, pears", "pears, apples", "plums"),
        "boolean": typed(votive.Boolean, "yes", "True", "no"),
        "date": typed(votive.Date, "2020-03-04", "4 March 2020", "2021-01-01"),
        "custom": typed(lambda: votive.Custom(str.upper, key=len), "ab", "cd", "efg"),
        "own_answer_type": typed(scripted.Reversed, "ab", "ab", "cd"),
        "majority_lead": lambda: single(MajorityVote(12, 0.9, votive.Lead(3))),
        "majority_beta": lambda: single(MajorityVote(24, stop=votive.BetaPosterior(0.9))),
        "adaptive": lambda: single(votive.AdaptiveTemperature(15, 0.5, step=0.2)),
        "entropy": lambda: panel(votive.EntropySelection(6)),
        "cascade": lambda: panel(votive.Cascade(4, prices={"poor": (1, 2), "good": (10, 20)})),
        "weighted": lambda: panel(weights()),
        "routed": lambda: panel(votive.RoutedVote({"poor": 0.5, "good": 2.0})),
        "own_strategy": lambda: single(scripted.OneRound()),
        "own_stop_rule": lambda: single(MajorityVote(9, stop=scripted.TwoVotes())),
        "calibrated": lambda: single(MajorityVote(7), calibration=calibration()),
        "abstaining": lambda: single(MajorityVote(7), min_confidence=0.85),
        "limited": lambda: single(
            MajorityVote(9, stop=votive.Lead(4)),
            reasoning=False,
            max_tokens=9,
            seed=3,
            timeout=60,
            token_budget=30,
        ),
    }


def ask():
    return {name: plain(build().ask(QUESTION)) for name, build in voters().items()}


def other_ways_to_ask():
    def reading(answer):
        return Voter(model(answer), answer=votive.Text(), strategy=MajorityVote(4))

    voter = Voter(Counting(), answer=Number(), strategy=votive.AdaptiveTemperature(9))
    *tallies, streamed = voter.stream(QUESTION)
    chat = [("system", "Be brief."), ("user", "What is twice 4?")]
    return {
        "tallies": [[tally.drawn, tally.confidence] for tally in tallies],
        "streamed": plain(streamed),
        "async": plain(asyncio.run(voter.aask(chat))),
        "many": [vote(result) for result in voter.ask_many(QUESTIONS[:6], concurrency=2)],
        "replaced": vote(voter.replace(strategy=MajorityVote(3)).ask("What is twice 5?")),
        "context": vote(reading("1820").ask("When?", context=["It was built in 1820."])),
        "not_in_context": plain(reading("NOT_IN_CONTEXT").ask("Who?", context="It is old.")),
    }


def tool_calls():
    with OpenAIServer([tool_call("double", {"a": a}) for a in (2, 2, 3)]) as server:
        voter = Voter(votive.OpenAIBackend("m", server.url), strategy=MajorityVote(6))
        return vote(voter.ask(Question("Double two.", tools=[TOOL])))


def analyse():
    examples = list(map(analysis.Example, QUESTIONS[:40], GOLD))
    voter = Voter([Counting("good", 9), Counting("poor", 2)], answer=Number())
    strategies = [MajorityVote(6), votive.EntropySelection(6)]
    comparison = analysis.evaluate(voter, examples, strategies=strategies)
    results, correct = analysis.replay(comparison.recording, MajorityVote(5), models=["good"])
    dependency = analysis.dependency([[s.answer for s in r.samples] for r in results], GOLD[:40])
    return {
        "strategies": list(comparison.strategies.rows),
        "verdict": comparison.recommendation.verdict,
        "by_samples": list(analysis.diagnose(comparison).by_samples.rows),
        "replayed": [result.confidence for result in results],
        "correct": list(correct),
        "dependency": [dependency.nmi, dependency.rho],
    }


def command_line():
    with OpenAIServer(["Answer: 6", "Answer: 6", "Answer: 7"]) as server:
        flags = (
            f"-m openai:m --base-url {server.url} --answer number --strategy majority -n 6 --json"
        )
        command = [sys.executable, "-m", "votive", "ask", QUESTION, *flags.split()]
        printed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {name: printed[name] for name in ("answer", "confidence", "candidates", "usage")}


def langchain():
    from langchain_votive import ChatVotive, VotiveRunnable

    options = {"answer": Number(), "strategy": MajorityVote(7)}
    return {
        "chat": str(ChatVotive(Counting(), **options).invoke(QUESTION).text),
        "runnable": plain(VotiveRunnable(Counting(), **options).invoke(QUESTION)),
    }


def llama_index():
    from llama_index.core import Document, SummaryIndex
    from llama_index.query_engine.votive import VotiveQueryEngine

    index = SummaryIndex.from_documents([Document(text="The mill was built in 1820.")])
    engine = VotiveQueryEngine(
        index.as_retriever(), model(1820, 1820, 1821), answer=Number(), strategy=MajorityVote(6)
    )
    response = engine.query("When was the mill built?")
    return {"text": str(response), "confidence": response.metadata["confidence"]}


STEPS = [ask, other_ways_to_ask, tool_calls, analyse, command_line, langchain, llama_index]
