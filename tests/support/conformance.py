"""What every backend must do. Subclass it, and give one fixture:

    class TestMine(BackendConformance):
        @pytest.fixture
        def backend(self):
            return MyBackend(...)

Every test asks QUESTION, at TEMPERATURE, for at most SAMPLES samples of MAX_TOKENS tokens, so a
recording of that much is enough. Nothing is asserted about what the replies say.

A backend that can reach an OpenAI-compatible server also subclasses ProviderConformance, which
plays the faults of real providers on loopback.
"""

import asyncio
import gc
import math
import pickle
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import numpy as np
import pytest
from pydantic import BaseModel

from tests.support.openai_server import OpenAIServer, Response, error
from votive import (
    Backend,
    BackendError,
    Batch,
    Choice,
    ConfigError,
    Draw,
    EntropySelection,
    MajorityVote,
    Number,
    Question,
    Result,
    Sample,
    Structured,
    Voter,
    VotiveError,
)
from votive.adapters import Feature
from votive.engine import dispatch

QUESTION = Question("What is the capital of France?", id="conformance")
TEMPERATURE = 0.7
SAMPLES = 3
MAX_TOKENS = 4

_PIXEL = b"GIF89a\x01\x00\x01\x00\x80\x00\x00\x00\x00\x00\xff\xff\xff,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;"  # noqa: E501
_TOOL = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}


class BackendConformance:
    pickles = True
    """Set it to False where the backend wraps a user's object that cannot be pickled."""
    takes_seed = False
    """Set it to True where the same seed gives the same replies."""

    @pytest.fixture
    def voter(self, backend):
        strategy = MajorityVote(SAMPLES, temperature=TEMPERATURE)
        return Voter(backend, strategy=strategy, max_tokens=MAX_TOKENS)

    def test_describes_itself(self, backend):
        assert isinstance(backend, Backend)
        assert backend.name.strip()
        assert type(backend).__name__ in repr(backend)
        assert backend.supports <= set(get_args(Feature))
        for limit in (backend.max_n, backend.concurrency, backend.context_window):
            assert limit is None or limit >= 1

    def test_counts_more_tokens_in_a_longer_text(self, backend):
        assert 0 < backend.count_tokens("Paris") < backend.count_tokens("Paris, France. " * 20)

    def test_a_draw_gives_at_most_n_samples_at_the_asked_temperature(self, backend, voter):
        draw = Draw(min(2, backend.max_n or 2), TEMPERATURE)
        opened = backend.open(voter.request(QUESTION))
        batch = backend.draw(opened, draw)
        if not batch.samples:  # It has corrected itself, and must do better now.
            batch = backend.draw(opened, draw)
        backend.close(opened)

        assert isinstance(batch, Batch)
        assert 1 <= len(batch.samples) <= draw.n
        for sample in batch.samples:
            assert isinstance(sample, Sample)
            assert sample.temperature == TEMPERATURE

    def test_a_question_may_close_without_a_draw(self, backend, voter):
        backend.close(backend.open(voter.request(QUESTION)))
        _check(voter.ask(QUESTION), backend)

    def test_a_result_survives_json(self, voter):
        result = voter.ask(QUESTION)
        assert Result.model_validate_json(result.model_dump_json()) == result

    def test_serves_successive_event_loops(self, backend, voter):
        for _ in range(2):
            _check(asyncio.run(voter.aask(QUESTION)), backend)

    def test_serves_a_blocking_call_inside_a_running_loop(self, backend, voter):
        async def notebook_cell():
            return voter.ask(QUESTION)

        _check(asyncio.run(notebook_cell()), backend)

    def test_serves_threads_at_once(self, backend, voter):
        with ThreadPoolExecutor(3) as pool:
            for result in pool.map(voter.ask, [QUESTION] * 3):
                _check(result, backend)

    def test_serves_tasks_at_once(self, backend, voter):
        for result in asyncio.run(voter.aask_many([QUESTION] * 2, concurrency=2)):
            _check(result, backend)

    def test_still_works_after_a_cancelled_question(self, backend, voter):
        async def cancel_then_ask():
            task = asyncio.create_task(voter.aask(QUESTION))
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            return await voter.aask(QUESTION)

        _check(asyncio.run(cancel_then_ask()), backend)

    def test_keeps_nothing_of_a_finished_question(self, backend, voter):
        request = voter.request(QUESTION)
        opened = backend.open(request)
        backend.draw(opened, Draw(1, TEMPERATURE))
        backend.close(opened)
        alive = weakref.ref(request)
        del request, opened
        if alive() is not None:
            gc.collect()
        assert alive() is None

    def test_a_seed_is_accepted_and_repeats_a_run_where_it_can(self, backend, voter):
        first = voter.replace(seed=7).ask(QUESTION)
        _check(first, backend)
        if self.takes_seed:
            again = voter.replace(seed=7).ask(QUESTION)
            assert [s.text for s in again.samples] == [s.text for s in first.samples]

    def test_what_it_does_not_support_is_refused_by_name(self, backend, voter):
        questions = {
            "images": Question(QUESTION.prompt, id=QUESTION.id, images=[_PIXEL]),
            "tools": Question(QUESTION.prompt, id=QUESTION.id, tools=[_TOOL]),
        }
        for feature, question in questions.items():
            if feature in backend.supports:
                backend.close(backend.open(voter.request(question)))
            else:
                with pytest.raises(VotiveError, match=feature):
                    voter.ask(question)

    def test_a_pickled_voter_still_answers(self, backend, voter):
        if not self.pickles:
            pytest.skip("it wraps an object that cannot be pickled")
        voter.ask(QUESTION)
        data = pickle.dumps(voter)
        assert len(data) < 100_000, "a pickle carries settings, not weights"
        _check(pickle.loads(data).ask(QUESTION), backend)


class _City(BaseModel):
    name: str


class ProviderConformance:
    """Subclass it, and write `make`."""

    KEY = "opaque0gateway0credential"

    def make(self, url, key, *, extra_body=None, concurrency=4):
        """Return the backend for the server at `url`."""
        raise NotImplementedError

    @pytest.fixture
    def server(self, monkeypatch):
        monkeypatch.setattr(dispatch, "_FIRST_BACKOFF", 0.002)
        with OpenAIServer() as running:
            yield running

    @pytest.fixture
    def voter(self, server):
        return Voter(self.make(server.url, self.KEY), answer=Number(), strategy=MajorityVote(3))

    def test_a_round_is_one_request_where_the_server_honours_n(self, server, voter):
        server.reply = ["Answer: 1", "Answer: 2", "Answer: 3"]
        result = voter.ask("q")
        assert [sample.answer for sample in result.samples] == [1, 2, 3]
        assert (len(server.requests), result.usage) == (1, server.billed)

    @pytest.mark.parametrize("n", ["ignored", "refused"])
    def test_all_samples_arrive_where_it_does_not(self, server, voter, n):
        server.n = n
        assert len(voter.ask("q").samples) == 3
        usage = voter.ask("q").usage
        assert (usage.requests, usage.failed_requests) == (3, 0)

    @pytest.mark.parametrize(
        ("refused", "warned"),
        [
            (["stop"], []),
            (["temperature"], ["temperature_ignored"]),
            (["seed"], ["seed_ignored"]),
            (["max_tokens"], []),
            (["max_completion_tokens"], []),
            (["max_tokens", "max_completion_tokens"], ["max_tokens_ignored"]),
            (["stop", "seed", "temperature", "n"], ["seed_ignored", "temperature_ignored"]),
        ],
    )
    def test_a_refused_parameter_is_dropped_and_remembered(self, server, voter, refused, warned):
        server.refuse = refused
        voter, question = voter.replace(seed=1, max_tokens=50), Question("q", stop=["END"])
        first, second = voter.ask(question), asyncio.run(voter.aask(question))
        for result in (first, second):
            assert (result.answer, len(result.samples), _codes(result)) == (4, 3, warned)
        assert second.usage.failed_requests == 0
        limits = [value for name, value in server.requests[-1].items() if "tokens" in name]
        assert limits == ([] if "max_tokens_ignored" in warned else [50])

    def test_a_temperature_past_the_range_is_lowered_with_a_warning(self, server, voter):
        refusal = error(400, "temperature: range: 0..1")
        server.fault = lambda body, _: refusal if body["temperature"] > 1 else None
        result = voter.replace(strategy=MajorityVote(2, temperature=1.3)).ask("q")
        assert [sample.temperature for sample in result.samples] == [1, 1]
        assert _codes(result) == ["temperature_limited"]

    def test_an_error_that_only_mentions_a_parameter_is_not_remembered(self, server, voter):
        refusal = error(400, "Blocked: 'the temperature of the seed'")
        server.fault = lambda body, _: refusal if "oven" in str(body) else None
        voter = voter.replace(seed=1)
        with pytest.raises(BackendError, match="Blocked"):
            voter.ask("How hot is the oven?")
        assert _codes(voter.ask("q")) == []
        assert {"temperature", "seed", "n"} <= server.requests[-1].keys()

    def test_a_reply_ends_at_a_stop_sequence_that_the_server_drops(self, server, voter):
        server.reply = {"content": "Answer: 4\nQ: 2 + 3?\nAnswer: 5\n", "finish_reason": "length"}
        result = voter.ask(Question("q", stop=["\nQ:"]))
        assert {(s.text, s.cut_off, s.finish_reason) for s in result.samples} == {
            ("Answer: 4", False, None)
        }

    def test_only_an_ordinary_stop_is_a_clean_reply(self, server, voter):
        groups = {
            (False, False): "stop end_turn STOP eos",
            (True, False): "length MAX_TOKENS model_context_window_exceeded repetition brand_new",
            (False, True): "content_filter refusal recitation SAFETY guardrail_intervened",
        }
        for flags, reasons in groups.items():
            for reason in reasons.split():
                server.reply = {"content": "Blocked by rule 7", "finish_reason": reason}
                result = voter.ask("q")
                seen = {(s.cut_off, s.refused, s.finish_reason) for s in result.samples}
                assert seen == {(*flags, reason if any(flags) else None)}, reason
                assert result.answer == (None if any(flags) else 7), reason
                if flags[1]:
                    assert "max_tokens" not in str(result.warnings), reason

    @pytest.mark.parametrize("reason", ["error", "network_error", "abort"])
    def test_a_generation_that_broke_down_is_a_failed_request(self, server, voter, reason):
        broken = {"content": "Answer: 7", "finish_reason": reason}
        server.reply = lambda body, index: broken if index < 4 else "Answer: 4"
        result = voter.ask("q")
        assert [sample.answer for sample in result.samples] == [4, 4, 4]
        assert result.usage.total_tokens == server.billed.total_tokens
        server.reply = broken
        with pytest.raises(BackendError, match=reason):
            voter.ask("q")

    @pytest.mark.parametrize("body", ["<html>", {"choices": []}, {"choices": None}])
    def test_a_reply_that_is_no_completion_is_asked_for_again(self, server, voter, body):
        server.fault = lambda _, number: None if number else Response(200, body)
        assert [sample.answer for sample in voter.ask("q").samples] == [4, 4, 4]

    def test_missing_usage_is_warned_of(self, server, voter):
        server.usage = False
        assert _codes(voter.ask("q")) == ["usage_missing"]

    def test_thinking_that_only_the_total_shows_is_counted(self, server, voter):
        choice = {"message": {"role": "assistant", "content": "Answer: 4"}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 90}
        server.fault = lambda *_: Response(200, {"choices": [choice], "usage": usage})
        spent = voter.replace(strategy=MajorityVote(1)).ask("q").usage
        assert (spent.input_tokens, spent.output_tokens) == (5, 85)

    def test_a_schema_is_sent_as_a_response_format_unless_refused(self, server, voter):
        voter = voter.replace(answer=Structured(_City))
        whole = '{"name": "Oslo"}'
        server.reply = [whole, whole, {"content": '{"na', "finish_reason": "length"}]
        assert [sample.cut_off for sample in voter.ask("q").samples] == [False, False, True]
        sent = server.requests[0]["response_format"]["json_schema"]
        assert (sent["strict"], sent["schema"]["required"]) == (True, ["name"])
        server.refuse = ["response_format"]
        assert voter.ask("q").answer == _City(name="Oslo")

    @pytest.mark.parametrize("logprobs", ["given", "ignored", "refused"])
    def test_options_are_scored_or_else_sampled_with_a_warning(self, server, voter, logprobs):
        top = [{"token": t, "logprob": math.log(p)} for t, p in (("B", 0.75), ("A", 0.25))]
        given = {"content": [{**top[0], "top_logprobs": top}]} if logprobs == "given" else None
        server.reply = {"content": "B", "logprobs": given}
        server.refuse = ["logprobs"] if logprobs == "refused" else []
        strategy = EntropySelection(3, probabilities=True)
        result = voter.replace(answer=Choice(["red", "blue"]), strategy=strategy).ask("q")
        assert server.requests[0]["logprobs"] is True
        if given:
            assert [s.probabilities for s in result.samples] == [
                pytest.approx({"A": 0.25, "B": 0.75})
            ]
        assert _codes(result) == ([] if given else ["no_probabilities"])

    def test_a_prompt_that_is_too_long_is_sent_once(self, server, voter):
        server.fault = lambda *_: error(400, "The prompt exceeds the context length.")
        with pytest.raises(BackendError, match="context length"):
            voter.ask("q")
        assert len(server.requests) == 1

    def test_an_error_never_shows_the_key(self, server, voter):
        server.api_key = "another"
        with pytest.raises(BackendError, match="Incorrect API key") as caught:
            voter.ask("q")
        assert self.KEY not in "".join(traceback.format_exception(caught.value))

    def test_a_pickle_drops_secrets_and_keeps_other_settings(self, server, monkeypatch):
        monkeypatch.setenv("OPENAI_API_KEY", "theirs")
        harmless = {"prompt_cache_key": "faq", "eos_token": "</s>", "top_k": 5}
        secret = dict.fromkeys(["api_key", "sessionToken", "client_secret", "auth"], self.KEY)
        data = pickle.dumps(self.make(server.url, self.KEY, extra_body=harmless | secret))
        assert self.KEY.encode() not in data
        Voter(pickle.loads(data), strategy=MajorityVote(1)).ask("q")
        assert harmless.items() <= server.requests[0].items()

    def test_concurrency_is_any_whole_number(self, server):
        concurrency = self.make(server.url, self.KEY, concurrency=np.int64(3)).concurrency
        assert (concurrency, type(concurrency)) == (3, int)
        with pytest.raises(ConfigError, match="concurrency"):
            self.make(server.url, self.KEY, concurrency=0)


def _codes(result):
    return sorted(warning.code for warning in result.warnings)


def _check(result, backend):
    assert [(s.model, s.temperature) for s in result.samples] == [
        (backend.name, TEMPERATURE)
    ] * SAMPLES
    assert not {"samples_lost", "model_down"} & {warning.code for warning in result.warnings}
    assert 0 <= result.confidence <= 1
