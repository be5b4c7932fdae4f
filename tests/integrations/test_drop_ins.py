"""With no answer type, a drop-in sends what the plain model sends, and returns what it returns."""

import base64

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage
from langchain_core.output_parsers import (
    CommaSeparatedListOutputParser,
    JsonOutputParser,
    StrOutputParser,
)
from langchain_openai import ChatOpenAI
from llama_index.core.base.llms.types import AudioBlock, DocumentBlock
from llama_index.core.llms import ChatMessage, TextBlock
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.llms.openai_like import OpenAILike
from llama_index.llms.votive import VotiveLLM
from llama_index.query_engine.votive import VotiveQueryEngine

from langchain_votive import ChatVotive
from tests.claims.judging import judge_saying, word_judge
from tests.integrations.llamaindex.conftest import FixedRetriever
from tests.support.anthropic_server import CLAUDE, AnthropicServer
from tests.support.judges import Judge, by_meaning
from tests.support.openai_server import OpenAIServer, tool_call
from tests.support.scripted import Scripted
from votive import ClaimCheck, ConfigError, InputError, MajorityVote, Semantic

CHAT = [("system", "Be kind."), ("user", "Hi"), ("assistant", "Hello."), ("user", "And now?")]
PDF, WAV = (base64.b64encode(data).decode() for data in (b"%PDF-1.4 ...", b"RIFF....WAVEfmt "))


@pytest.fixture(scope="module")
def running():
    with OpenAIServer() as server:
        yield server


@pytest.fixture
def server(running):
    running.requests.clear()
    running.reply = "Noted."
    return running


def chat_model(server):
    return ChatOpenAI(model="m", base_url=server.url, api_key="key")


def llm(server):
    return OpenAILike(model="m", api_base=server.url, api_key="key", is_chat_model=True)


def same_messages(server):
    plain, voted = server.requests
    return plain["messages"] == voted["messages"]


REPLIES = [
    "Happy cooking!\n\n",
    "  Could you please provide your user ID?",
    "I'm sorry, but I can't help with that.",
    "Question: 2 + 2\nAnswer: 4",
]


@pytest.mark.parametrize("reply", REPLIES)
@pytest.mark.parametrize("stream_first", [False, True])
def test_chat_models_change_neither_the_request_nor_the_reply(server, reply, stream_first):
    server.reply, settings = reply, {"stream_first": stream_first, "abstain_message": "No idea."}
    chat_model(server).invoke(CHAT)
    chunks = ChatVotive(chat_model(server), grounded=True, **settings).stream(CHAT)
    assert "".join(chunk.text for chunk in chunks) == reply
    messages = [ChatMessage(role=role, content=text) for role, text in CHAT]
    chunks = VotiveLLM(llm(server), **settings).stream_chat(messages)
    assert "".join(chunk.delta for chunk in chunks) == reply
    assert all(body["messages"] == server.requests[0]["messages"] for body in server.requests)


def test_the_query_engine_sends_the_prompt_of_the_plain_engine(server):
    server.reply, retriever = REPLIES[0], FixedRetriever("It was built in 1820.", "It is red.")
    RetrieverQueryEngine.from_args(retriever, llm=llm(server)).query("When?")
    engine = VotiveQueryEngine(retriever, llm(server), strategy=MajorityVote(1))
    assert engine.query("When?").response == REPLIES[0]
    assert same_messages(server)


@pytest.mark.parametrize(
    ("parser", "reply", "parsed"),
    [
        (StrOutputParser(), "mill fire 1912\n", "mill fire 1912\n"),
        (JsonOutputParser(), '```json\n{"answer": "Lima"}\n```', {"answer": "Lima"}),
        (CommaSeparatedListOutputParser(), "red, green", ["red", "green"]),
    ],
)
def test_a_parser_gets_what_the_plain_model_wrote(server, parser, reply, parsed):
    server.reply = reply
    assert (ChatVotive(chat_model(server)) | parser).invoke("Go.") == parsed


ATTACHED = HumanMessage(
    [
        {"type": "file", "base64": PDF, "mime_type": "application/pdf", "filename": "a.pdf"},
        {"type": "audio", "base64": WAV, "mime_type": "audio/wav"},
    ]
)


def test_langchain_passes_a_pdf_and_audio_through(server):
    for model in (chat_model(server), ChatVotive(chat_model(server))):
        model.invoke([ATTACHED])
    assert same_messages(server)


def test_attachments_stay_when_votive_adds_to_the_message(server):
    ChatVotive(chat_model(server), answer=Semantic()).invoke([ATTACHED], context=["A passage."])
    parts = server.requests[0]["messages"][-1]["content"]
    assert [part["type"] for part in parts] == ["file", "input_audio", "text"]


def test_llamaindex_passes_a_pdf_and_audio_through(server):
    blocks = [
        DocumentBlock(data=PDF.encode(), document_mimetype="application/pdf", title="a.pdf"),
        TextBlock(text="Sum these up."),
        AudioBlock(audio=WAV.encode(), format="wav"),
    ]
    for model in (llm(server), VotiveLLM(llm(server), strategy=MajorityVote(1))):
        model.chat([ChatMessage(blocks=blocks)])
    assert same_messages(server)


def test_a_model_that_would_lose_an_attachment_is_refused():
    with pytest.raises(InputError, match="does not take audio, video or files"):
        ChatVotive(Scripted(["Hi."])).invoke([ATTACHED])


def claude(server):
    return ChatAnthropic(model=CLAUDE, base_url=server.origin, api_key="key", max_tokens=500)


def test_a_server_tool_and_the_blocks_of_its_reply_pass_through():
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}
    blocks = [
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "mill"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
        {"type": "text", "text": "It was built in 1820."},
    ]
    with AnthropicServer([{"content": blocks}]) as server:
        plain = claude(server).bind_tools([search]).invoke("When?")
        voted = ChatVotive(claude(server)).bind_tools([search]).invoke("When?")
    assert all(body["tools"] == [search] for body in server.requests)
    assert voted.content[1:] == plain.content[1:]
    assert voted.content_blocks[0]["type"] == "reasoning"


def test_llamaindex_passes_a_server_tool_through(server):
    VotiveLLM(llm(server)).chat([ChatMessage("When?")], tools=[{"type": "web_search"}])
    assert all(body["tools"] == [{"type": "web_search"}] for body in server.requests)


def look_up(order: int) -> str:
    """Look up an order."""
    return "shipped"


@pytest.mark.parametrize("tools", [[look_up], []])
@pytest.mark.parametrize("answer", [None, Semantic()])
def test_an_agent_runs_three_turns_where_thinking_is_bound_to_its_prefix(answer, tools):
    def reply(body, index):
        answered = "tool_result" in str(body["messages"][-1])
        calls = tools and not answered
        return tool_call("look_up", {"order": 7}) if calls else "It has shipped.\nAnswer: shipped"

    with AnthropicServer(reply) as server:
        agent = create_agent(
            ChatVotive(claude(server), answer=answer), tools, system_prompt="Help."
        )
        messages = []
        for text in ("Where is order 7?", "And now?", "And today?"):
            messages = agent.invoke({"messages": [*messages, ("user", text)]})["messages"]
    assert not server.refusals
    assert len(messages) == (12 if tools else 6)
    assert messages[-1].text.startswith("It has shipped.")
    last = server.requests[-1]
    assert "gives the answer" not in str(last["messages"])
    assert ("gives the answer" in str(last["system"])) == (answer is not None)
    assert ("signature" in str(last["messages"])) == bool(tools or answer is None)


@pytest.mark.parametrize("checks_claims", [False, True])
@pytest.mark.parametrize("reply", ["Hello!", "In 1820.", "Hello! Your voucher is worth $25."])
def test_an_empty_retrieval_refuses_a_question_but_not_a_greeting(checks_claims, reply):
    grouper = by_meaning(lambda text: "conversation" if "Hello!" in text else text)
    checker = judge_saying("", *(("unsupported", "9") if "$" in reply else ("none", "0")))
    judge = Judge(lambda prompt: (checker if "cut into parts" in prompt else grouper).reply(prompt))
    settings = {"claims": ClaimCheck(judge)} if checks_claims else {"judge": judge}
    shown = reply if reply == "Hello!" or ("$" in reply and not checks_claims) else "No idea."
    model = Scripted([reply])
    engine = VotiveQueryEngine(FixedRetriever(), model, abstain_message="No idea.", **settings)
    assert engine.query("Hi!").response == shown


@pytest.mark.parametrize("reply", [*REPLIES[:2], REPLIES[3]])
@pytest.mark.parametrize("stream_first", [False, True])
def test_checking_claims_changes_neither_the_request_nor_the_reply(server, reply, stream_first):
    server.reply, claims = reply, ClaimCheck(word_judge(), unsupported="flag")
    chat_model(server).invoke(CHAT)
    chat = ChatVotive(chat_model(server), claims=claims, stream_first=stream_first)
    assert "".join(chunk.text for chunk in chat.stream(CHAT)) == reply
    assert all(body["messages"] == server.requests[0]["messages"] for body in server.requests)


def test_a_refusal_is_replaced_only_on_request():
    model = Scripted(["That is confidential.", "Det är hemligt."])
    judge = by_meaning(lambda text: "declined" if len(text) < 25 else text)
    chat = ChatVotive(model, judge=judge, abstain_message="No idea.")
    message = chat.invoke("What is the code?")
    assert (message.text in model.replies, message.response_metadata["kind"]) == (True, "declined")
    assert chat.model_copy(update={"own_words": False}).invoke("Code?").text == "No idea."


def test_a_reply_that_was_cut_off_says_so(server):
    server.reply = {"content": "Once upon a", "finish_reason": "length"}
    message = ChatVotive(chat_model(server), max_tokens=3).invoke("Tell a story.")
    assert (message.text, message.response_metadata["finish_reason"]) == ("Once upon a", "length")


def test_a_judge_that_would_not_be_used_is_refused():
    with pytest.raises(ConfigError, match=r"Semantic\(judge\)"):
        ChatVotive(Scripted(["Hi."]), answer=Semantic(), judge=Scripted(["Hi."]))
