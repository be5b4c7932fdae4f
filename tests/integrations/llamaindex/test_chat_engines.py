"""LlamaIndex's own chat engines and query engines on votive."""

import asyncio
import json

import pytest
from llama_index.core.llms import MockLLM
from llama_index.core.postprocessor import LLMRerank
from llama_index.core.query_engine import CitationQueryEngine, SubQuestionQueryEngine
from llama_index.core.question_gen import LLMQuestionGenerator
from llama_index.core.selectors import LLMSingleSelector
from llama_index.core.tools import QueryEngineTool
from llama_index.llms.votive import VotiveLLM, collect_votes
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.response_synthesizers.votive import VotiveSynthesizer

from tests.support.judges import by_keyword
from tests.support.scripted import Scripted, voting
from votive import FunctionBackend, MajorityVote, Number, Semantic

BUILT = "It was built in 1820.\nAnswer: 1820"
MODES = ["best", "context", "condense_question", "simple"]


async def said(engine, method, text):
    response = getattr(engine, method)(text)
    if method == "astream_chat":
        return "".join([piece async for piece in (await response).async_response_gen()])
    if method == "stream_chat":
        return "".join(response.response_gen)
    return str(await response if method == "achat" else response)


@pytest.mark.parametrize("method", ["chat", "achat", "stream_chat", "astream_chat"])
@pytest.mark.parametrize("mode", MODES)
async def test_every_chat_engine_votes_and_the_confidence_can_be_collected(index, mode, method):
    model = Scripted(["Answer: 1901", BUILT, BUILT, BUILT])
    llm = VotiveLLM(model, answer=Number(), strategy=MajorityVote(4))
    with collect_votes() as votes:
        text = await said(index.as_chat_engine(mode, llm), method, "When was it built?")
    assert text.strip() == "It was built in 1820."
    assert [vote["confidence"] for vote in votes] == [pytest.approx(4 / 6)]


@pytest.mark.parametrize("mode", ["best", "condense_question"])
def test_rewriting_a_follow_up_takes_one_plain_call(index, mode):
    model = Scripted([BUILT])
    engine = index.as_chat_engine(mode, VotiveLLM(model, min_confidence=0.8))
    engine.chat("When was the mill built?")
    with collect_votes() as votes:
        assert str(engine.chat("And the bridge?")) == BUILT
    assert [draw.n for draw in model.draws] == [5, 1, 5]
    assert votes[-1]["confidence"] == pytest.approx(6 / 7)


def test_routing_and_reranking_take_one_plain_call_each(mill):
    model = Scripted(['[{"choice": 2, "reason": "It is about bridges."}]'])
    assert LLMSingleSelector.from_defaults(VotiveLLM(model)).select(["a", "b"], "When?").ind == 1
    ranker = Scripted(["Doc: 2, Relevance: 9\nDoc: 1, Relevance: 2"])
    ranked = LLMRerank(VotiveLLM(ranker)).postprocess_nodes(mill.nodes, query_str="When?")
    assert [node.node_id for node in ranked] == ["n1", "n0"]
    assert [draw.n for draw in (*model.draws, *ranker.draws)] == [1, 1]


def test_a_judge_sees_the_turn_before_a_follow_up(index):
    judge = by_keyword("free")
    model = Scripted(["Answer: it is free", "Answer: free of charge"])
    engine = index.as_chat_engine("context", VotiveLLM(model, answer=Semantic(judge)))
    engine.chat("What does a return cost?")
    engine.chat("and shipping?")
    assert "What does a return cost?" in judge.prompts[-1]
    assert "and shipping?" in judge.prompts[-1]


@pytest.mark.parametrize("mode", ["best", "context", "simple"])
def test_a_chat_engine_that_discards_the_synthesizer_says_so(index, mode):
    synthesizer = VotiveSynthesizer(voting("a"))
    with pytest.warns(UserWarning, match="will not vote.*llm=synthesizer.llm") as caught:
        index.as_chat_engine(mode, MockLLM(), response_synthesizer=synthesizer)
    assert {w.filename for w in caught if w.category is UserWarning} == {__file__}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("mode", MODES)
def test_with_the_synthesizers_llm_every_mode_votes(index, mode):
    synthesizer = VotiveSynthesizer(
        Scripted(["I don't know."]), abstain_message="Ask us.", own_words=False
    )
    engine = index.as_chat_engine(mode, synthesizer.llm, response_synthesizer=synthesizer)
    assert str(engine.chat("When?")) == "Ask us."


async def test_concurrent_chats_collect_their_own_votes():
    async def echo(messages, temperature):
        await asyncio.sleep(0.001)
        return "Answer: " + messages[0]["content"].split()[0]

    llm = VotiveLLM(FunctionBackend(echo), answer=Number())

    async def ask(number):
        with collect_votes() as votes:
            await llm.acomplete(str(number))
        return [vote["answer"] for vote in votes]

    assert await asyncio.gather(*map(ask, range(4))) == [[0], [1], [2], [3]]


@pytest.mark.parametrize("as_llm", [False, True])
def test_a_citation_engine_keeps_its_instruction_to_cite(index, as_llm):
    model = Scripted(["It was built in 1820 [1]."])
    synthesizer = VotiveSynthesizer(model)
    given = {} if as_llm else {"response_synthesizer": synthesizer}
    response = CitationQueryEngine.from_args(index, synthesizer.llm, **given).query("When?")
    assert str(response) == "It was built in 1820 [1]."
    assert "cite the appropriate source" in model.requests[0].messages[-1].content


def sub_question_engine(mill, replies, last_step):
    planned = [{"sub_question": "When was it built?", "tool_name": "mill"}]
    planner = VotiveLLM(Scripted([f"```json\n{json.dumps({'items': planned})}\n```"]))
    inner = VotiveQueryEngine(mill, Scripted(replies), answer=Number(), strategy=MajorityVote(4))
    return SubQuestionQueryEngine.from_defaults(
        [QueryEngineTool.from_defaults(inner, name="mill", description="The mill.")],
        question_gen=LLMQuestionGenerator.from_defaults(planner),
        verbose=False,
        use_async=False,
        **last_step,
    )


@pytest.mark.parametrize("as_llm", [False, True])
async def test_a_sub_question_engine_is_no_surer_than_its_sub_answers(mill, query, as_llm):
    last = VotiveSynthesizer(Scripted([BUILT]))
    given = {"llm": last.llm} | ({} if as_llm else {"response_synthesizer": last})
    engine = sub_question_engine(mill, [BUILT, BUILT, "Answer: 1901", "Answer: 1700"], given)
    with collect_votes() as votes:
        response = await query(engine)
    vote = votes[-1] if as_llm else response.metadata
    assert (vote["confidence"], vote["warnings"]) == (pytest.approx(3 / 6), ["sub_answer_unsure"])


def test_an_unsure_sub_answer_can_make_the_whole_abstain(mill):
    last = VotiveSynthesizer(Scripted([BUILT]), min_confidence=0.7)
    given = {"llm": last.llm, "response_synthesizer": last}
    engine = sub_question_engine(mill, [BUILT, BUILT, "Answer: 1901", "Answer: 1700"], given)
    response = engine.query("When?")
    assert str(response) == "I cannot give a reliable answer to that."
    assert response.metadata["abstain_reason"] == "low_confidence"


def test_a_sub_answer_that_abstained_is_named(mill):
    last = VotiveSynthesizer(Scripted([BUILT]))
    given = {"llm": last.llm, "response_synthesizer": last}
    response = sub_question_engine(mill, ["Answer: NOT_IN_CONTEXT"], given).query("When?")
    assert "sub_answer_unchecked" in response.metadata["warnings"]
