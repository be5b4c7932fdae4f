"""Shadow mode gives the plain call's reply through every component, and logs the vote on it."""

import subprocess
import sys
import threading

import openai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from llama_index.core.agent.workflow import ReActAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.openai_like import OpenAILike
from llama_index.llms.votive import VotiveLLM
from llama_index.response_synthesizers.votive import VotiveSynthesizer
from pydantic import BaseModel

from langchain_votive import ChatVotive, VotiveMiddleware
from tests.support.openai_server import OpenAIServer, error, tool_call
from tests.support.serving import serving
from votive import ConfigError, FunctionBackend, MajorityVote, Number, OpenAIBackend, Voter
from votive.answers.semantic.answer import WholeReply
from votive.chat import shadow
from votive.storage.log import entries

ASKED = [{"role": "user", "content": "How many?"}]


@pytest.fixture
def server():
    """The plain call says 7, and every later sample says 9."""
    with OpenAIServer(lambda body, index: "9" if index else "7") as server:
        yield server
        shadow.background.flush()


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.jsonl"


def logged(log):
    shadow.background.flush()
    return list(entries(log))


def chat_model(server):
    return ChatOpenAI(model="m", base_url=server.url, api_key="k", temperature=0.2, max_retries=0)


def llm(server):
    return OpenAILike(
        model="m", api_base=server.url, api_key="k", is_chat_model=True, temperature=0.2
    )


def langchain(server, **options):
    reply = ChatVotive(chat_model(server), **options).invoke(ASKED)
    return reply.text, reply.response_metadata


def langchain_stream(server, **options):
    first, *rest = ChatVotive(chat_model(server), **options).stream(ASKED)
    whole = sum(rest, first)
    return whole.text, whole.response_metadata


def langchain_with_context(server, **options):
    reply = ChatVotive(chat_model(server), **options).invoke(ASKED, context=["Some."])
    return reply.text, reply.response_metadata


def llamaindex(server, **options):
    reply = VotiveLLM(llm(server), **options).chat([ChatMessage(content="How many?")])
    return reply.message.content, reply.additional_kwargs


def llamaindex_stream(server, **options):
    chunks = list(VotiveLLM(llm(server), **options).stream_chat([ChatMessage(content="How many?")]))
    return "".join(chunk.delta or "" for chunk in chunks), chunks[-1].raw


def synthesizer(server, **options):
    nodes = [NodeWithScore(node=TextNode(text="Some."))]
    response = VotiveSynthesizer(llm(server), **options).synthesize("How many?", nodes)
    return str(response), response.metadata


def http(server, shadow, **options):
    voter = Voter(OpenAIBackend("m", base_url=server.url), **{"answer": WholeReply()} | options)
    with (
        serving(voter, shadow=shadow) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="k") as client,
    ):
        create = client.chat.completions.with_raw_response.create
        raw = create(model="votive", messages=ASKED, temperature=0.2)
    assert "x-votive-confidence" not in raw.headers
    return raw.parse().choices[0].message.content, raw.parse().votive


def http_stream(server, shadow, **options):
    voter = Voter(OpenAIBackend("m", base_url=server.url), **{"answer": WholeReply()} | options)
    with (
        serving(voter, shadow=shadow) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="k") as client,
    ):
        chunks = list(
            client.chat.completions.create(
                model="votive", messages=ASKED, temperature=0.2, stream=True
            )
        )
    assert server.requests[0]["stream"]
    assert len({chunk.id for chunk in chunks}) == 1
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks), chunks[-1].votive


COMPONENTS = [
    langchain,
    langchain_stream,
    langchain_with_context,
    llamaindex,
    llamaindex_stream,
    synthesizer,
    http,
    http_stream,
]


@pytest.mark.parametrize("ask", COMPONENTS)
def test_the_user_gets_the_plain_reply_and_the_log_gets_the_vote(ask, server, log):
    text, metadata = ask(server, shadow=1, log=log, strategy=MajorityVote(5))
    (entry,) = logged(log)
    assert (text, "confidence" in metadata) == ("7", False)
    assert server.requests[0]["temperature"] == 0.2
    assert metadata["vote"]["id"] == entry["id"]
    assert (entry["plain"]["text"], entry["plain"]["agrees"]) == ("7", False)
    # The plain reply votes too, and is not drawn again.
    assert [sample["text"] for sample in entry["result"]["samples"]] == ["7", "9", "9", "9", "9"]
    assert entry["result"]["answer"] == "9"


@pytest.mark.parametrize("ask", COMPONENTS)
def test_a_call_that_is_not_picked_is_one_request_without_an_instruction(ask, server, log):
    text, metadata = ask(server, shadow=0, log=log, answer=Number(), min_confidence=0.9)
    assert (text, "vote" in metadata, logged(log)) == ("7", False, [])
    (request,) = server.requests
    instruction = Number().instruct(reasoning=True, grounded=False)
    assert not any(instruction[:30] in turn["content"] for turn in request["messages"])


def test_the_request_is_that_of_the_plain_model(server):
    def refund(order: int):
        """Refund an order."""

    for model in (chat_model(server), ChatVotive(chat_model(server), shadow=0)):
        model.bind_tools([refund]).invoke(ASKED, user="u")
    assert server.requests[0] == server.requests[1]


async def test_an_async_stream_is_scored_too(server, log):
    chat = ChatVotive(chat_model(server), shadow=1, log=log, strategy=MajorityVote(3))
    assert "".join([chunk.text async for chunk in chat.astream(ASKED)]) == "7"
    assert (await chat.ainvoke(ASKED)).text == "9"
    assert sorted(entry["plain"]["agrees"] for entry in logged(log)) == [False, True]


def test_a_guarded_call_runs_unasked_and_the_log_shows_that_it_lost(log):
    ran = []

    def refund(order: int) -> str:
        """Refund an order."""
        ran.append(order)
        return "Done."

    def reply(body, index):
        if body["messages"][-1]["role"] == "tool":
            return "Refunded."
        return tool_call("refund", {"order": 9 if index else 7})

    with OpenAIServer(reply) as server:
        guard = VotiveMiddleware([refund], shadow=1, log=log, verify=False)
        state = create_agent(chat_model(server), [refund], middleware=[guard]).invoke(
            {"messages": ASKED}
        )
        (entry,) = logged(log)
    assert (ran, state["messages"][-1].text) == ([7], "Refunded.")
    assert state["messages"][1].response_metadata["vote"] == {"id": entry["id"]}
    assert entry["result"]["candidates"][0]["answer"][0]["arguments"] == {"order": 9}


def test_a_vote_that_fails_is_only_reported(server, log, caplog):
    server.fault = lambda body, number: error(401, "No.") if len(server.requests) > 1 else None
    assert langchain(server, shadow=1, log=log, answer=Number())[0] == "7"
    assert logged(log) == []
    assert "A shadow vote failed" in caplog.text


def test_behind_a_judge_that_hangs_the_queue_stays_bounded(log, monkeypatch):
    monkeypatch.setattr(shadow, "_MOST_WAITING", 3)
    monkeypatch.setattr(shadow, "background", background := shadow._Background())
    released, numbers = threading.Event(), iter(range(10_000))
    model = FunctionBackend(lambda messages, temperature: f"It is room {next(numbers)}, I think.")
    judge = FunctionBackend(lambda messages, temperature: str(released.wait()), name="judge")
    chat = ChatVotive(model, judge=judge, shadow=1, log=log, strategy=MajorityVote(2))
    scored = sum("vote" in chat.invoke("Where?").response_metadata for _ in range(30))
    released.set()
    background.flush()
    assert 3 <= scored == len(list(entries(log))) <= 3 + shadow._THREADS


AT_EXIT = """
import sys, time, votive
from votive.chat.call import ChatCall
from votive.chat.shadow import shadowed

model = votive.FunctionBackend(lambda messages, temperature: time.sleep(0.05) or "Answer: 4")
voter = votive.Voter(model, answer=votive.Number(), log=sys.argv[1])
for _ in range(6):
    shadowed(ChatCall.build(voter, votive.Question("How many?")), 1).ask()
"""


def test_the_queue_is_flushed_at_exit(log):
    subprocess.run([sys.executable, "-c", AT_EXIT, log], check=True, timeout=60)
    assert [entry["result"]["answer"] for entry in entries(log)] == [4] * 6


def test_a_share_above_one_is_refused(server):
    with pytest.raises(ConfigError, match="a share of the calls"):
        ChatVotive(chat_model(server), shadow=10)


@pytest.mark.parametrize(("plain", "agrees"), [("It is 9.", True), ("7", False), ("Hm.", None)])
def test_a_plain_reply_that_did_not_vote_is_read_to_compare_it(server, log, plain, agrees):
    server.reply = lambda body, index: "Answer: 9" if index else plain
    assert langchain(server, shadow=1, log=log, answer=Number())[0] == plain
    assert logged(log)[0]["plain"]["agrees"] is agrees


class Order(BaseModel):
    number: int


def test_an_object_is_parsed_as_from_the_plain_model(server, log):
    server.reply = '{"number": 7}'
    chat = ChatVotive(chat_model(server), shadow=1, log=log)
    assert chat.with_structured_output(Order, method="json_schema").invoke(ASKED) == Order(number=7)
    assert logged(log)[0]["plain"]["agrees"]
    server.reply = '{"number": "none"}'
    found = chat.with_structured_output(Order, method="json_schema", include_raw=True).invoke(ASKED)
    assert (found["parsed"], "number" in str(found["parsing_error"])) == (None, True)


def test_a_forced_call_and_a_token_limit_go_to_the_plain_model(server):
    server.reply = tool_call("Order", '{"number": ')
    plain, shadowed = (
        model.bind_tools([Order], tool_choice="any").invoke(ASKED, max_tokens=5, temperature=0)
        for model in (chat_model(server), ChatVotive(chat_model(server), shadow=0))
    )
    assert server.requests[0] == server.requests[1]
    assert shadowed.invalid_tool_calls == plain.invalid_tool_calls != []


@pytest.mark.filterwarnings("error")
def test_a_plain_call_has_the_temperature_that_its_caller_gave(server):
    VotiveLLM(llm(server), shadow=0).complete("How many?", temperature=0)
    ChatVotive(chat_model(server), shadow=0, system="Count.").invoke(ASKED, temperature=0)
    assert [request["temperature"] for request in server.requests] == [0, 0]


async def test_a_react_step_is_the_first_sample_of_its_vote(server, log):
    def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    def reply(body, index):
        if "Observation" in body["messages"][-1]["content"]:
            return "Thought: I know.\nAnswer: 6"
        return f'Thought: Try {index}.\nAction: double\nAction Input: {{"number": 3}}'

    server.reply = reply
    model = VotiveLLM(llm(server), shadow=1, log=log, strategy=MajorityVote(2))
    assert str(await ReActAgent(tools=[double], llm=model).run("Twice 3?")) == "6"
    assert [entry["plain"]["agrees"] for entry in logged(log)] == [True, True]
    assert [request.get("n", 1) for request in server.requests] == [1] * 4


def test_replies_are_as_long_in_the_shadow_as_they_will_be_live(server, log):
    """A calibration from the shadow may use their length."""
    server.reply = "It is room seven."
    for share in (1, None):
        langchain(server, shadow=share, log=log)
    first, second = (entry["result"]["evidence"]["replies"][0] for entry in logged(log))
    assert first["length"] == second["length"]
