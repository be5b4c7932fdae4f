"""Claims through the LangChain components, and their sources as Documents and citations."""

import operator
from functools import reduce

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import create_retriever_tool

from langchain_votive import ChatVotive, VotiveRunnable, VotiveTool, cited_documents
from tests.claims.judging import FEE, POLICY, TRUE, verdicts, word_judge
from tests.integrations.langchain.providers import openai
from tests.support.openai_server import tool_call
from tests.support.scripted import Scripted
from votive import ClaimCheck, ConfigError

ASK = "What is the refund policy?"
REPLY = f"{TRUE} {FEE}"
VERDICTS = ["supported", "supported", "unsupported"]
DOCUMENTS = [
    Document(" ", metadata={"source": "blank.txt"}),
    Document(POLICY[0], metadata={"source": "shipping.txt"}),
    Document(POLICY[1], id="r", metadata={"source": "https://shop.example/returns"}),
]


def checked(kind=ChatVotive, reply=REPLY, unsupported="flag", **options):
    claims = ClaimCheck(word_judge(), unsupported=unsupported)
    return kind(Scripted([reply]), claims=claims, **options)


def verdicts_of(message):
    return [claim["verdict"] for claim in message.response_metadata["claims"]]


def cited(message):
    (block,) = message.content_blocks
    return [(block["text"][c["start_index"] : c["end_index"]], c) for c in block["annotations"]]


def self_judging(body, index):
    prompt = body["messages"][-1]["content"]
    return verdicts(str(prompt)) or REPLY


def test_a_fee_that_every_sample_adds_is_flagged_and_the_rest_is_cited():
    reply = checked().invoke(ASK, context=DOCUMENTS)
    assert (reply.text, verdicts_of(reply)) == (REPLY, VERDICTS)
    assert reply.response_metadata["confidence"] < 0.5
    assert " ".join(text for text, _ in cited(reply)) == TRUE
    for text, citation in cited(reply):
        assert citation["url"] == "https://shop.example/returns"
        assert (citation["cited_text"], citation["extras"]["document_id"]) == (text, "r")


def test_a_fee_that_one_sample_adds_is_not_shown_by_default():
    for place in range(5):
        texts = [REPLY if i == place else TRUE for i in range(5)]
        assert ChatVotive(Scripted(texts)).invoke(ASK).text == TRUE


def test_by_default_a_parser_gets_the_first_reply_that_passes():
    model = ChatVotive(Scripted([REPLY, TRUE]), claims=ClaimCheck(word_judge()))
    assert (model.bind(context=DOCUMENTS) | StrOutputParser()).invoke(ASK) == TRUE


def test_without_passages_from_the_system_prompt_is_evidence():
    reply = checked(reply=TRUE).invoke([("system", POLICY[1]), ("user", ASK)])
    assert verdicts_of(reply) == ["supported"] * 2


def test_citations_follow_the_text_when_a_claim_is_dropped():
    reply = checked(reply=f"{FEE} {TRUE}", unsupported="drop").invoke(ASK, context=DOCUMENTS)
    assert reply.text == " ".join(text for text, _ in cited(reply)) == TRUE


def test_a_reply_that_is_withheld_has_no_citations():
    reply = checked(unsupported="abstain").invoke(ASK, context=DOCUMENTS)
    assert reply.content == "I cannot give a reliable answer to that."
    assert reply.response_metadata["abstain_reason"] == "unsupported"


@pytest.mark.parametrize(
    ("where", "messages"),
    [
        (
            "<doc>",
            [f"Use each <doc> below. <doc id=1>{POLICY[0]}</doc><doc>{POLICY[1]}</doc> {ASK}"],
        ),
        ("system", [("system", POLICY[1]), ("user", f"{FEE} {ASK}")]),
        ("tools", [ASK, ("ai", FEE), ToolMessage(POLICY[1], tool_call_id="1")]),
        (["<doc>", "tools"], [f"{FEE} <doc>x</doc>", ToolMessage(POLICY[1], tool_call_id="1")]),
        (lambda messages: DOCUMENTS, [ASK]),
    ],
    ids=["tag", "system", "tools", "list", "function"],
)
def test_the_passages_are_found_in_the_prompt_and_nothing_else_counts(where, messages):
    assert verdicts_of(checked(passages_from=where).invoke(messages)) == VERDICTS


@pytest.mark.parametrize("stream_first", [False, True])
def test_a_prompt_without_the_expected_passages_is_warned_of(stream_first):
    model = checked(passages_from="<context>", stream_first=stream_first)
    for prompt, warned in [(ASK, True), (f"<context>{TRUE}</context> {ASK}", False)]:
        *_, last = model.stream(prompt)
        assert ("passages_not_found" in last.response_metadata["warnings"]) == warned


def test_passages_that_the_prompt_holds_are_not_sent_again():
    model = checked()
    assert verdicts_of(model.invoke(f"{POLICY[1]} {ASK}", passages=DOCUMENTS[2:])) == VERDICTS
    assert str(model.voter.models[0].requests[0].messages).count("Unused items") == 1


def test_an_agent_cites_the_documents_that_its_tool_found(serve):
    def reply(body, index):
        asked = body.get("tools") and len(body["messages"]) == 1
        return tool_call("search", {"query": "refunds"}) if asked else self_judging(body, index)

    retriever = RunnableLambda(lambda query: DOCUMENTS)
    search = create_retriever_tool(
        retriever, "search", "Search.", response_format="content_and_artifact"
    )
    model = ChatVotive(
        openai(serve(reply)), claims=ClaimCheck(unsupported="flag"), passages_from="tools"
    )
    last = create_agent(model, [search]).invoke({"messages": [ASK]})["messages"][-1]
    assert verdicts_of(last) == VERDICTS
    assert {citation["url"] for _, citation in cited(last)} == {"https://shop.example/returns"}


@pytest.mark.parametrize("stream_first", [False, True])
def test_a_stream_adds_up_to_the_checked_message(serve, stream_first):
    server = serve(self_judging)
    model = ChatVotive(
        openai(server),
        claims=ClaimCheck(unsupported="retry" if stream_first else "flag"),
        stream_first=stream_first,
    )
    with get_usage_metadata_callback() as counter:
        whole = reduce(operator.add, model.stream(ASK, context=DOCUMENTS))
    assert (whole.text, verdicts_of(whole)) == (REPLY, VERDICTS)
    assert " ".join(text for text, _ in cited(whole)) == TRUE
    assert [body.get("n", 1) for body in server.requests] == [1 if stream_first else 5, 1]
    (usage,) = counter.usage_metadata.values()
    assert usage["total_tokens"] == server.billed.total_tokens
    assert "".join((model.bind(context=DOCUMENTS) | StrOutputParser()).stream(ASK)) == REPLY


def test_a_cited_reply_can_go_back_into_the_chat(serve):
    server = serve()
    reply = checked().invoke(ASK, context=DOCUMENTS)
    for model in (openai(server), ChatVotive(openai(server))):
        model.invoke([ASK, reply, "And shipping?"])
        assert REPLY in str(server.requests[-1]["messages"][1])
        assert "annotations" not in server.requests[-1]["messages"][1]["content"][0]


def test_the_runnables_claims_map_to_the_documents():
    result = checked(VotiveRunnable).invoke({"question": ASK, "context": DOCUMENTS})
    found = [cited_documents(claim, DOCUMENTS) for claim in result.claims]
    assert found == [DOCUMENTS[2:], DOCUMENTS[2:], []]


def test_the_tool_reports_the_failed_claim_and_only_the_sources_used():
    report = checked(VotiveTool, retriever=RunnableLambda(lambda query: DOCUMENTS)).invoke(ASK)
    assert f"Claim unsupported: {FEE}" in report
    assert "\nSources: https://shop.example/returns\n" in report


def test_bad_settings_are_refused():
    with pytest.raises(ConfigError, match="passages_from must be"):
        checked(passages_from="context")
    with pytest.raises(ConfigError, match="cannot be dropped"):
        checked(unsupported="drop", stream_first=True)
