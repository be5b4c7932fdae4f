"""Most of these skip without a GPU. The others run its code without one."""

import gc

import pytest
import torch

from benchmarks import local_gpu
from tests.support import tiny_models as tiny
from tests.support.exactness import TOLERANCE, worst_error, worst_mixed_error
from votive import HuggingFaceBackend
from votive.backends.huggingface.fast import attention
from votive.backends.huggingface.fast.batched import optimise
from votive.backends.huggingface.runner import Runner
from votive.backends.huggingface.sampling import Sampler, limited, penalised

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")
on_each = pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=needs_cuda), pytest.param("mps", marks=needs_mps)]
)
ARCHITECTURES = {
    "llama": {},
    "mistral": {"sliding_window": 5},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


@on_each
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_logits_are_those_of_an_uncached_pass(device, kind):
    model, reference = (tiny.causal(kind, **ARCHITECTURES[kind]).to(device) for _ in range(2))
    inputs = {"input_ids": torch.arange(10, 22)[None]}
    assert worst_error(Runner(model, owned=True), reference, inputs) < TOLERANCE


@on_each
def test_a_mixed_batch_is_exact(device):
    model, reference = (tiny.causal("mistral", sliding_window=30).to(device) for _ in range(2))
    questions = [{"input_ids": torch.arange(10, end)[None]} for end in (50, 70, 13)]
    assert worst_mixed_error(Runner(model, owned=True), reference, questions) < TOLERANCE


@pytest.mark.parametrize("owned", [True, False])
@pytest.mark.parametrize("questions", [1, 2])
@torch.inference_mode()
def test_a_step_with_cudas_attention_reads_no_value_from_the_device(monkeypatch, owned, questions):
    # A meta tensor has a shape but no values, so any attempt to read one fails.
    monkeypatch.setitem(attention._KERNELS, "meta", attention._KERNELS["cuda"])
    _, batched = optimise(tiny.causal().to("meta", torch.bfloat16), owned=owned)
    prompts = [batched.prompts.of_text([*range(10, 50 + i)], 8) for i in range(questions)]
    batched.prefill(prompts)
    rows, tokens = batched.rows(prompts[0], 99), torch.zeros(2, dtype=torch.long, device="meta")
    for parents in ([prompts[0], prompts[-1]], [1, 0]):
        logits = limited(penalised(rows.step(parents, tokens), [[1], [2]], 1.2), [b"\x20", None])
        tokens = Sampler(5, 0.9).choose(logits, [0, 1], tokens, [0.5, 0.5])
    assert (logits.shape, tokens.shape) == ((2, tiny.VOCABULARY), (2,))


def test_a_device_that_lacks_the_fused_kernel_falls_back_after_one_try(monkeypatch):
    tries = []

    def as_on_a_t4(*_):
        tries.append(1)
        raise RuntimeError("cutlassF: no kernel found to launch!")

    monkeypatch.setitem(attention._KERNELS, "cpu", as_on_a_t4)
    model = tiny.causal()
    runner, prompt = Runner(model, owned=False), {"input_ids": torch.arange(10, 22)[None]}
    assert worst_error(runner, model, prompt) < TOLERANCE
    assert len(tries) == 1


CHECK = ["--device", "cpu", "--shape", "tiny", "--questions", "3", "--new-tokens", "3"]


def test_the_gpu_check_runs_on_a_cpu_in_half_precision(capsys, monkeypatch):
    monkeypatch.setattr(local_gpu, "default_dtype", lambda device: torch.bfloat16)
    local_gpu.main([*CHECK, "--prompt-tokens", "10"])
    output = capsys.readouterr().out
    assert (output.count("logits differ"), output.count("tokens/s")) == (2, 6)


def test_the_gpu_check_fails_if_attention_is_wrong(monkeypatch):
    def halved(query, key, value, *rest):
        return attention._unfused(query, key, value / 2, *rest)

    monkeypatch.setitem(attention._KERNELS, "cpu", halved)
    with pytest.raises(SystemExit, match="FAILED"):
        local_gpu.main(CHECK)


@on_each
def test_the_gpu_is_taken_in_half_precision_and_a_seed_repeats(device, tmp_path):
    backend = HuggingFaceBackend(tiny.saved(tmp_path))
    replies = tiny.texts(tiny.draw(backend, 8))
    model = backend._load().runner.model
    assert (model.device.type, model.dtype.itemsize) == (device, 2)
    assert len(set(replies)) > 1
    assert tiny.texts(tiny.draw(backend, 8)) == replies


@needs_cuda
def test_a_device_map_passes_through(tmp_path):
    backend = HuggingFaceBackend(tiny.saved(tmp_path), device_map="auto")
    assert len(tiny.draw(backend).samples) == 4
    assert backend._load().runner.device.type == "cuda"


@needs_cuda
def test_a_question_leaves_no_gpu_memory_behind():
    backend = tiny.backend(tiny.causal().cuda())
    tiny.draw(backend)
    gc.collect()
    held = torch.cuda.memory_allocated()
    tiny.draw(backend, 32, max_tokens=40)
    assert torch.cuda.memory_allocated() == held


@needs_cuda
def test_a_batch_is_halved_when_the_gpu_runs_out_of_memory():
    model = tiny.causal().cuda()

    def allocate(module, args, kwargs):
        if len(kwargs["input_ids"]) > 2:
            torch.empty(2**45, device="cuda")

    model.register_forward_pre_hook(allocate, with_kwargs=True)
    assert len(tiny.draw(tiny.backend(model), 8).samples) == 8
