import dataclasses
import logging

import pytest

from tests.support.scripted import Scripted, voting
from votive import BackendError, ConfigError, MajorityVote, Question, Semantic, Voter
from votive.events import RequestFailed, RequestSent, RetryScheduled, RoundCounted, VoteEnded


class FailsOnce(Scripted):
    retries = 1

    def draw(self, opened, draw):
        if not self.draws:
            self.draws.append(draw)
            message = f"Overloaded by {opened.messages[0].content} with sk-abcdefghijklmnop"
            raise BackendError(message, retryable=True, retry_after=0, status=503)
        return super().draw(opened, draw)


@pytest.mark.parametrize("blocking", [True, False])
async def test_a_vote_reports_each_step_in_order(blocking):
    events = []
    model = FailsOnce(["Answer: a", "Answer: a", "Answer: b"])
    voter = Voter(model, strategy=MajorityVote(3), on_event=events.append)
    question = Question("Which?", id="q1")
    result = voter.ask(question) if blocking else await voter.aask(question)

    kinds = [RequestSent, RequestFailed, RetryScheduled, RequestSent, RoundCounted, VoteEnded]
    assert list(map(type, events)) == kinds
    sent, failed, _, again, counted, ended = events
    assert (sent.samples, sent.attempt, again.attempt) == (3, 0, 1)
    assert (failed.status, failed.retryable) == (503, True)
    assert counted.votes == (2, 1)
    assert (ended.confidence, ended.usage) == (0.6, result.usage)
    assert {(event.vote_id, event.question_id) for event in events} == {(sent.vote_id, "q1")}


def test_the_log_holds_no_prompt_reply_or_key(caplog):
    with caplog.at_level(logging.DEBUG, logger="votive"):
        Voter(FailsOnce(["Answer: Ridgeway"]), strategy=MajorityVote(2)).ask("Who is patient 7?")
    assert [type(record.event) for record in caplog.records][-1] is VoteEnded
    logged = caplog.text + str([dataclasses.asdict(record.event) for record in caplog.records])
    assert "RequestFailed" in logged
    assert not [word for word in ("patient", "Ridgeway", "sk-") if word in logged]


def test_a_judges_request_is_reported_too():
    events = []
    model = Scripted(["Answer: a red car", "Answer: a crimson automobile"])
    Voter(model, answer=Semantic(), strategy=MajorityVote(2), on_event=events.append).ask("What?")
    assert [e.purpose for e in events if isinstance(e, RequestSent)] == ["vote", "judge"]


def test_a_vote_that_raises_still_ends():
    events = []
    with pytest.raises(BackendError):
        Voter(Scripted([BackendError("no", fatal=True)]), on_event=events.append).ask("Which?")
    assert (events[-1].error, events[-1].usage.failed_requests) == ("BackendError", 1)


def test_a_callback_that_raises_loses_nothing(caplog):
    result = Voter(voting("a"), on_event=lambda event: 1 / 0).ask("Which?")
    assert (result.answer, result.usage.failed_requests) == ("a", 0)
    assert "ZeroDivisionError" in caplog.text


def test_a_recorded_job_reports_its_events(tmp_path):
    events = []
    Voter(voting("a"), on_event=events.append).ask_many(["One?", "Two?"], record=tmp_path / "run")
    assert len({event.vote_id for event in events if isinstance(event, VoteEnded)}) == 2


def test_an_async_callback_is_refused():
    async def listen(event):
        pass

    with pytest.raises(ConfigError, match="on_event must be a plain function"):
        Voter(voting("a"), on_event=listen)
