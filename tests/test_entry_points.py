"""The same replies give the same outcome through every entry point.

To hold a new rule everywhere, add a row to SCENARIOS. To add an entry point, write a function
under `@entry_point`. The model is a real HTTP server on loopback that plays the row's replies.

Expected values come from the documented rules, not from a run: without a calibration, the
confidence is (votes + 1) / (samples + 2).
"""

import asyncio
import csv
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import httpx2
import mcp
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from llama_index.core import Document, SummaryIndex
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.openai_like import OpenAILike
from llama_index.llms.votive import VotiveLLM
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.response_synthesizers.votive import VotiveSynthesizer
from llama_index.tools.votive import VotiveToolSpec

from langchain_votive import ChatVotive, VotiveMiddleware, VotiveRunnable, VotiveTool
from tests.support.command import run_votive
from tests.support.judges import listed, verdict
from tests.support.mixes import tool
from tests.support.openai_server import OpenAIServer, tool_call
from tests.support.serving import serving
from tests.support.verifiers import judged
from votive import Calibration, Choice, MajorityVote, OpenAIBackend, Question, Text, Voter
from votive.analysis import replay
from votive.server.mcp import create_server

MODEL, KEY = "gpt-4.1-mini", "sk-loopback-0123456789"
QUESTION = "Which city is the capital?"
PASSAGE = "The capital is on the Seine."
CITIES = ["Paris", "Lyon"]
TRAVEL = tool("travel", "Travel to a city.", city={"type": "string"})

# A reply is the name of a city, or one of these.
EMPTY = {"content": ""}
REFUSAL = {"refusal": "I cannot help with that."}
CUT_OFF = {"content": "Let us think step by", "finish_reason": "length"}

# Its odds of being right are 1 / (1 - lead), where lead = (votes - runner-up) / (samples + 2).
FITTED = Calibration(
    models=(MODEL,),
    strategy="MajorityVote(samples=8)",
    questions=100,
    waited=False,
    curve={"intercept": 0, "slope": 1},
    levels=[{"lead": 0.8, "right": 83, "wrong": 17}],
)


class Outcome(NamedTuple):
    answer: object
    confidence: float
    abstain_reason: str | None = None
    warnings: frozenset = frozenset()


@dataclass(frozen=True)
class Scenario:
    """Eight replies, the Voter's settings, and what must come of them.

    `call` holds what is given with the one question: `choices`, `tools` or `max_tokens`. A row runs
    on each entry point that takes those, has all the traits in `needs`, and none in `not_on`.
    `says` must be in what an agent reads from a tool.
    """

    replies: list
    expected: Outcome
    settings: dict = field(default_factory=dict)
    call: dict = field(default_factory=dict)
    needs: tuple = ()
    not_on: tuple = ()
    says: str = ""


CLEAR = ["Paris"] * 7 + ["Lyon"]
MOSTLY_EMPTY = ["Paris"] * 2 + [EMPTY] * 6
REWORDED = ["Paris"] * 5 + ["The city called Paris on the Seine"] * 2 + ["Lyon"]
MISMATCH = {"calibration_mismatch"}

SCENARIOS = {
    "a clear vote": Scenario(CLEAR, Outcome("Paris", 8 / 10), says="7 of 8"),
    "a split vote under min_confidence": Scenario(
        ["Paris"] * 5 + ["Lyon"] * 3,
        Outcome(None, 6 / 10, "low_confidence"),
        {"min_confidence": 0.7},
        says="confidence is too low",
    ),
    "a refusal": Scenario(
        ["Paris"] + [REFUSAL] * 7,
        Outcome(None, 8 / 10, "declined", {"stopped_by_provider"}),
        says="declined",
    ),
    "a few unreadable replies": Scenario(
        ["Paris"] * 6 + [EMPTY] * 2, Outcome("Paris", 7 / 10, None, {"unreadable_samples"})
    ),
    "unreadable replies outnumber the leader": Scenario(
        MOSTLY_EMPTY,
        Outcome(None, 3 / 10, "unreadable", {"unreadable_samples", "mostly_unreadable"}),
        says="too few",
    ),
    "min_confidence=0 takes the leader regardless": Scenario(
        MOSTLY_EMPTY, Outcome("Paris", 3 / 10, None, {"unreadable_samples"}), {"min_confidence": 0}
    ),
    "a calibration on its own answer type": Scenario(
        CLEAR,
        Outcome("Paris", 5 / 7),
        {"calibration": FITTED, "answer": Choice(CITIES)},
        not_on=("only tools",),
    ),
    "a calibration on another answer type": Scenario(
        CLEAR,
        Outcome("Paris", 8 / 10, None, MISMATCH),
        {"calibration": FITTED},
        {"choices": CITIES},
    ),
    "a calibration on tools": Scenario(
        CLEAR,
        Outcome("Paris", 8 / 10, None, MISMATCH),
        {"calibration": FITTED},
        {"tools": [TRAVEL]},
    ),
    "no answer type": Scenario(
        REWORDED, Outcome("Paris", 8 / 10), {"answer": None}, not_on=("only tools",)
    ),
    "a Voter's max_tokens leaves no room to reason": Scenario(
        CLEAR, Outcome("Paris", 8 / 10), {"max_tokens": 20}
    ),
    "a call's max_tokens leaves no room to reason": Scenario(
        CLEAR, Outcome("Paris", 8 / 10), call={"max_tokens": 20}
    ),
}


def playing(replies):
    """Return a model that gives `replies` in turn, and that judges answers by the city in them."""
    turns = itertools.cycle(replies)

    def reply(body, index):
        prompt = body["messages"][-1]["content"]
        if prompt.startswith("Each item below"):
            return judged(prompt)
        if listed(prompt):
            return verdict(prompt, lambda text: "Paris" if "Paris" in text else text)
        if isinstance(said := next(turns), dict):
            return said
        if body.get("tools"):
            return tool_call("travel", {"city": said}, id=f"call_{index}")
        if '"Answer:"' not in prompt:
            return said
        limit = body.get("max_tokens") or body.get("max_completion_tokens")
        return CUT_OFF if limit and limit < 50 else f"Let us think.\nAnswer: {said}"

    return reply


@dataclass
class Setup:
    """What an entry point is built from. It puts the text that an agent would read in `report`."""

    url: str
    settings: dict
    call: dict
    folder: Path
    report: str | None = None

    @property
    def voter(self):
        return Voter(OpenAIBackend(MODEL, base_url=self.url), **self.settings)

    @property
    def chat_model(self):
        return ChatOpenAI(model=MODEL, base_url=self.url)

    @property
    def llm(self):
        features = {"is_chat_model": True, "is_function_calling_model": True}
        return OpenAILike(model=MODEL, api_base=self.url, api_key=KEY, **features)

    @property
    def answer(self):
        return Choice(self.call["choices"]) if "choices" in self.call else None

    @property
    def question(self):
        return Question(QUESTION, answer=self.answer, tools=self.call.get("tools", ()))


class EntryPoint(NamedTuple):
    run: Callable
    traits: frozenset


ENTRY_POINTS = {}


def entry_point(*traits):
    """Register `run(setup)`. Its traits include the keys of `Scenario.call` that it can take."""

    def register(run):
        ENTRY_POINTS[run.__name__] = EntryPoint(run, frozenset(traits))

    return register


def component(kind, model, *traits):
    """Register `run(component, setup)` twice: on a Voter, and on the framework's own model."""

    def register(run):
        for given, build in {
            "a Voter": lambda setup: kind(setup.voter),
            "a model": lambda setup: kind(getattr(setup, model), **setup.settings),
        }.items():
            ENTRY_POINTS[f"{run.__name__} on {given}"] = EntryPoint(
                lambda setup, build=build: run(build(setup), setup), frozenset(traits)
            )

    return register


def outcome_of(vote):
    """Read a Result, its JSON, or a framework's metadata."""
    if not isinstance(vote, dict):
        vote = json.loads(vote.model_dump_json())
    assert vote["abstained"] == (vote["abstain_reason"] is not None)
    answer = vote["answer"]
    if isinstance(answer, list):
        (call,) = answer
        answer = call["arguments"]["city"]
    codes = {w["code"] if isinstance(w, dict) else w.partition(":")[0] for w in vote["warnings"]}
    return Outcome(answer, vote["confidence"], vote["abstain_reason"], codes)


def shown_with(shown, vote):
    """Read the vote, and check that the user is shown its answer, and no city if it has none."""
    outcome = outcome_of(vote)
    assert [city for city in CITIES if city in str(shown)] == [*filter(None, [outcome.answer])]
    return outcome


@entry_point("choices", "tools")
def ask(setup):
    return outcome_of(setup.voter.ask(setup.question))


@entry_point("choices", "tools")
def aask(setup):
    return outcome_of(asyncio.run(setup.voter.aask(setup.question)))


@component(ChatVotive, "chat_model", "prose", "choices", "tools", "max_tokens")
def langchain_chat_model(chat, setup):
    message = chat.invoke(QUESTION, **setup.call)
    return shown_with((message.text, message.tool_calls), message.response_metadata)


@component(VotiveRunnable, "chat_model", "choices")
def langchain_runnable(runnable, setup):
    return outcome_of(runnable.invoke(QUESTION, **setup.call))


@component(VotiveTool, "chat_model", "choices")
def langchain_tool(checked_answer, setup):
    arguments = {"question": QUESTION, **setup.call}
    message = checked_answer.invoke({"type": "tool_call", "id": "1", "args": arguments})
    setup.report = message.content
    return outcome_of(message.artifact)


@entry_point("tools", "only tools")
def langchain_middleware(setup):
    visited = []

    def travel(city: str) -> str:
        """Travel to a city."""
        visited.append(city)
        return "Arrived."

    # Without a threshold of its own, it is comparable with the others.
    settings = {"min_confidence": None, "verify": False, **setup.settings}
    guard = VotiveMiddleware([travel], on_unsure="decline", **settings)
    agent = create_agent(setup.chat_model, [travel], middleware=[guard], interrupt_after=["tools"])
    _, message, *_ = agent.invoke({"messages": [("user", QUESTION)]})["messages"]
    return shown_with(visited, message.response_metadata)


@component(VotiveLLM, "llm", "prose", "choices", "tools", "max_tokens")
def llamaindex_llm(llm, setup):
    options = {"answer": setup.answer} if setup.answer else setup.call
    response = llm.chat([ChatMessage(role="user", content=QUESTION)], **options)
    return shown_with(response.message.blocks, response.raw)


@component(VotiveSynthesizer, "llm", "prose")
def llamaindex_synthesizer(synthesizer, setup):
    response = synthesizer.synthesize(QUESTION, [NodeWithScore(node=TextNode(text=PASSAGE))])
    return shown_with(response, response.metadata)


def query_engine(voter, **settings):
    retriever = SummaryIndex([Document(text=PASSAGE)]).as_retriever()
    return VotiveQueryEngine(retriever, voter, **settings)


@component(query_engine, "llm", "prose")
def llamaindex_query_engine(engine, setup):
    response = engine.query(QUESTION)
    return shown_with(response, response.metadata)


@component(VotiveToolSpec, "llm", "choices")
def llamaindex_tool(spec, setup):
    (checked_answer,) = spec.to_tool_list()
    output = checked_answer.call(question=QUESTION, **setup.call)
    setup.report = output.content
    return outcome_of(output.raw_output.result)


def posted(setup, route, body):
    with serving(setup.voter) as url:
        return httpx2.post(url + route, json=body).raise_for_status().json()


@entry_point("tools", "max_tokens")
def server_chat_route(setup):
    body = {"messages": [{"role": "user", "content": QUESTION}], **setup.call}
    completion = posted(setup, "/v1/chat/completions", body)
    return shown_with(completion["choices"], completion["votive"])


@entry_point("tools", "max_tokens")
def server_responses_route(setup):
    tools = [{"type": "function", **each["function"]} for each in setup.call.get("tools", ())]
    body = {"input": QUESTION, "tools": tools, "max_output_tokens": setup.call.get("max_tokens")}
    response = posted(setup, "/v1/responses", body)
    return shown_with(response["output"], response["votive"])


@entry_point("choices")
def server_ask_route(setup):
    answer = setup.answer and {"type": "choice", "options": setup.call["choices"]}
    return outcome_of(posted(setup, "/v1/ask", {"question": QUESTION, "answer": answer}))


@entry_point("choices")
def mcp_tool(setup):
    async def call(voter):
        async with mcp.Client(create_server(voter, voter)) as client:
            return await client.call_tool("checked_answer", {"question": QUESTION, **setup.call})

    checked = asyncio.run(call(setup.voter))
    setup.report = checked.content[0].text
    return shown_with(checked.structured_content["text"], checked.structured_content)


@entry_point()
def label_command(setup):
    table, saved = setup.folder / "rows.csv", setup.folder / "voter.json"
    table.write_text(f"text\n{QUESTION}\n")
    setup.voter.save(saved)
    run = run_votive("label", table, "--text", "text", "--voter", saved, "--json")
    assert run.out, run.err  # the status is 1 if the one row abstains
    report = json.loads(run.out)
    (row,) = csv.DictReader(Path(report["output"]).read_text("utf-8-sig").splitlines())
    codes = {warning["code"] for warning in report["warnings"]}
    reason = row["abstain_reason"] or None
    return Outcome(row["label"] or None, float(row["confidence"]), reason, codes)


@entry_point()
def replayed_recording(setup):
    path = setup.folder / "recording.jsonl"
    setup.voter.ask_many([QUESTION], record=path)
    # The answer type and the token limit shaped the samples, so they are in the recording.
    settings = {k: v for k, v in setup.settings.items() if k not in ("answer", "max_tokens")}
    (result,) = replay(path, **settings).results
    return outcome_of(result)


def applies(scenario, entry):
    wanted = {*scenario.call, *scenario.needs}
    return wanted <= entry.traits and entry.traits.isdisjoint(scenario.not_on)


@pytest.mark.parametrize(
    ("scenario", "entry"),
    [
        pytest.param(scenario, entry, id=f"{row}: {column}")
        for row, scenario in SCENARIOS.items()
        for column, entry in ENTRY_POINTS.items()
        if applies(scenario, entry)
    ],
)
def test_every_entry_point_gives_the_same_outcome(scenario, entry, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    # Each new client would otherwise load every root certificate, which plain HTTP does not need.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    settings = {"answer": Text(), "strategy": MajorityVote(8), **scenario.settings}
    with OpenAIServer(playing(scenario.replies)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        setup = Setup(server.url, settings, scenario.call, tmp_path)
        outcome = entry.run(setup)
    confidence = pytest.approx(scenario.expected.confidence, abs=0.001)
    assert outcome == scenario.expected._replace(confidence=confidence)
    if setup.report is not None:
        assert scenario.says in setup.report
        assert setup.report.startswith(
            "No reliable answer" if outcome.abstain_reason else f"Answer: {outcome.answer}"
        )


def test_every_row_runs_on_several_entry_points():
    for row, scenario in SCENARIOS.items():
        assert sum(applies(scenario, entry) for entry in ENTRY_POINTS.values()) > 1, row
