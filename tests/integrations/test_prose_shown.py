"""The Voter and every component show the same prose, and check its claims alike."""

import pytest
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.votive import VotiveLLM
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.response_synthesizers.votive import VotiveSynthesizer

from langchain_votive import ChatVotive, VotiveRunnable
from tests.claims.judging import FEE, POLICY, TRUE, word_judge
from tests.integrations.llamaindex.conftest import FixedRetriever
from tests.support.scripted import Scripted
from votive import ClaimCheck, MajorityVote, Text, Voter

QUESTION = "What is the refund policy?"


def of_result(result):
    return result.prose, [warning.code for warning in result.warnings]


def voter(model, **settings):
    return of_result(Voter(model, **settings).ask(QUESTION, context=POLICY))


def runnable(model, **settings):
    asked = {"question": QUESTION, "context": POLICY}
    return of_result(VotiveRunnable(model, **settings).invoke(asked))


def chat_model(model, **settings):
    message = ChatVotive(model, **settings).invoke(QUESTION, context=POLICY)
    return message.text, message.response_metadata["warnings"]


def chat_model_streamed(model, **settings):
    chunks = list(ChatVotive(model, **settings).stream(QUESTION, context=POLICY))
    return "".join(chunk.text for chunk in chunks), chunks[-1].response_metadata["warnings"]


def engine(model, **settings):
    response = VotiveQueryEngine(FixedRetriever(*POLICY), model, **settings).query(QUESTION)
    return str(response), response.metadata["warnings"]


def synthesizer(model, **settings):
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in POLICY]
    response = VotiveSynthesizer(model, **settings).synthesize(QUESTION, nodes)
    return str(response), response.metadata["warnings"]


def llm(model, **settings):
    response = VotiveLLM(model, **settings).chat([ChatMessage(QUESTION)], context=POLICY)
    return response.message.content, response.raw["warnings"]


def chat_model_first(model, **settings):
    return chat_model_streamed(model, stream_first=True, **settings)


def engine_first(model, **settings):
    return engine(model, stream_first=True, **settings)


VOTING = [voter, runnable, chat_model, chat_model_streamed, engine, synthesizer, llm]
ALL = [*VOTING, chat_model_first, engine_first]


@pytest.mark.parametrize("component", ALL)
@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        (
            "Here is how.\n\nAnswer:\n1. Open Settings\n2. Choose Security",
            "Here is how.\n\nAnswer:\n1. Open Settings\n2. Choose Security",
        ),
        (
            "Three weeks is 21 days.\n\nAnswer: Yes, if it is unused.",
            "Three weeks is 21 days.\n\nAnswer: Yes, if it is unused.",
        ),
        ("You have 30 days.\n\nAnswer: 30 days", "You have 30 days."),
    ],
)
def test_the_answer_line_goes_only_if_the_prose_says_it(component, reply, shown):
    assert component(Scripted([reply]), answer=Text())[0] == shown


@pytest.mark.parametrize("component", ALL)
def test_an_answer_line_that_was_not_asked_for_stays(component):
    reply = "You have 30 days.\n\nAnswer: 30 days"
    assert component(Scripted([reply]), answer=Text(instruction=None))[0] == reply


@pytest.mark.parametrize("component", VOTING)
@pytest.mark.parametrize("place", range(5))
def test_a_fee_that_one_sample_adds_is_not_shown(component, place):
    replies = [f"{TRUE} {FEE * (at == place)}\n\nAnswer: 30 days" for at in range(5)]
    assert component(Scripted(replies), answer=Text(), strategy=MajorityVote(5))[0] == TRUE


@pytest.mark.parametrize("component", ALL)
def test_a_fee_that_every_sample_adds_is_flagged_after_one_judge_request(component):
    judge = word_judge()
    shown = component(Scripted([f"{TRUE} {FEE}"]), claims=ClaimCheck(judge, unsupported="flag"))
    assert shown[0] == f"{TRUE} {FEE}"
    assert "unsupported_claims" in shown[1]
    assert len(judge.prompts) == 1


@pytest.mark.parametrize("component", VOTING)
def test_a_fee_that_every_sample_adds_can_be_dropped(component):
    check = ClaimCheck(word_judge(), unsupported="drop")
    text, warnings = component(Scripted([f"{FEE} {TRUE}"]), claims=check)
    assert text == TRUE
    assert "claims_dropped" in warnings


@pytest.mark.parametrize("component", VOTING)
def test_by_default_a_reply_that_fails_gives_way_to_one_that_passes(component):
    model = Scripted([f"{TRUE} {FEE}", TRUE])
    assert component(model, claims=ClaimCheck(word_judge()))[0] == TRUE
