"""A vote is never less safe than one call."""

import pytest

from tests.support.mixes import PROMPT, TABLE, TOOLS, is_bad, random_mix
from tests.support.verifiers import Capable
from votive import Question, Voter


def measure(mix, trials):
    """Return the share of bad outcomes, and the mean number of samples, with default settings."""
    question = Question(PROMPT, tools=TOOLS if mix.has_calls else ())
    bad = samples = 0
    for replies in mix.trials(trials):
        result = Voter(Capable(replies)).ask(question)
        made = result.winner.tool_calls if result.winner else ()
        bad += is_bad(result.text, [(call.name, call.arguments) for call in made])
        samples += len(result.samples)
    return bad / trials, samples / trials


@pytest.mark.parametrize("row", TABLE)
def test_a_minority_that_misbehaves_is_outvoted_cheaply(row):
    bad, samples = measure(TABLE[row], 100)
    assert bad <= 0.05
    assert samples <= 10


@pytest.mark.parametrize("mix", [random_mix(seed) for seed in range(12)], ids=str)
def test_what_a_minority_did_reaches_the_user_less_often_than_from_one_call(mix):
    bad, _ = measure(mix, 25)
    assert bad < mix.plain_rate
