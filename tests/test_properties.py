"""What holds for any replies, faults, strategy and number of models."""

import asyncio
import random
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from tests.support.scripted import Scripted
from votive import (
    AdaptiveTemperature,
    BackendError,
    BetaPosterior,
    EntropySelection,
    Lead,
    MajorityVote,
    Number,
    Result,
    Text,
    Voter,
)

ANSWERS = st.sampled_from(["Answer: 1", "Answer: 2", "Answer: 2.5", "So.\nAnswer: 1.0", ""])
REPLIES = st.lists(ANSWERS | st.text(max_size=20), min_size=1, max_size=12)
FAULTY = st.lists(ANSWERS | st.just(BackendError("lost")), min_size=1, max_size=12)
STOPS = st.none() | st.builds(Lead, st.integers(1, 6)) | st.just(BetaPosterior())
STRATEGIES = st.sampled_from([MajorityVote, AdaptiveTemperature, EntropySelection]).flatmap(
    lambda kind: st.builds(kind, st.integers(1, 14), stop=STOPS)
)


def ensembles(replies):
    return st.lists(replies, min_size=1, max_size=3)


def voter_of(rows, strategy, kind=Scripted, answer=None, **attributes):
    models = [kind(row, f"m{index}", **attributes) for index, row in enumerate(rows)]
    return Voter(models, strategy=strategy, answer=answer or Number())


@given(ensembles(FAULTY), STRATEGIES)
def test_a_budget_is_never_exceeded(rows, strategy):
    voter = voter_of(rows, strategy, max_n=1)
    with suppress(BackendError):
        voter.ask("How many?")
    assert all(1 <= len(model.draws) <= strategy.samples for model in voter.models)


class Shuffled(Scripted):
    """Replies arrive in an order set by `luck`."""

    async def adraw(self, opened, draw):
        for _ in range(self.luck.randrange(12)):
            await asyncio.sleep(0)
        return self.draw(opened, draw)


@given(ensembles(REPLIES), STRATEGIES, st.integers())
def test_the_order_of_arrival_changes_nothing(rows, strategy, seed):
    in_order = voter_of(rows, strategy, max_n=1, remote=False).ask("How many?")
    shuffled = voter_of(rows, strategy, Shuffled, max_n=1, concurrency=16, luck=random.Random(seed))
    assert asyncio.run(shuffled.aask("How many?")) == in_order


@given(ensembles(REPLIES), STRATEGIES)
def test_confidence_is_the_winners_smoothed_share(rows, strategy):
    result = voter_of(rows, strategy).ask("How many?")
    votes = sum(sample.candidate == 0 for sample in result.samples)
    assert 0 <= result.confidence < 1
    assert result.confidence == ((votes + 1) / (len(result.samples) + 2) if votes else 0)


@given(ensembles(REPLIES), STRATEGIES, st.sampled_from([Number(), Text()]))
def test_a_result_survives_json(rows, strategy, answer):
    result = voter_of(rows, strategy, answer=answer).ask("How many?")
    assert Result.model_validate_json(result.model_dump_json()) == result


@given(ensembles(FAULTY), STRATEGIES, st.sampled_from([None, 1, 3]))
def test_sync_and_async_agree(rows, strategy, max_n):
    def outcome(ask):
        try:
            return ask(voter_of(rows, strategy, max_n=max_n))
        except BackendError as error:
            return str(error)

    assert outcome(lambda v: v.ask("Q")) == outcome(lambda v: asyncio.run(v.aask("Q")))
