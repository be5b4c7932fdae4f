"""What a client of OpenAI's two APIs must do on each. Subclass ApiConformance, and write `make`.

The server refuses chat completions in the "responses" runs, so the backend has to find the route.
"""

import asyncio
import json
import math

import pytest
from pydantic import BaseModel

from tests.support.openai_server import error, tool_call
from tests.support.responses_server import ResponsesServer, failed_response, messages_of
from votive import (
    BackendError,
    BatchError,
    Draw,
    MajorityVote,
    Message,
    Number,
    Price,
    Question,
    Structured,
    Voter,
    VotiveError,
)

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}
CLOCK = {"type": "function", "function": {"name": "clock", "description": "The time."}}
DOCUMENT = "The mill by the old bridge was built in 1820. " * 150
PIXEL = b"GIF89a\x01\x00\x01\x00\x80\x00\x00\x00\x00\x00\xff\xff\xff,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;"  # noqa: E501


class City(BaseModel):
    name: str


def codes(result):
    return sorted(warning.code for warning in result.warnings)


class ApiConformance:
    polls = False
    """Whether the backend waits for a background response."""

    def make(self, url, *, reasoning_effort=None, **options):
        """Return the backend for the server at `url`. `options` are those that all take."""
        raise NotImplementedError

    def logprobs_reach(self, api):
        return True

    @pytest.fixture(params=["chat", "responses"])
    def api(self, request):
        return request.param

    @pytest.fixture
    def server(self, api):
        with ResponsesServer(chat="served" if api == "chat" else "refused") as running:
            yield running

    def voter(self, server, samples=3, **options):
        backend = self.make(server.url, **options)
        return Voter(backend, answer=Number(), strategy=MajorityVote(samples, temperature=0.7))

    def test_a_vote_on_text_learns_the_route_once_and_stores_nothing(self, server, api):
        server.reply = ["Answer: 4", "Two and two make four.\nAnswer: 4", "Answer: 5"]
        voter = self.voter(server).replace(system="Be exact.", max_tokens=50)
        first, second = voter.ask("2 + 2?"), asyncio.run(voter.aask("2 + 2?"))
        for result in (first, second):
            assert (result.answer, result.confidence, codes(result)) == (4, 3 / 5, [])
            assert {sample.temperature for sample in result.samples} == {0.7}
        assert first.usage + second.usage == server.billed
        assert (first.usage.failed_requests, second.usage.failed_requests) == (api != "chat", 0)
        body = server.requests[-1]
        assert (server.apis[-1], body["temperature"]) == (api, 0.7)
        assert "Be exact." in json.dumps(body)
        if api == "responses":
            assert (body["store"], body["max_output_tokens"]) == (False, 50)

    def test_a_vote_on_tools_goes_on_to_the_next_turn(self, server, api):
        oslo, bergen = (tool_call("weather", {"city": city}) for city in ("Oslo", "Bergen"))
        oslo["reasoning_content"] = "The capital."
        server.reply = [oslo, bergen, oslo, tool_call("weather", '{"city": "Os'), oslo]
        voter = Voter(self.make(server.url), strategy=MajorityVote(5))
        result = voter.ask(Question("Weather?", tools=[WEATHER, CLOCK], tool_choice="weather"))
        (call,) = result.winner.tool_calls
        assert (call.name, call.arguments) == ("weather", {"city": "Oslo"})
        assert result.confidence == pytest.approx(4 / 7)
        assert server.requests[0]["tool_choice"] != "auto"

        server.reply = "Answer: 9"
        turns = [
            Message("user", "Weather?"),
            Message("assistant", tool_calls=(call,), extra=result.winner.extra),
            Message("tool", "9 degrees", tool_call_id=call.id),
        ]
        result = voter.ask(Question(turns, tools=[WEATHER]))
        assert (len(result.samples), result.usage.failed_requests) == (5, 0)
        assert result.samples[0].text == "Answer: 9"
        assert "9 degrees" in json.dumps(server.requests[-1])
        assert api == "chat" or "sealed" in json.dumps(server.requests[-1])

    def test_a_vote_on_objects_sends_the_schema_unless_it_is_refused(self, server, api):
        whole = '{"name": "Oslo"}'
        server.reply = [whole, whole, {"content": '{"na', "finish_reason": "length"}]
        voter = self.voter(server).replace(answer=Structured(City))
        result = voter.ask("Where?")
        assert (result.answer, result.confidence) == (City(name="Oslo"), 3 / 5)
        assert sum(sample.cut_off for sample in result.samples) == 1
        body = server.requests[-1]
        sent = body["response_format"]["json_schema"] if api == "chat" else body["text"]["format"]
        assert (sent["strict"], sent["schema"]["required"]) == (True, ["name"])
        refusal = error(400, "'text.format' is not supported with this model.", param="text.format")
        server.refuse = ["response_format"] if api == "chat" else {"text": refusal}
        assert voter.ask("Where?").answer == City(name="Oslo")

    def test_an_image_and_earlier_turns_arrive(self, server):
        turns = [("user", "Hello."), ("assistant", "Good day."), ("user", "How many?")]
        assert self.voter(server, 1).ask(turns, images=[PIXEL]).answer == 4
        sent = json.dumps(messages_of(server.requests[-1]))
        assert "data:image/gif;base64," in sent
        assert "Good day." in sent

    def test_only_tool_votes_move_when_only_tools_are_refused(self, server, api):
        server.chat = "no_tools"
        voter = self.voter(server)
        asked = Question("Time?", tools=[CLOCK])
        server.reply = tool_call("clock", {})
        assert voter.ask(asked).winner.tool_calls[0].name == "clock"
        assert voter.ask(asked).usage.failed_requests == 0
        server.reply = "Answer: 4"
        assert (voter.ask("q").usage.requests, server.apis[-1]) == (1, "chat")

    def test_the_reasoning_effort_is_sent_in_the_form_of_each_api(self, server, api):
        assert self.voter(server, 1, reasoning_effort="low").ask("q").answer == 4
        body = server.requests[-1]
        assert (body["reasoning_effort"] if api == "chat" else body["reasoning"]["effort"]) == "low"

    def test_a_refused_temperature_says_what_restores_it(self, server):
        server.refuse = ["temperature"]
        result = self.voter(server).ask("q")
        assert [sample.temperature for sample in result.samples] == [None] * 3
        assert codes(result) == ["temperature_ignored"]
        assert 'reasoning_effort="none"' in result.warnings[0].message

    def test_a_refusal_and_a_filter_decline_in_the_models_words(self, server):
        words = "I can't share that, not even the 7 digits."
        server.reply = [{"refusal": words}, {"refusal": words}, "Answer: 4"]
        voter = self.voter(server)
        result = voter.ask("q")
        assert (result.abstain_reason, result.text) == ("declined", words)
        server.reply = {"content": "First take 7", "finish_reason": "content_filter"}
        assert voter.ask("q").abstain_reason == "declined"
        blocked = error(400, "The prompt was filtered.", param="prompt", code="content_filter")
        server.fault = lambda *_: blocked
        assert voter.ask("q").abstain_reason == "declined"

    def test_a_reply_that_is_only_thinking_is_named_as_the_cause(self, server):
        server.reply = {"content": "", "reasoning_content": "Answer: 7"}
        result = self.voter(server).ask("q")
        assert (result.answer, result.samples[0].reasoning) == (None, "Answer: 7")
        assert "reasoning_content" in str(result.warnings)

    def test_a_malformed_generation_sent_as_an_error_is_an_unreadable_sample(self, server):
        failed = error(400, "Failed to call a function.", code="tool_use_failed")
        turns = iter(range(99))
        server.n, server.reply = "ignored", tool_call("clock", {})
        server.fault = lambda *_: failed if next(turns) % 8 >= 3 else None
        result = self.voter(server, 16).ask(Question("Time?", tools=[CLOCK]))
        assert (len(result.samples), result.confidence) == (16, pytest.approx(7 / 18))
        assert "malformed_generation" in codes(result)

    def test_a_host_without_tools_is_not_called_an_unknown_model(self, server):
        server.fault = lambda *_: error(404, "No endpoints found that support tool use.", code=404)
        with pytest.raises(BackendError, match="No endpoints found that support tool") as caught:
            self.voter(server).ask(Question("Time?", tools=[CLOCK]))
        assert caught.value.cause != "unknown_model"

    def test_a_prompt_that_the_server_cut_is_not_answered(self, server, monkeypatch):
        voter = self.voter(server, 1)
        assert codes(voter.ask(DOCUMENT)) == []
        monkeypatch.setattr("tests.support.openai_server._words", lambda content: 600)
        result = voter.replace(strategy=None).ask(DOCUMENT)
        assert [result.abstain_reason] == [result.stop_reason] == codes(result)
        assert result.abstain_reason == "prompt_truncated"
        assert not voter.replace(min_confidence=0).ask(DOCUMENT).abstained

    def test_cached_and_reasoning_tokens_are_counted_and_priced(self, server):
        server.cached, server.written, server.reasoning = 1024, 100, 1
        result = self.voter(server, 1, price=Price(2, 8, 0.2, cache_write=2.5)).ask(DOCUMENT)
        usage, billed = result.usage, server.billed
        assert (usage.input_tokens, usage.output_tokens) == (billed.input_tokens, 2)
        assert (usage.cached_tokens, usage.reasoning_tokens) == (1024, 1)
        dollars = (billed.input_tokens - 1124) * 2 + 1024 * 0.2 + 100 * 2.5 + 2 * 8
        assert result.cost == pytest.approx(dollars / 1e6)

    def test_questions_on_one_document_share_a_cache_key_unless_it_is_refused(self, server):
        voter = self.voter(server, 1)

        def key(prompt):
            assert voter.ask(prompt).answer == 4
            return server.requests[-1].get("prompt_cache_key")

        assert key("Short?") is None
        assert key(f"{DOCUMENT}When?") == key(f"{DOCUMENT}Where?") != key(f"No. {DOCUMENT}When?")
        server.refuse, voter = ["prompt_cache_key"], self.voter(server, 1)
        assert key(f"{DOCUMENT}When?") is None
        assert voter.ask(f"{DOCUMENT}Why?").usage.failed_requests == 0

    def test_the_users_cache_marker_stays_in_place_unless_it_is_refused(self, server):
        marker = {"prompt_cache_breakpoint": {"mode": "explicit"}}
        parts = [{"type": "text", "text": "A manual.", **marker}, {"type": "text", "text": "When?"}]
        voter, prompt = self.voter(server, 1), [{"role": "user", "content": parts}]
        voter.ask(prompt)
        marked, *rest = messages_of(server.requests[-1])[-1]["content"]
        assert marked.items() >= {"text": "A manual.", **marker}.items()
        assert rest[0]["text"].startswith("When?")
        assert "prompt_cache_breakpoint" not in str(rest)
        refusal = error(400, "prompt_cache_breakpoint is not supported on this model.")
        server.fault = lambda body, _: refusal if "breakpoint" in str(body) else None
        voter = self.voter(server, 1)
        voter.ask("Which API?")
        assert [voter.ask(prompt).usage.failed_requests for _ in range(2)] == [1, 0]

    def test_a_questions_settings_reach_its_requests_alone(self, server):
        voter = self.voter(server, 1)
        settings = {"user": "ann", "extra_headers": {"X-Trace": "7"}}
        assert voter.ask(Question("q", provider_settings=settings)).answer == 4
        assert (server.requests[-1]["user"], server.headers[-1]["x-trace"]) == ("ann", "7")
        voter.ask("q")
        assert (server.requests[-1].get("user"), server.headers[-1].get("x-trace")) == (None, None)

    def test_the_mean_logprob_is_asked_for_only_on_request(self, server, api):
        tokens = [
            {"token": token, "logprob": math.log(p), "bytes": [], "top_logprobs": []}
            for token, p in (("Answer:", 1.0), (" 4", 0.25))
        ]
        server.reply = lambda body, _: {
            "content": "Answer: 4",
            "logprobs": {"content": tokens}
            if body.get("logprobs") or "logprobs" in str(body.get("include"))
            else None,
        }
        assert self.voter(server, 1).ask("q").samples[0].logprob is None
        result = self.voter(server, 2, logprobs=True).ask("q")
        reached = self.logprobs_reach(api)
        expected = pytest.approx(math.log(0.5)) if reached else None
        assert [sample.logprob for sample in result.samples] == [expected] * 2
        assert codes(result) == ([] if reached else ["logprobs_missing"])

    def test_rate_limit_headers_and_a_wait_in_the_body_are_handed_on(self, server):
        server.reply_headers = {"x-ratelimit-remaining-requests": "41"}
        voter = self.voter(server, 1)
        voter.ask("q")
        (backend,) = voter.models
        opened = backend.open(voter.request("q"))
        assert backend.draw(opened, Draw(1, 0.7)).rate_limits.requests.remaining == 41
        server.fault = lambda *_: error(429, "Rate limit reached. Please try again in 7.5s.")
        with pytest.raises(BackendError) as caught:
            backend.draw(opened, Draw(1, 0.7))
        assert (caught.value.status, caught.value.retry_after) == (429, 7.5)

    @pytest.fixture
    def responses(self):
        with ResponsesServer(chat="refused") as running:
            yield running

    def test_a_failed_response_is_read_by_its_code(self, responses):
        voter = self.voter(responses, 1)
        voter.ask("q")

        def fail_once(code):
            responses.requests.clear()
            responses.fault = lambda _, number: None if number else failed_response(code, "No.")
            return voter.ask("q")

        assert (fail_once("bio_policy").abstain_reason, len(responses.requests)) == ("declined", 1)
        with pytest.raises(BackendError, match="No") as caught:
            fail_once("invalid_image")
        assert (caught.value.fatal, len(responses.requests)) == (True, 1)

    def test_the_phase_of_each_message_is_sent_back(self, responses):
        responses.reply = {"commentary": "Let me add.", "content": "Answer: 4"}
        voter = self.voter(responses, 1)
        winner = voter.ask("q").winner
        said = Message("assistant", winner.text, extra=winner.extra)
        assert voter.ask([("user", "q"), said, ("user", "Sure?")]).answer == 4
        turns = [
            turn for turn in messages_of(responses.requests[-1]) if turn["role"] == "assistant"
        ]
        assert [turn.get("phase") for turn in turns] == ["commentary", "final_answer"]

    def test_a_queued_response_is_never_sent_again(self, responses):
        voter = self.voter(responses, 4)
        voter.ask("q")
        responses.requests.clear()
        asked = Question("q", provider_settings={"background": True})
        if self.polls:
            assert voter.ask(asked).answer == 4
        else:
            with pytest.raises(BackendError, match="queued the request"):
                voter.ask(asked)
        assert len(responses.requests) <= 4

    def test_a_model_that_cannot_be_forced_is_offered_its_tools(self, server):
        refusal = error(400, 'tool_choice: type "tool" and "any" are not supported for this model.')
        server.fault = lambda body, _: (
            refusal if body.get("tool_choice", "auto") != "auto" else None
        )
        server.reply = [tool_call("clock", {}), tool_call("clock", {}), "It is noon."]
        voter, asked = self.voter(server), Question("Time?", tools=[CLOCK], tool_choice="required")
        assert voter.ask(asked).winner.tool_calls[0].name == "clock"
        assert voter.ask(asked).usage.failed_requests == 0

    @pytest.mark.parametrize(
        "limit",
        [
            error(429, "Limit.", code="credit_balance_exhausted"),
            error(429, "Limit.", code="project_spend_limit_exceeded"),
            error(429, "Limit.", code="organization_usage_limit_exceeded"),
            error(400, "You have reached your specified API usage limits."),
        ],
    )
    def test_a_spend_limit_stops_a_job(self, limit):
        with ResponsesServer(fault=lambda *_: limit) as server, pytest.raises(VotiveError):
            self.voter(server, 1).ask_many([f"q{n}" for n in range(40)], concurrency=1)
        assert len(server.requests) == 1

    @pytest.mark.parametrize(
        "row", ["Declined: insufficient\nfunds.", "Invalid API key", "The model X1 was not found"]
    )
    def test_an_error_that_quotes_its_row_does_not_stop_a_job(self, row):
        def fault(body, number):
            return error(400, f"Cannot process: {row}") if number == 0 else None

        with ResponsesServer(fault=fault) as server, pytest.raises(BatchError) as caught:
            self.voter(server, 1).ask_many([row, "a", "b"], concurrency=1)
        failed, *others = caught.value.results
        assert ("refused the request" in str(failed), [r.answer for r in others]) == (True, [4, 4])

    @pytest.mark.parametrize(("write_price", "marks"), [(1.25, 1), (None, 0)])
    def test_a_shared_start_gets_a_breakpoint_where_writes_are_billed(
        self, server, write_price, marks
    ):
        voter = self.voter(server, 1, price=Price(1, 1, 0.1, cache_write=write_price))
        voter.models[0].provider = "openai"
        voter.replace(task=DOCUMENT, examples=[("1 + 1?", "2")]).ask("2 + 2?")
        turns = messages_of(server.requests[-1])
        assert ["prompt_cache_breakpoint" in str(turn) for turn in turns] == [0, marks, 0, 0]
