import json
import re

import pytest

from tests.support.batch_server import BatchServer
from tests.support.openai_server import OpenAIServer, error
from votive import (
    AdaptiveTemperature,
    BatchError,
    ConfigError,
    FunctionBackend,
    Lead,
    MajorityVote,
    Number,
    OpenAIBackend,
    Price,
    Voter,
)

QUESTIONS = [f"Question {n}" for n in range(30)]


class Killed(BaseException):
    pass


def number_in(body):
    return int(re.search(r"Question (\d+)", body["messages"][-1]["content"])[1])


def reply(body, index):
    """Every third question is a close vote, which its own number wins."""
    number = number_in(body)
    return f"Answer: {999 if number % 3 == 2 and index % 5 < 2 else number}"


def voter(server, backend=None, **settings):
    model = OpenAIBackend("m", server.url, price=Price(1000, 1000), **backend or {})
    strategy = AdaptiveTemperature(20, stop=Lead(4))
    return Voter(model, **{"answer": Number(), "strategy": strategy} | settings)


def sizes(server):
    return [batch["request_counts"]["total"] for batch in server.batches]


def test_each_round_is_one_batch_with_the_same_results_at_half_the_price():
    with BatchServer(reply) as server, OpenAIServer(reply) as plain:
        results = voter(server, timeout=0.001).ask_many(QUESTIONS, batch=True)
        usual = voter(plain).ask_many(QUESTIONS)
    assert (sizes(server), len(server.direct)) == ([29, 10, 10], 1)
    for batched, result in zip(results, usual, strict=True):
        assert (batched.answer, batched.confidence) == (result.answer, result.confidence)
    assert [r.cost for r in results[1:]] == pytest.approx([r.cost / 2 for r in usual[1:]])
    assert (results[0].cost, results[2].usage.batch_requests) == (usual[0].cost, 3)


def test_expired_and_failed_lines_are_asked_again_within_four_batches():
    with BatchServer(reply, expire=0.1, fail=0.1) as server:
        results = voter(server).ask_many(QUESTIONS, batch=True)
    assert [result.answer for result in results] == list(range(30))
    assert [len(result.samples) for result in results] == [5, 5, 20] * 10
    assert (len(server.batches), server.billed.requests) == (4, 20 + 10 * 3)


@pytest.mark.parametrize("moment", ["submitted", "in progress", "completed"])
@pytest.mark.parametrize("options", [{}, {"n": "ignored", "refuse": ["temperature"]}])
def test_a_job_that_is_killed_in_every_round_pays_for_nothing_twice(tmp_path, moment, options):
    killed = []

    def kill(record):
        if moment in record.getMessage() and len(killed) < len(server.batches):
            killed.append(record)
            raise Killed

    strategy = MajorityVote(8, stop=Lead(4))
    with BatchServer(reply, **options) as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr("logging.Logger.isEnabledFor", lambda self, _: self.name == "votive")
        patch.setattr("logging.Logger.handle", lambda _, record: kill(record))
        for _ in range(8):
            try:
                asker = voter(server, strategy=strategy)
                results = asker.ask_many(QUESTIONS, batch=True, record=tmp_path / "r")
            except Killed:
                continue
    assert len(killed) >= 2
    assert sum(result.usage.requests for result in results) == server.billed.requests
    assert max(server.paid.values()) == 1
    assert ({s.temperature for r in results for s in r.samples} == {None}) == bool(options)


def test_a_batch_whose_id_never_arrived_is_found_and_not_submitted_again(tmp_path):
    def lose_the_reply(event, batch):
        return error(502, "Bad gateway") if event == "create" else None

    with BatchServer("Answer: 4", on=lose_the_reply) as server:
        with pytest.raises(BatchError, match="29 of 30"):
            voter(server).ask_many(QUESTIONS, batch=True, record=tmp_path / "r")
        with pytest.raises(ConfigError, match="batches under way"):
            voter(server).ask_many(QUESTIONS, record=tmp_path / "r")
        voter(server).ask_many(QUESTIONS, batch=True, record=tmp_path / "r")
        results = voter(server).ask_many(QUESTIONS, record=tmp_path / "r")
    assert (sizes(server), server.billed.requests, results[1].usage.batch_requests) == ([29], 30, 1)


def test_replies_that_a_shorter_run_did_not_need_wait_for_the_next(tmp_path):
    with BatchServer(on=lambda event, _: event == "poll" and error(400, "No.")) as server:
        voter(server).ask_many(QUESTIONS, batch=True, record=tmp_path / "r", return_exceptions=True)
        server.on = lambda *_: None
        for count in (10, 30):
            voter(server).ask_many(QUESTIONS[:count], batch=True, record=tmp_path / "r")
    assert server.billed.requests == 30


@pytest.mark.parametrize(("limit", "most"), [("MOST_LINES", 12), ("MOST_BYTES", 4000)])
def test_a_round_is_split_at_the_limits_and_submitted_together(monkeypatch, limit, most):
    monkeypatch.setattr(f"votive.engine.batching.{limit}", most)
    submitted = set()
    with BatchServer(on=lambda e, _: submitted.add(e == "poll" and sum(sizes(server)))) as server:
        voter(server).ask_many(QUESTIONS, batch=True)
    assert (max(sizes(server)) <= 12, submitted) == (True, {False, 29})


def test_batches_get_smaller_than_the_accounts_queue():
    def limit(event, batch):
        if batch["request_counts"]["total"] > 20:
            errors = {"data": [{"code": "token_limit_exceeded", "message": "Enqueued tokens."}]}
            batch.update(status="failed", errors=errors, output_file_id=None)

    with BatchServer(on=limit) as server:
        assert len(voter(server).ask_many(QUESTIONS, batch=True)) == 30
    assert sizes(server) == [29, 14, 14, 1]


@pytest.mark.parametrize("status", ["failed", "cancelled"])
def test_a_refused_or_cancelled_batch_stops_the_job(tmp_path, status):
    with BatchServer(on=lambda _, b: b.update(status=status, output_file_id=None)) as server:
        with pytest.raises(BatchError, match=f"batch_0 ended as {status}"):
            voter(server).ask_many(QUESTIONS, batch=True, record=tmp_path / "r")
        assert len(voter(server).ask_many(QUESTIONS, record=tmp_path / "r")) == 30


def test_batches_that_never_answer_end_the_job():
    with BatchServer(expire=1) as server, pytest.raises(BatchError, match="gave no reply"):
        voter(server).ask_many(QUESTIONS, batch=True)
    assert len(server.batches) == 4


def test_a_line_that_is_refused_fails_only_its_question():
    too_long = error(400, "maximum context length exceeded", code="context_length_exceeded")
    with BatchServer(fault=lambda body, _: too_long if number_in(body) == 7 else None) as server:
        results = voter(server).ask_many([*QUESTIONS, 5], batch=True, return_exceptions=True)
    assert [n for n, result in enumerate(results) if isinstance(result, Exception)] == [7, 30]
    assert ("too long" in str(results[7]), sizes(server)) == (True, [29])


def test_a_parameter_that_only_a_batch_refuses_is_dropped():
    refusal = error(400, "Unsupported parameter: 'n'.", param="n", code="unsupported_parameter")
    with BatchServer(fault=lambda body, sent: refusal if sent and "n" in body else None) as server:
        results = voter(server).ask_many(QUESTIONS, batch=True)
    assert ({len(result.samples) for result in results}, sizes(server)) == ({5}, [29, 29 * 5])


def test_a_long_prompt_and_a_low_concurrency_add_no_round():
    questions = [f"{question} {'word ' * 2000}" for question in QUESTIONS[:3]]
    with BatchServer(n="ignored") as server:
        voter(server, {"concurrency": 2}).ask_many(questions, batch=True)
    assert sizes(server) == [10]


def test_the_requests_of_a_reader_model_go_in_batches_too():
    def ramble(body, index):
        return "Hmm." if body["model"] == "judge" else f"Hard to say for {number_in(body)}, or 777."

    with BatchServer(ramble) as server:
        reader = OpenAIBackend("judge", server.url)
        voter(server, reader=reader, strategy=MajorityVote(2)).ask_many(QUESTIONS, batch=True)
    assert (sizes(server), len(server.direct)) == ([29, 29], 2)


def test_a_model_or_a_server_without_batches_is_named():
    with pytest.raises(ConfigError, match="behind OpenAI's API"):
        Voter(FunctionBackend(lambda *_: "4")).ask_many(QUESTIONS, batch=True)
    with BatchServer() as server, pytest.raises(ConfigError, match="has no Batch API"):
        chat = server.route
        server.route = lambda *sent: chat(*sent) if "chat" in sent[1] else error(404, "Not found")
        voter(server).ask_many(QUESTIONS, batch=True)


def test_the_recording_names_a_batch_before_it_is_waited_for(tmp_path):
    noted = []

    def look(event, batch):
        lines = map(json.loads, (tmp_path / "r").read_text().splitlines())
        noted.append(event == "poll" and batch["id"] in [line.get("id") for line in lines])

    with BatchServer(on=look) as server:
        voter(server).ask_many(QUESTIONS, batch=True, record=tmp_path / "r")
    assert noted == [False, True, True]
