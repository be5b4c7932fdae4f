import json

import pytest

from tests.support.quiz import Adder, row_of, sums
from tests.support.scripted import Scripted
from votive import FunctionBackend, MajorityVote, Number, Price, Semantic, Voter
from votive.analysis import Recording, compare, evaluate, plan, replay


def run(path, *models):
    spent = []
    evaluate(Voter(models, answer=Number()), sums(3), record=path, samples=4, on_cost=spent.append)
    return spent


def test_a_replay_costs_what_the_live_vote_cost(tmp_path):
    voter = Voter(Adder(price=Price(2, 8, 0.5)), answer=Number(), strategy=MajorityVote(4))
    live = voter.ask_many([example.question for example in sums(2)], record=tmp_path / "run")
    again = replay(tmp_path / "run", MajorityVote(4)).results
    assert [r.cost for r in again] == [r.cost for r in live] == [(10 * 2 + 8 * 8) / 1e6] * 2
    assert Recording.load(tmp_path / "run").price("adder") == Price(2, 8, 0.5, cache_write=2)


def test_a_new_price_reaches_the_file_and_an_unknown_one_erases_nothing(tmp_path):
    path = tmp_path / "run"
    run(path, Adder())
    assert Recording.load(path).price("adder") is None
    assert run(path, Adder(price=Price(1, 1))) == [0, 0, 0]
    before = path.read_bytes()
    run(path, Adder())
    assert path.read_bytes() == before
    assert json.loads(before.splitlines()[0])["format_version"] == 1
    assert row_of(compare(path).strategies, strategy="one sample")["cost"] == 12e-6


def test_an_added_model_is_the_only_one_paid_for(tmp_path):
    run(tmp_path / "run", Adder("old", price=Price(100, 100)))
    models = Adder("old", price=Price(100, 100)), Adder("new", price=Price(1, 1))
    planned = plan(Voter(models, answer=Number()), sums(3), record=tmp_path / "run", samples=4)
    assert planned.least == 12
    assert run(tmp_path / "run", *models)[-1] == pytest.approx(3 * 18e-6)
    assert Recording.load(tmp_path / "run").price("new").input == 1


def test_a_plan_assumes_lengths_only_until_some_are_recorded(tmp_path):
    voter = Voter(Adder(price=Price(0, 1000), max_n=2), answer=Number(), max_tokens=75)
    settings = {"record": tmp_path / "run", "strategies": [MajorityVote(4)]}
    blind = plan(voter, sums(10), **settings)
    assert blind.least_cost == blind.most_cost == pytest.approx(40 * 75 / 1000)
    assert "costs about $3.00. The cost assumes replies of 75 tokens" in str(blind)
    evaluate(voter, sums(2), **settings)
    informed, spent = plan(voter, sums(10), **settings), []
    evaluate(voter, sums(10), **settings, on_cost=spent.append)
    assert (informed.least_cost, informed.notes) == (pytest.approx(spent[-1]), ())
    assert plan(Voter(Adder(), answer=Number()), sums(1)).least_cost is None


def test_a_judge_is_replayed_at_its_own_price(tmp_path):
    judge = FunctionBackend(lambda messages, temperature: "[]", "judge", price=Price(1000, 1000))
    model = Scripted(["Answer: a car", "Answer: an automobile"], price=Price(0, 0))
    voter = Voter(model, answer=Semantic(judge), strategy=MajorityVote(2))
    (live,) = voter.ask_many(["What came?"], record=tmp_path / "run")
    assert replay(tmp_path / "run", MajorityVote(2)).results[0].cost == live.cost > 0
