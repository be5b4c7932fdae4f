"""These skip without a GPU."""

import gc

import pytest
import torch

from tests.support import tiny_models as tiny
from tests.support.exactness import TOLERANCE, worst_error
from votive import HuggingFaceBackend
from votive.backends.huggingface.runner import Runner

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
