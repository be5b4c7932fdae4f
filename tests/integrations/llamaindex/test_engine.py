import asyncio
import copy
import json
import pickle

import pytest
from llama_index.core.chat_engine import CondenseQuestionChatEngine
from llama_index.core.llms import MockLLM
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import TextNode
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.response_synthesizers.votive import VotiveSynthesizer
from pydantic import BaseModel

from tests.support.scripted import Scripted, voting
from votive import (
    ConfigError,
    FunctionBackend,
    InputError,
    MajorityVote,
    Number,
    Semantic,
    Structured,
    Text,
    Voter,
)

BUILT = "It was built in 1820.\nAnswer: 1820"


def voter_on(model, samples=4, **options):
    return Voter(model, strategy=MajorityVote(samples), **options)


async def test_retrieves_once_and_gives_prose_sources_and_the_vote(mill, query):
    model = Scripted([BUILT, "Answer: 1901", BUILT, BUILT])
    response = await query(VotiveQueryEngine(mill, voter_on(model, answer=Number())))
    result = response.metadata["result"]
    assert str(response) == "It was built in 1820."
    assert response.metadata == {
        "n0": {},
        "n1": {},
        "answer": 1820,
        "confidence": pytest.approx(4 / 6),
        "kind": "answer",
        "calibrated": False,
        "abstained": False,
        "abstain_reason": None,
        "cost": None,
        "warnings": [],
        "vote": result.model_dump(mode="json", exclude={"samples", "text", "edited_text"}),
    }
    assert [candidate.votes for candidate in result.candidates] == [3, 1]
    assert (response.source_nodes, mill.calls) == (mill.nodes, [query.mode])


async def test_with_an_answer_type_the_prompt_is_that_of_asking_with_context(mill, query):
    model = voting("a")
    voter = voter_on(model, answer=Text())
    await query(VotiveQueryEngine(mill, voter), "When?")
    voter.ask("When?", context=[node.text for node in mill.nodes])
    assert model.requests[0] == model.requests[1]


async def test_postprocessors_decide_what_the_models_see(mill, query):
    model = voting("a")
    cutoff = SimilarityPostprocessor(similarity_cutoff=0.995)
    response = await query(VotiveQueryEngine(mill, voter_on(model), node_postprocessors=[cutoff]))
    assert response.source_nodes == mill.nodes[:1]
    assert "bridge" not in model.requests[0].messages[-1].content


def test_node_metadata_is_shown_unless_it_is_hidden_from_llms(retriever_of):
    metadata = {"title": "Mills", "owner": "private"}
    node = TextNode(text="1820.", id_="n", metadata=metadata, excluded_llm_metadata_keys=["owner"])
    model = voting("a")
    response = VotiveQueryEngine(retriever_of(node), voter_on(model)).query("When?")
    prompt = model.requests[0].messages[-1].content
    assert ("title: Mills" in prompt, "private" in prompt) == (True, False)
    assert response.metadata["n"] == metadata


@pytest.mark.parametrize("texts", [[], ["", " \n"]])
async def test_without_nodes_a_typed_vote_abstains_and_calls_no_model(retriever_of, query, texts):
    model = voting("a")
    response = await query(VotiveQueryEngine(retriever_of(*texts), voter_on(model, answer=Text())))
    assert str(response) == "I cannot give a reliable answer to that."
    assert (response.metadata["abstain_reason"], response.metadata["confidence"]) == (
        "no_sources",
        0,
    )
    assert (response.source_nodes, model.draws) == ([], [])


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        (["Answer: NOT_IN_CONTEXT"], "not_in_context"),
        (["Answer: 1820", "Answer: 1901"], "low_confidence"),
        ([""], "unreadable"),
    ],
)
def test_abstaining_gives_the_chosen_sentence_and_keeps_the_sources(mill, replies, reason):
    voter = voter_on(Scripted(replies), answer=Text(), min_confidence=0.7)
    response = VotiveQueryEngine(mill, voter, abstain_message="No idea.").query("When?")
    assert (str(response), response.source_nodes) == ("No idea.", mill.nodes)
    assert (response.metadata["abstain_reason"], response.metadata["answer"]) == (reason, None)


def test_bare_models_of_any_kind_vote_together_by_meaning(mill, server, openai_like):
    server.reply = BUILT
    models = [openai_like(), FunctionBackend(lambda *_: BUILT, "local")]
    engine = VotiveQueryEngine(mill, models, strategy=MajorityVote(2))
    result = engine.query("When was the mill built?").metadata["result"]
    assert isinstance(engine.voter.answer, Semantic)
    assert [sample.model for sample in result.samples] == ["served"] * 2 + ["local"] * 2
    assert result.confidence == pytest.approx(5 / 6)


def test_a_voter_is_used_as_it_is_unless_keywords_change_it(mill):
    voter = voter_on(voting("a")).replace(answer=Text())
    assert VotiveQueryEngine(mill, voter).voter is voter
    assert isinstance(VotiveQueryEngine(mill, voter, answer=Number()).voter.answer, Number)
    assert isinstance(voter.answer, Text)


async def test_concurrent_queries_keep_their_own_votes(mill):
    async def echo(messages, temperature):
        await asyncio.sleep(0.001)
        return "Answer: " + messages[0]["content"].partition("Question: ")[2].split()[0]

    engine = VotiveQueryEngine(mill, voter_on(FunctionBackend(echo), answer=Number()))
    responses = await asyncio.gather(*(engine.aquery(str(number)) for number in range(8)))
    assert [response.metadata["answer"] for response in responses] == list(range(8))


async def test_a_streaming_response_carries_the_winner_and_the_vote(mill, query):
    response = await query(VotiveQueryEngine(mill, voter_on(Scripted([BUILT])), streaming=True))
    if query.mode == "sync":
        chunks = list(response.response_gen)
    else:
        chunks = [chunk async for chunk in response.async_response_gen()]
    assert (chunks, response.metadata["answer"]) == ([BUILT], BUILT)


def test_a_chat_engine_can_stream_from_it(mill):
    engine = VotiveQueryEngine(mill, voter_on(Scripted([BUILT])))
    chat = CondenseQuestionChatEngine.from_defaults(engine, llm=MockLLM())
    assert "".join(chat.stream_chat("When?").response_gen) == BUILT


@pytest.mark.parametrize(
    "build",
    [
        lambda index, s: index.as_query_engine(response_synthesizer=s, llm=s.llm),
        lambda index, s: RetrieverQueryEngine(index.as_retriever(), s),
        lambda index, s: VotiveQueryEngine(index.as_retriever(), s.voter),
        lambda index, s: VotiveQueryEngine(index.as_retriever(), s.voter),
    ],
)
async def test_no_way_of_building_an_engine_resolves_the_default_llm(index, query, build):
    response = await query(build(index, VotiveSynthesizer(voter_on(Scripted([BUILT])))))
    assert response.metadata["confidence"] == pytest.approx(5 / 6)
    assert [node.text for node in response.source_nodes] == ["The mill was built in 1820."]


def test_llamaindex_itself_resolves_the_default_unless_it_is_given_an_llm(index):
    synthesizer = VotiveSynthesizer(voting("a"))
    with pytest.raises(LookupError, match="resolved through Settings"):
        index.as_query_engine(response_synthesizer=synthesizer)
    assert str(index.as_query_engine(llm=synthesizer.llm).query("When?")) == "Answer: a"


async def test_the_synthesizer_takes_plain_text_and_extra_sources(mill):
    synthesizer = VotiveSynthesizer(voter_on(Scripted([BUILT])))
    assert synthesizer.get_response("When?", ["1820."]) == BUILT
    assert await synthesizer.aget_response("When?", ["1820."]) == BUILT
    response = synthesizer.synthesize("When?", mill.nodes[:1], mill.nodes[1:])
    assert response.source_nodes == mill.nodes


async def test_an_empty_query_is_refused_before_retrieval(mill, query):
    with pytest.raises(InputError, match="must be a question"):
        await query(VotiveQueryEngine(mill, voting("a")), "  ")
    assert mill.calls == []


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (None, {}, "No model"),
        ([], {}, "No model"),
        ("gpt-4", {}, "Unknown model"),
        (voting("a"), {"stratgy": None}, "Unknown argument 'stratgy'"),
        (voting("a"), {"abstain_message": ""}, "abstain_message"),
        (voting("a"), {"context_window": 0}, "context_window"),
        (voting("a"), {"text_qa_template": "{query_str}"}, "no {context_str}"),
        (voting("a"), {"text_qa_template": 3}, "must be a prompt template"),
    ],
)
def test_bad_arguments_are_refused(mill, models, options, message):
    with pytest.raises(ConfigError, match=message):
        VotiveQueryEngine(mill, models, **options)


def test_an_index_in_place_of_its_retriever_is_refused(index):
    with pytest.raises(ConfigError, match="as_retriever"):
        VotiveQueryEngine(index, voting("a"))


class Mill(BaseModel):
    built: int


def test_the_metadata_is_plain_json_and_still_gives_the_typed_result(mill):
    voter = voter_on(Scripted(['{"built": 1820}']), answer=Structured(Mill))
    metadata = VotiveQueryEngine(mill, voter).query("When?").metadata
    assert json.loads(json.dumps(metadata))["answer"] == {"built": 1820}
    for kept in (metadata, copy.deepcopy(metadata), pickle.loads(pickle.dumps(metadata))):
        assert kept["result"].answer == kept.get("result").answer == Mill(built=1820)
    assert metadata.get("other", 1) == 1
