import base64

import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage, HumanMessageChunk
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langchain_core.runnables import ConfigurableField, RunnablePassthrough

from langchain_votive import VotiveRunnable
from tests.integrations.langchain.providers import PNG, Recorder, openai
from tests.support.scripted import Scripted, voting
from votive import (
    AdaptiveTemperature,
    BackendError,
    ConfigError,
    MajorityVote,
    Number,
    Question,
    Result,
    Voter,
    VotiveError,
)

THREE = MajorityVote(3)
CHAT = ChatPromptTemplate([("human", "{question}")])
DATA = base64.b64encode(PNG).decode()


def runnable(model, **options):
    return VotiveRunnable(model, strategy=THREE, **options)


@pytest.mark.parametrize(
    "given",
    [
        "Which {one}?",
        HumanMessage("Which {one}?"),
        [HumanMessageChunk("Which {one}?")],
        [("system", "Be brief."), ("human", "Which {one}?")],
        [{"role": "user", "content": [{"type": "text", "text": "Which {one}?"}]}],
        CHAT.invoke({"question": "Which {one}?"}),
        PromptTemplate.from_template("{question}").invoke({"question": "Which {one}?"}),
        {"question": "Which {one}?", "answer": "a reference answer", "unrelated": 1},
        {"messages": [HumanMessage("Which {one}?")]},
        Question("Which {one}?"),
    ],
)
def test_every_form_of_input_is_voted_on(given):
    model = voting("xyy")
    result = runnable(model).invoke(given)
    assert (result.answer, result.confidence) == ("y", 3 / 5)
    assert model.requests[0].messages[-1].content.startswith("Which {one}?")


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "base64": DATA, "mime_type": "image/png"},
        {"type": "image", "source_type": "base64", "data": DATA, "mime_type": "image/png"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}},
        {"type": "image_url", "image_url": f"data:image/png;base64,{DATA}"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}},
    ],
)
def test_every_form_of_image_block_reaches_the_model(block):
    model = voting("x")
    runnable(model).invoke([HumanMessage([{"type": "text", "text": "What is it?"}, block])])
    assert [image.data for image in model.requests[0].messages[0].images] == [PNG]


async def test_all_six_ways_to_run_give_the_result_alone():
    step = runnable(voting("xyy"))
    outputs = [
        [step.invoke("Which?")],
        step.batch(["Which?"]),
        list(step.stream("Which?")),
        [await step.ainvoke("Which?")],
        await step.abatch(["Which?"]),
        [item async for item in step.astream("Which?")],
    ]
    assert outputs == [[step.voter.ask("Which?")]] * 6


async def test_each_round_is_a_custom_event():
    chain = CHAT | VotiveRunnable(voting("x"), strategy=AdaptiveTemperature(12))
    recorder = Recorder()
    result = chain.invoke({"question": "Which?"}, {"callbacks": [recorder]})
    streamed = [
        (event["name"], event["data"])
        async for event in chain.astream_events({"question": "Which?"})
        if event["event"] == "on_custom_event"
    ]
    assert streamed == recorder.events
    assert {name for name, _ in streamed} == {"votive_tally"}
    assert [tally.rounds for _, tally in streamed] == [result.rounds[:n] for n in (1, 2, 3)]


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_samples_are_child_runs_with_the_tags_and_metadata(serve, asynchronous):
    server, recorder = serve(n="ignored"), Recorder()
    step = runnable(openai(server).with_config(tags=["own"]))
    config = {"callbacks": [recorder], "tags": ["job"], "metadata": {"user": 7}, "run_name": "vote"}
    with get_usage_metadata_callback() as counter:
        await step.ainvoke("Which?", config) if asynchronous else step.invoke("Which?", config)
    (parent,) = recorder.chains
    assert (parent["name"], len(recorder.models)) == ("vote", 3)
    for run in recorder.models:
        assert run["parent_run_id"] == parent["run_id"]
        assert {"job", "own"} <= set(run["tags"])
        assert (run["metadata"]["user"], run["metadata"]["ls_temperature"]) == (7, 0.7)
    assert counter.usage_metadata["gpt-4.1-mini"]["total_tokens"] == server.billed.total_tokens


def test_choices_and_answer_types_come_from_the_input_or_a_binding():
    step = runnable(Scripted(["Answer: B"]))
    chain = RunnablePassthrough.assign(prompt=CHAT) | step
    rows = [{"question": "Which?", "choices": pair} for pair in (["red", "tan"], ["up", "down"])]
    assert [result.answer for result in chain.batch(rows)] == ["tan", "down"]
    counter = runnable(Scripted(["Answer: 1,200"]))
    assert counter.bind(answer=Number()).invoke("How many?").answer == 1200
    assert counter.invoke({"input": "How many?", "answer": Number()}).answer == 1200


@pytest.mark.parametrize("templated", [False, True])
def test_documents_are_sent_once_and_the_model_may_say_they_do_not_tell(templated):
    model = Scripted(["Answer: NOT_IN_CONTEXT"])
    row = {"question": "Who?", "context": [Document("The mill {is} old.")]}
    if templated:
        row["prompt"] = "Read this: The mill {is} old. Who?"
    assert runnable(model).invoke(row).abstain_reason == "not_in_context"
    assert model.requests[0].messages[0].content.count("The mill {is} old.") == 1


@pytest.mark.parametrize("key", ["messages", "chat_history"])
def test_a_question_follows_its_history_once(key):
    model, history = voting("x"), [("human", "Hello."), ("ai", "Hello!")]
    for turns in (history, [*history, ("human", "Which?")]):
        runnable(model).invoke({key: turns, "input": "Which?"})
    assert [[m.content[:6] for m in request.messages] for request in model.requests] == [
        ["Hello.", "Hello!", "Which?"]
    ] * 2


def test_no_documents_abstains_without_a_request():
    model = voting("x")
    assert (
        runnable(model).invoke({"question": "Who?", "context": []}).abstain_reason == "no_sources"
    )
    assert model.draws == []


def test_with_retry_and_with_fallbacks_catch_a_failed_vote():
    class Flaky(Scripted):
        def close(self, opened):
            self.replies = ["Answer: x"]

    outage = [BackendError("down", fatal=True)]
    retried = runnable(Flaky(outage)).with_retry(wait_exponential_jitter=False)
    assert retried.invoke("Which?").answer == "x"
    backed = runnable(Scripted(outage)).with_fallbacks([runnable(voting("y"))])
    assert backed.invoke("Which?").answer == "y"


def test_the_voter_is_configurable():
    step = runnable(voting("x")).configurable_fields(voter=ConfigurableField(id="voter"))
    assert step.invoke("Which?", {"configurable": {"voter": Voter(voting("y"))}}).answer == "y"


def test_the_schemas_describe_the_input_and_the_result():
    step = runnable(voting("x"))
    assert {"type": "string"} in step.get_input_jsonschema()["anyOf"]
    assert step.get_output_jsonschema()["properties"].keys() == Result.model_fields.keys()
    assert "VotiveRunnable" in (CHAT | step).get_graph().draw_mermaid()


def test_options_beside_a_voter_leave_that_voter_alone():
    voter = Voter(voting("xyz"), strategy=THREE)
    assert VotiveRunnable(voter, min_confidence=0.7).invoke("Which?").abstained
    assert VotiveRunnable(voter).voter is voter
    assert not voter.ask("Which?").abstained


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("  ", "empty"),
        ([], "empty"),
        (7, "not int"),
        ([7], "A message must be"),
        ({"topic": "mills"}, r"needs one of the keys.*topic"),
        ({"question": "Which?", "choices": ["only"]}, "option"),
        ({"question": "Which?", "answer": Number}, "parentheses"),
        (
            [HumanMessage([{"type": "audio", "base64": "", "mime_type": "a/b"}])],
            "take audio",
        ),
        ([HumanMessage([{"type": "image", "url": "chart.png"}])], "http"),
    ],
)
def test_bad_input_is_refused_before_any_request(given, message):
    model = voting("x")
    with pytest.raises(VotiveError, match=message):
        runnable(model).invoke(given)
    assert model.draws == []


def test_a_missing_model_or_a_misspelt_argument_is_refused():
    with pytest.raises(VotiveError, match="No model"):
        VotiveRunnable([])
    with pytest.raises(ConfigError, match="min_confidense"):
        VotiveRunnable(voting("x"), min_confidense=0.8)
    with pytest.raises(ConfigError, match="choises"):
        runnable(voting("x")).invoke("Which?", choises=["a", "b"])
