import json

import pytest

from tests.support.quiz import Adder, sums
from votive import ConfigError, EntropySelection, InputError, MajorityVote, Number, Text, Voter
from votive.analysis import Recording, evaluate, plan


def run(path, *models, function=evaluate):
    return function(Voter(list(models), answer=Number()), sums(3), record=path, samples=4)


def test_a_model_is_added_and_only_it_is_paid_for(tmp_path):
    path = tmp_path / "run.jsonl"
    run(path, Adder("a"), Adder("b"))
    a, b, c = Adder("a"), Adder("b"), Adder("c")
    assert run(path, a, b, c, function=plan).least == 3 * 4
    run(path, c, a, b)
    assert (len(a.paid), len(b.paid), len(c.paid)) == (0, 0, 3 * 4)
    recording = Recording.load(path)
    assert recording.models == recording.settings["models"] == ["a", "b", "c"]


def test_a_model_that_is_left_out_stays_in_the_file(tmp_path):
    path = tmp_path / "run.jsonl"
    run(path, Adder("a"), Adder("b"), Adder("c"))
    found = run(path, Adder("a"), Adder("c"))
    assert "'b'" not in repr(found.to_dict())
    assert Recording.load(path).models == ["a", "b", "c"]
    assert repr(Recording.load(path, models=["b"])) == (
        "Recording(3 questions, 12 samples, models=['b'])"
    )
    with pytest.raises(InputError, match="no model 'd'"):
        Recording.load(path, models=["d"])


def test_an_added_model_is_held_to_its_sampling_settings(tmp_path):
    def ask(name, top_p):
        model = type("Tuned", (Adder,), {"sampling": {"top_p": top_p}})(name)
        voter = Voter(model, answer=Number(), strategy=MajorityVote(2))
        voter.ask_many(["What is 1 + 1?"], record=tmp_path / "run.jsonl")

    ask("a", 0.9)
    ask("b", 0.5)
    ask("a", 0.9)
    with pytest.raises(ConfigError, match=r"top_p of b was 0\.5"):
        ask("b", 0.9)


def test_a_recording_from_before_a_default_changed_resumes_as_it_was_made(tmp_path):
    path, asked = tmp_path / "run.jsonl", ["What is 1 + 1?"]
    first = Voter([Adder("a"), Adder("b")], answer=Text(), strategy=EntropySelection())
    (made,) = first.ask_many(asked, record=path)
    header, rest = path.read_text().split("\n", 1)
    header = json.loads(header)
    del header["settings"]["defaults_version"]
    path.write_text(f"{json.dumps(header)}\n{rest}")

    a, b = Adder("a"), Adder("b")
    assert Voter([a, b]).ask_many(asked, record=path) == [made]
    (chosen,) = Voter([a, b], strategy=MajorityVote(2)).ask_many(asked, record=path)
    assert len(chosen.samples) == 4
    assert not (a.paid or b.paid)
    with pytest.raises(ConfigError, match="answer was"):
        Voter([a, b], answer=Number()).ask_many(asked, record=path)
