"""What a draw gives and what it costs, on models that recite known replies."""

import pytest
import torch

from tests.support import tiny_models as tiny
from votive import BackendError, Draw, Usage
from votive.backends.huggingface import devices
from votive.backends.huggingface.runner import Runner
from votive.backends.huggingface.sampling import label_probabilities

# <start>user\nHello there<end><start>assistant\n, with a token for each byte
PROMPT_TOKENS = 3 + len("user\nHello there" + "assistant\n")


def test_a_prompt_is_read_and_billed_once_for_all_rounds():
    backend, calls = tiny.reciting("abc")
    opened = backend.open(tiny.request())
    assert calls == []
    first, second = backend.draw(opened, Draw(3, 0.7)), backend.draw(opened, Draw(2, 0.9))

    assert [shape for shape in calls if shape[1] > 1] == [(1, PROMPT_TOKENS)]
    assert first.usage == Usage(requests=1, input_tokens=PROMPT_TOKENS, output_tokens=12)
    assert second.usage == Usage(requests=1, output_tokens=8)
    described = [(s.text, s.temperature, s.output_tokens, s.cut_off) for s in second.samples]
    assert described == [("abc", 0.9, 4, False)] * 2


def test_equal_replies_share_a_row_and_finished_rows_leave():
    backend, calls = tiny.reciting("a", "bcd", "efghi")
    assert set(tiny.texts(tiny.draw(backend, 30))) == {"a", "bcd", "efghi"}
    assert [rows for rows, _ in calls[1:]] == [3, 2, 2, 1, 1]


@pytest.mark.parametrize(
    ("fields", "text", "tokens", "cut_off"),
    [
        ({"max_tokens": 3}, "abc", 3, True),
        ({"max_tokens": 9}, "abcéfgh", 9, False),
        ({"stop": ("g", "cé")}, "ab", 5, False),
        ({"stop": ("bc",), "max_tokens": 3}, "a", 3, False),
        ({"stop": ("a",)}, "", 1, False),
        ({"stop": ("", "zz"), "max_tokens": 20}, "abcéfgh", 9, False),
    ],
)
def test_a_reply_ends_at_a_stop_sequence_or_its_limit(fields, text, tokens, cut_off):
    [sample] = tiny.draw(tiny.reciting("abcéfgh")[0], 1, **fields).samples
    assert (sample.text, sample.output_tokens, sample.cut_off) == (text, tokens, cut_off)


def test_a_special_token_can_be_a_stop_sequence():
    assert tiny.texts(tiny.draw(tiny.reciting("ab<image>c")[0], 1, stop=("<image>",))) == ["ab"]


@pytest.mark.parametrize(
    ("window", "max_tokens", "expected"),
    [(PROMPT_TOKENS + 5, None, 5), (PROMPT_TOKENS + 5, 99, 5), (2000, None, 512)],
)
def test_a_reply_takes_512_tokens_or_what_the_window_has_left(window, max_tokens, expected):
    backend, _ = tiny.reciting("aba", context_window=window, endless=True)
    [sample] = tiny.draw(backend, 1, max_tokens=max_tokens).samples
    assert (sample.output_tokens, sample.cut_off) == (expected, True)


@pytest.mark.parametrize(("limit", "expected"), [(30, ("ab", "c", False)), (2, ("ab", "", True))])
def test_thinking_is_kept_apart_from_the_reply(limit, expected):
    backend, _ = tiny.reciting("ab</think>c", template=tiny.TEMPLATE + "<think> ")
    [sample] = tiny.draw(backend, 1, max_tokens=limit, stop=("b",)).samples
    assert (sample.reasoning, sample.text, sample.cut_off) == expected


def test_a_cancelled_draw_gives_the_replies_that_have_finished():
    backend, calls = tiny.reciting("a", "bcdefg")
    batch = tiny.draw(backend, 12, cancelled=lambda: len(calls) >= 3)
    finished = len(batch.samples)
    assert 0 < finished < 12
    assert set(tiny.texts(batch)) == {"a"}
    assert len(calls) == 3
    assert batch.usage.output_tokens == 2 * finished + 3 * (12 - finished)


def test_a_prefill_is_abandoned_between_layers():
    model, layers = tiny.causal(), []
    for layer in model.model.layers:
        layer.register_forward_hook(lambda *_: layers.append(1))
    batch = tiny.draw(tiny.backend(model), cancelled=lambda: bool(layers))
    assert (batch.samples, batch.usage, len(layers)) == ((), Usage(), 1)


def short_of_memory(most_rows, error):
    model, tried = tiny.causal(), []

    def allocate(module, args, kwargs):
        rows, length = kwargs["input_ids"].shape
        if length == 1 or most_rows is None:
            tried.append(rows)
            if rows > (most_rows or 0):
                error()

    model.register_forward_pre_hook(allocate, with_kwargs=True)
    return tiny.backend(model), tried


def as_on_cuda():
    raise torch.OutOfMemoryError("CUDA")


def as_on_a_cpu():
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize("error", [as_on_cuda, as_on_a_cpu])
def test_a_batch_is_halved_until_it_fits_and_gives_the_same_replies(error):
    backend, tried = short_of_memory(2, error)
    assert tiny.texts(tiny.draw(backend, 8)) == tiny.texts(tiny.draw(tiny.backend(), 8))
    assert len([rows for rows in tried if rows > 2]) == 2


@pytest.mark.parametrize(("most_rows", "what"), [(0, "even one reply"), (None, "the prompt")])
def test_running_out_of_memory_for_good_is_fatal(most_rows, what):
    with pytest.raises(BackendError, match=f"out of memory on cpu for {what}") as caught:
        tiny.draw(short_of_memory(most_rows, as_on_cuda)[0])
    assert caught.value.fatal


def test_another_error_is_not_taken_for_a_lack_of_memory():
    backend, tried = short_of_memory(0, lambda: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        tiny.draw(backend)
    assert len(tried) == 1


def test_rows_are_split_to_fit_the_free_memory(monkeypatch):
    with torch.inference_mode(), monkeypatch.context() as patch:
        patch.setenv("VOTIVE_HF_FAST", "0")
        prefill = Runner(tiny.causal(), owned=True).open(
            {"input_ids": torch.ones(1, 200).long()}, 20
        )
    # A token takes 256 bytes: keys and values, 2 layers, 2 heads of 8 floats.
    assert prefill.nbytes == 200 * 256
    assert prefill.row_bytes(220) - prefill.row_bytes(200) == 2 * 20 * 256

    monkeypatch.setattr(devices, "free_bytes", lambda device: 0)
    backend, calls = tiny.reciting("ab", "cd")
    assert len(tiny.draw(backend, 6).samples) == 6
    assert {rows for rows, _ in calls} == {1}


def test_options_are_scored_in_one_pass_and_not_renormalised():
    backend, calls = tiny.reciting("A", "B", "x", "y")
    batch = tiny.draw(backend, 1, options=("A", "B", "C"))
    assert batch.samples[0].probabilities == pytest.approx({"A": 0.25, "B": 0.25, "C": 0})
    assert calls == [(1, PROMPT_TOKENS + len("Answer:"))]


def test_labels_of_several_tokens_are_not_scored():
    assert label_probabilities(tiny.backend()._read(), torch.zeros(260), ["1", "12"]) is None
