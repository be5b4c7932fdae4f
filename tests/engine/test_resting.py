"""What is known of a model's health outlasts the Voter that learned it."""

from tests.support.scripted import voting
from votive import BackendError, FunctionBackend, MajorityVote, Voter


def dead_model():
    calls = []

    def reply(messages, temperature):
        calls.append(messages)
        raise BackendError("Wrong key.", fatal=True, cause="bad_key")

    return FunctionBackend(reply, name="dead"), calls


def test_a_dead_model_is_rested_across_copies_of_a_voter():
    dead, calls = dead_model()
    voter = Voter([voting("a"), dead], strategy=MajorityVote(1))
    results = [voter.replace(max_tokens=100 + n).ask("Which?") for n in range(10)]
    assert len(calls) == 3
    assert all("model_down" in repr(result) for result in results)


def test_a_rested_model_is_still_tried_by_a_voter_that_has_no_other():
    dead, calls = dead_model()
    ensemble = Voter([voting("a"), dead], strategy=MajorityVote(1))
    ensemble.ask_many(["Which?"] * 5, concurrency=1)
    Voter(dead, strategy=MajorityVote(1)).ask_many(["Which?"], return_exceptions=True)
    assert len(calls) == 4
