import pytest

from tests.support import tiny_models as tiny
from votive import AdaptiveTemperature, Lead, MajorityVote, Number, Voter
from votive.analysis import diagnose, evaluate, replay
from votive.storage.recording import Example


@pytest.mark.parametrize("strategy", [MajorityVote(8, stop=Lead(2)), AdaptiveTemperature(8)])
def test_a_local_model_pays_for_its_prompt_once_in_a_replay_too(strategy, tmp_path):
    model, _ = tiny.reciting("1", "2", "3")
    voter = Voter(model, answer=Number(), strategy=strategy, seed=0)
    questions = [Example(f"Pick number {n}.", 1) for n in range(6)]
    live = voter.ask_many([example.question for example in questions])
    assert any(len(result.rounds) > 1 for result in live)
    prompts = [result.usage.input_tokens for result in live]

    path = tmp_path / "run.jsonl"
    compared = evaluate(voter, questions, record=path, strategies=[MajorityVote(8), strategy])
    for replayed in (replay(path, strategy).results, replay(path, MajorityVote(2), seed=1).results):
        assert [result.usage.input_tokens for result in replayed] == prompts
    for comparison in (compared, diagnose(path).comparison):
        spent = [row["input_tokens"] for row in comparison.strategies.rows]
        assert spent == pytest.approx([sum(prompts) / 6] * len(spent))
