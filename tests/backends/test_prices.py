import pickle

import pytest

from votive import ConfigError, FunctionBackend, MajorityVote, OpenAIBackend, Usage, Voter
from votive.backends.base import Price

USAGE = Usage(
    requests=1, input_tokens=10_000, cached_tokens=6000, cache_write_tokens=1000, output_tokens=500
)


def test_each_kind_of_token_has_its_price():
    assert Price(2, 8).cost_of(USAGE) == pytest.approx(0.020 + 0.004)
    assert Price(2, 8, 0).cost_of(USAGE) == pytest.approx(0.008 + 0.004)
    full = Price(2, 8, 0.2, cache_write=2.5)
    assert full.cost_of(USAGE) == pytest.approx(0.006 + 0.0012 + 0.0025 + 0.004)


def test_more_cached_tokens_than_input_never_makes_a_cost_negative():
    assert Price(2, 8, 1).cost_of(Usage(input_tokens=10, cached_tokens=99)) == pytest.approx(1e-5)


@pytest.mark.parametrize("price", [1.5, "1,2", (1,), (1, -2), (None, 2), (1, float("nan")), {}])
def test_a_bad_price_is_refused(price):
    with pytest.raises(ConfigError, match=r"[Pp]rice"):
        FunctionBackend(str, price=price)


def test_the_listed_price_goes_by_the_server_and_the_size_of_the_request():
    def cost(tokens, model="gpt-6-luna", **options):
        backend = OpenAIBackend(model, api_key="k", **options)
        return backend.cost_of(Usage(requests=1, input_tokens=tokens))

    official = {"base_url": "https://api.openai.com/v1"}
    assert cost(200_000, **official) == pytest.approx(0.02)
    assert cost(1_000_000, **official) == pytest.approx(0.20)
    assert cost(1_000_000, **official, price=(3, 4)) == pytest.approx(3)
    assert cost(100, "a-model-of-my-own", **official) is None
    for own in ("http://localhost:8000/v1", "https://llm.example.com/v1", "https://me.modal.run"):
        assert cost(100, base_url=own) is None


def test_a_pickle_keeps_the_price():
    backend = OpenAIBackend("m", "http://localhost:1/v1", price=Price(1, 2, 0.1))
    assert pickle.loads(pickle.dumps(backend)).price == Price(1, 2, 0.1)


def test_a_priced_function_has_its_tokens_estimated():
    backend = FunctionBackend(lambda *_: "Answer: four", price=Price(1, 1))
    assert Voter(backend, strategy=MajorityVote(2)).ask("q").usage.output_tokens == 6
