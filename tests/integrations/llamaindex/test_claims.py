"""`claims=` in each component, and the nodes behind each claim."""

import json

import pytest
from llama_index.core import PromptTemplate, SummaryIndex
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.query_engine import CitationQueryEngine
from llama_index.core.schema import TextNode
from llama_index.llms.votive import VotiveLLM, collect_votes
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.response_synthesizers.votive import VotiveSynthesizer
from llama_index.tools.votive import VotiveToolSpec
from pydantic import BaseModel

from tests.claims.judging import FEE, POLICY, TRUE, word_judge
from tests.support.openai_server import tool_call
from tests.support.scripted import Scripted
from votive import ClaimCheck, ConfigError

ASKED = "What is the refund policy?"
WITH_FEE = f"{TRUE} {FEE}"
FLAGGED = ["supported", "supported", "unsupported"]


@pytest.fixture
def policy(retriever_of):
    return retriever_of(*POLICY)


@pytest.fixture
def policy_index():
    return SummaryIndex([TextNode(text=text, id_=f"n{n}") for n, text in enumerate(POLICY)])


def check(unsupported="flag"):
    return ClaimCheck(word_judge(), unsupported=unsupported)


def verdicts(vote):
    return [claim["verdict"] for claim in vote["claims"]]


async def test_a_fee_that_all_samples_add_is_flagged_and_the_rest_name_their_node(policy, query):
    model, claims = Scripted([WITH_FEE]), check()
    response = await query(VotiveQueryEngine(policy, model, claims=claims), ASKED)
    vote = json.loads(json.dumps(response.metadata))
    assert (str(response), verdicts(vote)) == (WITH_FEE, FLAGGED)
    assert [claim["node_ids"] for claim in vote["claims"]] == [["n1"], ["n1"], []]
    assert all(str(response)[c["start"] : c["end"]] == c["text"] for c in vote["claims"])
    assert vote["confidence"] < 0.5
    assert ([draw.n for draw in model.draws], len(claims.judge.prompts)) == ([5], 1)
    assert "NOT_IN_CONTEXT" not in model.requests[0].messages[-1].content


@pytest.mark.parametrize(
    ("unsupported", "shown"),
    [("drop", TRUE), ("abstain", "I cannot give a reliable answer to that.")],
)
def test_the_fee_can_be_kept_from_the_user(policy, unsupported, shown):
    engine = VotiveQueryEngine(policy, Scripted([WITH_FEE]), claims=check(unsupported))
    assert str(engine.query(ASKED)) == shown


@pytest.mark.parametrize("place", range(5))
def test_without_claims_a_fee_that_one_sample_adds_is_not_shown(policy, place):
    replies = [WITH_FEE if n == place else TRUE for n in range(5)]
    assert str(VotiveQueryEngine(policy, Scripted(replies)).query(ASKED)) == TRUE


def test_a_blank_node_does_not_shift_the_sources(retriever_of):
    engine = VotiveQueryEngine(retriever_of(" ", *POLICY), Scripted([TRUE]), claims=check())
    assert engine.query(ASKED).metadata["claims"][0]["node_ids"] == ["n2"]


@pytest.mark.parametrize("as_llm", [False, True])
@pytest.mark.parametrize(("cited", "verdict"), [(2, "supported"), (1, "miscited")])
def test_a_citation_of_the_wrong_source_is_caught(policy_index, cited, verdict, as_llm):
    model = Scripted([f"Unused items can be returned within 30 days [{cited}]."])
    synthesizer = VotiveSynthesizer(model, claims=check())
    given = {} if as_llm else {"response_synthesizer": synthesizer}
    with collect_votes() as votes:
        CitationQueryEngine.from_args(policy_index, synthesizer.llm, **given).query(ASKED)
    assert verdicts(votes[0]) == [verdict]


@pytest.mark.parametrize("mode", ["best", "context", "condense_question"])
def test_a_chat_engines_reply_is_checked_against_its_nodes(policy_index, mode):
    engine = policy_index.as_chat_engine(mode, VotiveLLM(Scripted([WITH_FEE]), claims=check()))
    if mode != "condense_question":  # where the scripted reply would become the next question
        engine.chat("Hello?")
    with collect_votes() as votes:
        reply = engine.chat(ASKED)
    assert verdicts(votes[-1]) == FLAGGED
    assert [c["node_ids"] for c in votes[-1].claims_in(reply.source_nodes)] == [["n1"], ["n1"], []]


@pytest.mark.parametrize(
    ("options", "settings", "system"),
    [
        ({"passages_from": "system"}, {}, POLICY[1]),
        ({"passages_from": "<docs>"}, {}, f"Be brief. <docs>{POLICY[1]}</docs>"),
        ({}, {"passages": POLICY}, POLICY[1]),
        ({}, {"context": POLICY}, "Be brief."),
    ],
)
def test_each_way_of_naming_the_passages(options, settings, system):
    llm = VotiveLLM(Scripted([WITH_FEE]), claims=check(), **options)
    chat = [ChatMessage(role="system", content=system), ChatMessage(role="user", content=ASKED)]
    assert verdicts(llm.chat(chat, **settings).raw) == FLAGGED


@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
async def test_an_agents_answer_is_checked_against_its_tools_results(server, openai_like, kind):
    def policy() -> str:
        """Read the refund policy."""
        return POLICY[1]

    def reply(body, index):
        has_read = POLICY[1] in body["messages"][-1]["content"]
        if body.get("tools"):
            return WITH_FEE if has_read else tool_call("policy", {})
        return "Thought: Hm.\n" + (
            f"Answer: {WITH_FEE}" if has_read else "Action: policy\nAction Input: {}"
        )

    server.reply = reply
    output = await kind(tools=[policy], llm=VotiveLLM(openai_like(), claims=check())).run(ASKED)
    assert (str(output), verdicts(output.raw)) == (WITH_FEE, FLAGGED)
    assert all(str(output)[c["start"] : c["end"]] == c["text"] for c in output.raw["claims"])


def test_the_tool_tells_the_agent_which_claim_failed(policy):
    spec = VotiveToolSpec(VotiveQueryEngine(policy, Scripted([WITH_FEE]), claims=check()))
    report = str(spec.ask(ASKED))
    assert "2 of 3 claims supported" in report
    assert f"Claim unsupported: {FEE}" in report


def test_a_tool_without_passages_checks_against_the_other_samples():
    spec = VotiveToolSpec(Scripted([TRUE]), claims=check())
    assert [claim.agreement > 0.9 for claim in spec.ask(ASKED).result.claims] == [True, True]


def test_a_streamed_reply_is_checked_without_further_samples(policy, server, openai_like):
    server.reply = WITH_FEE
    engine = VotiveQueryEngine(policy, openai_like(), claims=check(), stream_first=True)
    response = engine.query(ASKED)
    assert "".join(response.response_gen) == WITH_FEE
    assert (verdicts(response.metadata), len(server.requests)) == (FLAGGED, 1)
    assert response.metadata["claims"][0]["node_ids"] == ["n1"]


@pytest.mark.parametrize("component", [VotiveSynthesizer, VotiveLLM])
def test_a_streamed_claim_cannot_be_dropped(component):
    with pytest.raises(ConfigError, match="cannot be dropped"):
        component(Scripted([TRUE]), claims=check("drop"), stream_first=True)


def test_a_refine_step_keeps_what_earlier_nodes_supported():
    filler = " Our shop has been open for many long years." * 30
    index = SummaryIndex([TextNode(text=POLICY[1] + filler), TextNode(text=POLICY[0] + filler)])
    llm = VotiveLLM(Scripted([TRUE]), claims=check(), context_window=4000)
    with collect_votes() as votes:
        index.as_query_engine(llm, response_mode="refine").query(ASKED)
    assert [verdicts(vote) for vote in votes] == [["supported"] * 2] * 2


def test_the_strings_of_a_predicted_object_are_checked():
    class Terms(BaseModel):
        text: str

    llm = VotiveLLM(Scripted([json.dumps({"text": FEE})]), claims=check())
    with collect_votes() as votes:
        llm.structured_predict(Terms, PromptTemplate("{context_str}"), context_str=POLICY[1])
    assert verdicts(votes[0]) == ["unsupported"]


def test_an_earlier_answer_is_no_evidence_when_it_is_refined():
    llm = VotiveLLM(Scripted([FEE]), claims=check())
    template = PromptTemplate("{existing_answer} {context_msg} Refine it.")
    with collect_votes() as votes:
        llm.predict(template, existing_answer=FEE, context_msg=POLICY[1])
    assert verdicts(votes[0]) == ["unsupported"]
