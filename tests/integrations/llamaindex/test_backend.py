import copy
import io
import pickle
import traceback

import PIL.Image
import pytest
from llama_index.llms.openai import OpenAI
from llama_index.llms.openai_like import OpenAILike
from llama_index.query_engine.votive import LlamaIndexBackend

from tests.support.conformance import BackendConformance, ProviderConformance
from tests.support.openai_server import Response, error, tool_call
from votive import BackendError, MajorityVote, Message, Question, ToolCall, Voter, VotiveError

KEY = "sk-very-secret-0123456789"
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}
CLOCK = {"type": "function", "function": {"name": "clock"}}


def voter_on(llm, samples=3, concurrency=None, **options):
    backend = LlamaIndexBackend(llm, concurrency=concurrency)
    return Voter(backend, strategy=MajorityVote(samples), **options)


class TestConformance(BackendConformance):
    @pytest.fixture
    def backend(self, openai_like, monkeypatch):
        monkeypatch.setenv("OPENAI_API_KEY", "placeholder")
        return LlamaIndexBackend(openai_like())


class TestProviderFaults(ProviderConformance):
    def make(self, url, key, *, extra_body=None, concurrency=4):
        options = {"extra_body": extra_body} if extra_body else {}
        llm = OpenAILike(
            model="m", api_base=url, api_key=key, is_chat_model=True, additional_kwargs=options
        )
        return LlamaIndexBackend(llm, concurrency=concurrency)


def test_a_subclass_that_edits_its_replies_is_not_bypassed(server):
    class Edited(OpenAILike):
        def chat(self, messages, **kwargs):
            response = super().chat(messages, **kwargs)
            response.message.content = "Answer: 5"
            return response

    llm = Edited(model="m", api_base=server.url, api_key="placeholder", is_chat_model=True)
    assert [sample.answer for sample in voter_on(llm).ask("2 + 2?").samples] == ["5"] * 3


def test_usage_is_what_the_server_billed(server, openai_like):
    result = voter_on(openai_like()).ask("2 + 2?")
    assert (result.answer, result.model, result.warnings) == ("4", "served", ())
    assert result.usage == server.billed


def test_samples_overlap_up_to_the_concurrency_on_shared_connections(server, openai_like):
    server.delay, server.n = 0.05, "ignored"
    voter_on(openai_like(), samples=9, concurrency=3).ask("2 + 2?")
    assert server.most_in_flight == server.connections == 3


def test_the_llms_system_prompt_is_sent_and_takes_room(server, openai_like):
    llm = openai_like(system_prompt="Be brief.", context_window=1000)
    voter_on(llm, samples=1).ask("2 + 2?")
    assert server.requests[0]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert 990 < LlamaIndexBackend(llm).context_window < 1000


def test_cut_off_refused_and_reasoned_replies_are_marked(server, openai_like):
    server.reply = [
        {"content": "Let me think about", "finish_reason": "length"},
        {"refusal": "I can't help with that."},
        {"content": "Answer: 4", "reasoning_content": "Answer: 5, or not"},
    ]
    cut, refused, reasoned = voter_on(openai_like(), concurrency=1).ask("2 + 2?").samples
    assert (cut.cut_off, cut.candidate) == (True, None)
    assert (refused.refused, refused.answer) == (True, None)
    assert (reasoned.reasoning, reasoned.answer) == ("Answer: 5, or not", "4")


def test_a_stop_sequence_ends_the_reply_even_if_the_server_ignores_it(server, openai_like):
    server.reply = "Answer: 4\nEND\nAnswer: 5"
    result = voter_on(openai_like()).ask(Question("2 + 2?", stop=["END"]))
    assert (result.answer, server.requests[0]["stop"]) == ("4", ["END"])


def test_an_image_reaches_the_server(server, openai_like):
    png = io.BytesIO()
    PIL.Image.new("RGB", (4, 4), "red").save(png, "PNG")
    voter = voter_on(openai_like(), samples=1)
    question = Question("Which colour?", images=[png.getvalue()])
    voter.ask(question)
    assert server.requests[0]["messages"] == [voter.request(question).messages[0].to_dict()]


def test_a_completion_model_refuses_images_and_tools_before_any_request(server, openai_like):
    voter = voter_on(openai_like(is_chat_model=False, is_function_calling_model=False))
    with pytest.raises(VotiveError, match="images"):
        voter.ask("Which colour?", images=[PIL.Image.new("RGB", (4, 4))])
    with pytest.raises(VotiveError, match="tools"):
        voter.ask(Question("Weather?", tools=[WEATHER]))
    assert not server.requests


def test_tool_calls_vote_and_a_broken_one_does_not(server, openai_like):
    server.reply = [
        tool_call("weather", {"city": "Oslo"}, id="a"),
        tool_call("weather", '{"city": "Os', id="b"),
        tool_call("weather", {"city": "Oslo"}, id="c"),
    ]
    offered = copy.deepcopy(WEATHER)
    result = voter_on(openai_like()).ask(Question("Weather in Oslo?", tools=[offered]))
    assert result.answer == [{"name": "weather", "arguments": {"city": "Oslo"}}]
    assert [candidate.votes for candidate in result.candidates] == [2]
    sent = server.requests[0]["tools"][0]["function"]
    assert sent["parameters"]["properties"] == {"city": {"type": "string"}}
    assert offered == WEATHER


@pytest.mark.parametrize(
    ("choice", "names", "sent"),
    [
        (None, ["weather", "clock"], "auto"),
        ("required", ["weather", "clock"], "required"),
        ("clock", ["clock"], "required"),
        ("none", [], None),
    ],
)
def test_the_tool_choice_is_honoured(server, openai_like, choice, names, sent):
    question = Question("Weather?", tools=[WEATHER, CLOCK], tool_choice=choice)
    voter_on(openai_like(), samples=1).ask(question)
    (body,) = server.requests
    assert [tool["function"]["name"] for tool in body.get("tools", [])] == names
    assert body.get("tool_choice") == sent


def test_earlier_tool_calls_and_their_results_are_sent_back(server, openai_like):
    call = ToolCall(name="weather", arguments={"city": "Oslo"}, id="a")
    chat = [
        Message("user", "Weather?"),
        Message("assistant", tool_calls=(call,)),
        Message("tool", "Rain", tool_call_id="a"),
    ]
    voter_on(openai_like(), samples=1).ask(Question(chat, tools=[WEATHER]))
    _, asked, told = server.requests[0]["messages"]
    assert asked["tool_calls"] == chat[1].to_dict()["tool_calls"]
    assert told == {"role": "tool", "content": "Rain", "tool_call_id": "a"}


@pytest.mark.parametrize(
    "fault",
    [error(429, "Slow down.", headers={"Retry-After": "0"}), error(503, "Busy."), Response(0)],
)
def test_a_passing_fault_is_retried_and_counted(server, openai_like, fault):
    server.fault = lambda body, number: fault if number == 0 else None
    result = voter_on(openai_like()).ask("2 + 2?")
    assert (len(result.samples), result.usage.failed_requests, len(server.requests)) == (3, 1, 2)


def test_the_llms_max_retries_is_the_total_and_not_multiplied(server, openai_like):
    server.fault = lambda body, number: error(500, "Broken.", headers={"Retry-After": "0"})
    with pytest.raises(BackendError, match="Broken"):
        voter_on(openai_like(max_retries=2), samples=1).ask("2 + 2?")
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    "fault", [error(404, "No such model."), error(429, "Pay up.", code="insufficient_quota")]
)
def test_a_lasting_fault_ends_the_question_at_once(server, openai_like, fault):
    server.fault = lambda body, number: fault
    with pytest.raises(BackendError):
        voter_on(openai_like(), samples=5, concurrency=1).ask("2 + 2?")
    assert len(server.requests) == 1


def test_an_error_that_quotes_the_key_is_reported_without_it(server, openai_like):
    server.api_key = "another"
    with pytest.raises(BackendError, match="Incorrect API key") as caught:
        voter_on(openai_like(api_key=KEY)).ask("2 + 2?")
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_a_pickle_holds_no_key_and_the_other_side_uses_its_own(server, openai_like, monkeypatch):
    llm = openai_like(
        api_key=KEY,
        api_base=server.url.replace("//", f"//user:{KEY}@"),
        default_headers={"X-Gateway": KEY},
        additional_kwargs={"top_p": 0.5, "extra_body": {"api_key": KEY}},
    )
    voter = voter_on(llm, samples=1)
    voter.ask("2 + 2?")
    data = pickle.dumps(voter)
    assert KEY.encode() not in data
    assert KEY not in repr(voter) + repr(voter.models)

    monkeypatch.setenv("OPENAI_API_KEY", "theirs")
    pickle.loads(data).ask("2 + 2?")
    assert server.headers[-1]["authorization"] == "Bearer theirs"
    assert server.requests[-1]["top_p"] == 0.5


def test_an_llm_that_holds_an_unknown_object_is_not_pickled(openai_like):
    backend = LlamaIndexBackend(openai_like(additional_kwargs={"session": object()}))
    with pytest.raises(VotiveError, match="cannot be pickled"):
        pickle.dumps(backend)


def test_a_deep_copy_keeps_the_key(server, openai_like):
    server.api_key = KEY
    assert copy.deepcopy(voter_on(openai_like(api_key=KEY))).ask("2 + 2?").answer == "4"


def test_bad_arguments_are_refused(server, openai_like):
    with pytest.raises(VotiveError, match="needs a LlamaIndex LLM, not a str"):
        LlamaIndexBackend("gpt-4.1-mini")
    with pytest.raises(VotiveError, match="concurrency"):
        LlamaIndexBackend(openai_like(), concurrency=0)
    with pytest.raises(VotiveError, match="OpenAILike"):
        LlamaIndexBackend(OpenAI("qwen", api_base=server.url, api_key="placeholder"))


def test_a_recording_resumes_only_with_the_same_sampling(server, openai_like, tmp_path):
    def ask(**settings):
        return voter_on(openai_like(**settings)).ask_many(["2 + 2?"], record=tmp_path / "run.jsonl")

    ask(system_prompt="Be terse.")
    ask(system_prompt="Be terse.", temperature=0.3, api_key=KEY)
    with pytest.raises(VotiveError, match="system_prompt of served was"):
        ask(system_prompt="Be wordy.")
    with pytest.raises(VotiveError, match="additional_kwargs of served was None"):
        ask(system_prompt="Be terse.", additional_kwargs={"top_p": 0.5})
    assert len(server.requests) == 1
    assert "terse" not in (tmp_path / "run.jsonl").read_text()
