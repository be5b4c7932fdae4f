import math
import random
from collections import Counter

import pytest
import torch
import transformers

from tests.support import tiny_models as tiny
from votive import BackendError
from votive.backends.huggingface import sampling
from votive.backends.huggingface.sampling import Sampler

LOGITS = torch.tensor([[0.1, 0.0, 0.4, 0.2, 0.0, 0.3, 0.0]]).log()
EVEN = [(i + 0.5) / 1000 for i in range(1000)]


@pytest.mark.parametrize(
    ("sampler", "temperature", "expected"),
    [
        (Sampler(), 1, {0: 100, 2: 400, 3: 200, 5: 300}),
        (Sampler(), 0.5, {0: 33, 2: 534, 3: 133, 5: 300}),
        (Sampler(top_k=2), 1, {2: 571, 5: 429}),
        (Sampler(top_k=99, top_p=0.75), 1, {2: 444, 3: 223, 5: 333}),
        (Sampler(top_p=0), 1, {2: 1000}),
        (Sampler(), 1e-30, {2: 1000}),
        (Sampler(), 0, {2: 1000}),
    ],
)
def test_each_token_gets_its_share_of_the_unit_interval(sampler, temperature, expected):
    assert Counter(chosen(sampler, LOGITS, temperature, EVEN)) == expected


def chosen(sampler, logits, temperature, uniforms):
    rows = torch.zeros(len(uniforms), dtype=torch.long)
    return sampler.choose(logits, [temperature], rows, uniforms).tolist()


def test_each_row_has_its_own_temperature_in_a_large_vocabulary():
    logits = torch.full((2, 1000), -math.inf)
    logits[:, [5, 300, 999]] = torch.tensor([0.2, 0.5, 0.3]).log()
    tokens = Sampler().choose(logits, [1, 0], torch.arange(2).repeat_interleave(1000), EVEN * 2)
    assert Counter(tokens[:1000].tolist()) == {5: 200, 300: 500, 999: 300}
    assert set(tokens[1000:].tolist()) == {300}


def test_a_token_without_probability_is_not_chosen_at_either_end():
    logits = torch.tensor([[0.0, 0.5, 0.5, 0.0]]).log()
    assert set(chosen(Sampler(), logits, 1, [0.0, math.nextafter(1, 0)])) == {1, 2}


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_overflowed_are_an_error_not_a_vote(temperature):
    model = tiny.causal()
    model.lm_head.weight.data[7] = math.nan
    with pytest.raises(BackendError, match="float16"):
        tiny.draw(tiny.backend(model), temperature=temperature)


@pytest.mark.parametrize("penalty", [None, 1.8])
def test_temperature_zero_is_the_greedy_reply_of_generate(penalty):
    model, tokenizer = tiny.causal(), tiny.tokenizer()
    prompt = tokenizer("<start>user\nHello there<end><start>assistant\n", return_tensors="pt")
    reply = model.generate(**prompt, max_new_tokens=30, repetition_penalty=penalty)
    expected = tokenizer.decode(reply[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)

    backend = tiny.backend(model, repetition_penalty=penalty)
    assert tiny.texts(tiny.draw(backend, 2, 0, max_tokens=30)) == [expected.strip()] * 2


def test_the_checkpoints_generation_settings_are_not_applied():
    plain, opinionated = tiny.causal(), tiny.causal()
    opinionated.generation_config = transformers.GenerationConfig(
        do_sample=True, top_k=1, top_p=0.1, temperature=0.1, repetition_penalty=5.0
    )
    expected = tiny.texts(tiny.draw(tiny.backend(plain)))
    assert len(set(expected)) == 4
    assert tiny.texts(tiny.draw(tiny.backend(opinionated))) == expected
    assert len(set(tiny.texts(tiny.draw(tiny.backend(plain, top_k=1))))) == 1


def test_a_seed_repeats_a_draw_in_batches_of_any_size():
    model = tiny.causal()
    expected = tiny.texts(tiny.draw(tiny.backend(model), 7, seed=3))
    assert tiny.texts(tiny.draw(tiny.backend(model, batch_size=2), 7, seed=3)) == expected
    assert not set(tiny.texts(tiny.draw(tiny.backend(model), 7, seed=4))) & set(expected)


def test_global_generators_are_neither_read_nor_moved():
    backend, replies = tiny.backend(), []
    for _ in range(2):
        torch.manual_seed(0)
        random.seed(0)
        before = torch.get_rng_state(), random.getstate()
        replies.append(tiny.texts(tiny.draw(backend, seed=None)))
        assert torch.equal(torch.get_rng_state(), before[0])
        assert random.getstate() == before[1]
    assert replies[0] != replies[1]


@pytest.mark.parametrize("settings", [{}, {"top_k": 1}])
def test_a_samples_logprob_is_its_mean_at_temperature_one(settings):
    backend, _ = tiny.reciting("a", "bcd", "ef", "gh", **settings)
    for sample in tiny.draw(backend, 8, temperature=0.5).samples:
        # One choice among four, then certain tokens and the end.
        assert sample.logprob == pytest.approx(math.log(1 / 4) / (len(sample.text) + 1))


def test_a_mask_of_any_length_goes_to_the_device_as_bits(monkeypatch):
    sent, upload = [], sampling.upload
    monkeypatch.setattr(sampling, "upload", lambda *args: sent.append(upload(*args)) or sent[-1])
    scores = sampling.limited(torch.zeros(3, 20), [b"\x05", None, b"\x80\x00\xf8\xff"])
    allowed = [row.isfinite().nonzero().flatten().tolist() for row in scores]
    assert allowed == [[0, 2], list(range(20)), [7, 19]]
    assert sum(tensor.nbytes for tensor in sent) < scores.numel() / 2
