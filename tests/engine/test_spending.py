import pytest

from tests.support.scripted import Scripted, voting
from votive import (
    AdaptiveTemperature,
    BackendError,
    Cascade,
    ConfigError,
    EntropySelection,
    FunctionBackend,
    MajorityVote,
    Number,
    Price,
    Question,
    Semantic,
    Usage,
    Voter,
)
from votive.question import with_prior

# Scripted bills 10 input tokens for a request and 3 output tokens for a sample.
PRICE = Price(1000, 10_000)
REQUEST, SAMPLE = 0.01, 0.03


def bill(model):
    return sum(REQUEST + SAMPLE * draw.n for draw in model.draws)


@pytest.mark.parametrize(
    "strategy", [MajorityVote(4), AdaptiveTemperature(8), EntropySelection(), Cascade(4)], ids=repr
)
def test_every_strategy_gives_the_cost_in_all_and_by_model(strategy):
    models = [voting("ab", "one", price=PRICE, max_n=3), voting("a", "two", price=PRICE)]
    result = Voter(models, strategy=strategy).ask("Which?")
    assert [report.cost for report in result.models] == pytest.approx(list(map(bill, models)))
    assert result.cost == pytest.approx(sum(map(bill, models)))


def test_one_unknown_price_makes_the_total_unknown():
    models = [voting("a", "one", price=PRICE), voting("a", "two")]
    result = Voter(models, strategy=MajorityVote(2)).ask("Which?")
    assert [report.cost for report in result.models] == [pytest.approx(0.07), None]
    assert result.cost is None


def test_each_request_is_priced_alone_as_tiers_go_by_its_size():
    class Tiered(Scripted):
        def cost_of(self, usage):
            return 1.0 if usage.input_tokens <= 10 else 100.0

    assert Voter(Tiered(["Answer: 4"], max_n=1), strategy=MajorityVote(4)).ask("Which?").cost == 4


def test_a_judge_is_included():
    model = Scripted(["Answer: Canberra", "Answer: the capital city"], price=PRICE)
    judge = Scripted(["1, 2"], "judge", price=PRICE)
    result = Voter(model, answer=Semantic(judge=judge), strategy=MajorityVote(2)).ask("Which?")
    assert judge.draws
    assert result.cost == pytest.approx(bill(model) + bill(judge))


def test_a_failed_request_that_was_billed_is_included():
    failure = BackendError("Broke.", usage=Usage(requests=1, input_tokens=10))
    model = Scripted(["Answer: 4", failure], price=PRICE, max_n=1)
    result = Voter(model, strategy=MajorityVote(2)).ask("Which?")
    assert result.cost == pytest.approx(2 * REQUEST + SAMPLE)


@pytest.mark.parametrize("shape", [{}, {"max_n": 1, "concurrency": 16}], ids=["n", "no n"])
def test_max_cost_is_kept_and_mostly_used(shape):
    model = voting("ab", price=PRICE, **shape)
    result = Voter(model, strategy=MajorityVote(40), max_cost=0.5).ask("Which?")
    assert 0.5 - 2 * (REQUEST + SAMPLE) < result.cost == pytest.approx(bill(model))
    assert result.cost <= 0.5
    assert result.stop_reason == "max_cost"
    assert "max_cost" in [warning.code for warning in result.warnings]


def test_a_max_cost_that_suffices_changes_nothing():
    result = Voter(voting("a", price=PRICE), strategy=MajorityVote(8), max_cost=99).ask("Which?")
    assert (len(result.samples), result.usage.requests, result.warnings) == (8, 1, ())


def test_a_max_cost_under_the_price_of_the_prompt_sends_nothing():
    model = voting("a", price=PRICE)
    with pytest.raises(BackendError, match=r"max_cost=0\.001 is too small"):
        Voter(model, max_cost=0.001).ask("Which?")
    assert not model.draws


def test_max_cost_is_refused_without_a_price():
    with pytest.raises(ConfigError, match="needs the price of scripted"):
        Voter(voting("a"), max_cost=1)


def test_the_progress_bar_shows_dollars(capsys):
    voter = Voter(voting("a", price=PRICE), strategy=MajorityVote(2))
    voter.ask_many(["One?", "Two?", "Three?"], progress=True)
    assert "$0.2100" in capsys.readouterr().err


def test_a_model_that_is_listed_twice_is_billed_once_for_judging():
    model = Scripted(["Answer: Canberra", "Answer: the capital city"], price=PRICE)
    result = Voter([model, model], strategy=MajorityVote(2)).ask("Which?")
    assert len(model.draws) > 2
    assert sum(report.cost for report in result.models) == pytest.approx(bill(model))


def test_max_cost_does_not_let_an_unpriced_reader_spend():
    model, free = Scripted(["Answer: 4", "Hmm."], price=PRICE), Scripted(["?"], "free")
    with pytest.raises(ConfigError, match="max_cost needs the price of free"):
        Voter(model, answer=Number(), max_cost=5, reader=free).ask("Which?")
    assert not free.draws


def test_what_was_spent_beforehand_is_billed_when_there_are_no_sources():
    model = FunctionBackend(lambda messages, temperature: "Answer: 1", price=Price(1, 2))
    spent = Usage(requests=1, input_tokens=1000, output_tokens=500)
    result = Voter(model).ask(with_prior(Question("When?", context=[]), usage=(spent,)))
    assert (result.abstain_reason, result.samples) == ("no_sources", ())
    assert (result.usage, result.models[0].usage) == (spent, spent)
    assert result.cost == pytest.approx(0.002)


def test_the_prices_of_a_cascade_give_no_cost_that_leaves_out_an_unpriced_model():
    models = [FunctionBackend(lambda *_: "Answer: 1", name=name) for name in "ab"]
    voter = Voter(models, strategy=Cascade(2, prices=[(1, 2), (3, 4)]), verify=voting("a"))
    result = voter.ask("Which?")
    assert result.judges[0].usage.requests and result.cost is None
