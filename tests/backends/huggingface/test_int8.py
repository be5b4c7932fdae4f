import pytest
import torch

from tests.support import tiny_models as tiny
from tests.support.exactness import worst_error
from votive import BackendError, HuggingFaceBackend
from votive.backends.huggingface.fast import matmul

pytestmark = pytest.mark.skipif(not matmul.can_pack(), reason="needs an x86 CPU")


@pytest.mark.parametrize(("vnni", "amx"), [(True, True), (True, False), (False, False)])
@pytest.mark.parametrize("rows", [1, 3, 9, 50])
def test_a_layer_loses_little_even_with_one_huge_activation(rows, vnni, amx, monkeypatch):
    monkeypatch.setattr(matmul, "_HAS_VNNI", vnni)
    monkeypatch.setattr(matmul, "_HAS_AMX", amx)
    monkeypatch.setattr(matmul, "_WIDENED_AT_ONCE", 1000)
    random = torch.Generator().manual_seed(0)
    layer = torch.nn.Linear(64, 37).requires_grad_(False)
    layer.weight.normal_(generator=random)[:, 0] = 0
    layer.weight[5] = 0
    inputs = torch.randn(1, rows, 64, generator=random)
    inputs[..., 0] = 200  # in 8 bits, it would leave nothing of the others
    inputs[0, 2:3] = 0
    expected = layer(inputs)
    matmul.pack(layer, int8=True)
    assert layer.integers.nbytes == 64 * 37
    assert torch.dist(layer(inputs), expected) < 0.015 * expected.norm()


@pytest.mark.parametrize("kind", ["llama", "phi"])
def test_a_model_loads_in_8_bits_and_stays_close(tmp_path, kind):
    model = tiny.causal(kind)
    backend = HuggingFaceBackend(tiny.saved(tmp_path, model), dtype="int8", device="cpu")
    error = worst_error(backend._load().runner, model, {"input_ids": torch.arange(10, 22)[None]})
    assert 1e-3 < error < 0.3
    assert backend.sampling["dtype"] == "int8"


def test_an_architecture_without_8_bit_support_is_refused(tmp_path):
    backend = HuggingFaceBackend(tiny.saved(tmp_path, tiny.causal("bloom")), dtype="int8")
    with pytest.raises(BackendError, match="This is bloom"):
        backend.load()
