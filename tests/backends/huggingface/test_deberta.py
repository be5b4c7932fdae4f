import copy

import pytest
import torch
from transformers import DebertaV2Config, DebertaV2ForSequenceClassification

from votive.backends.huggingface.fast.deberta import speed_up


def classifier(**changes):
    torch.manual_seed(0)
    settings = {
        "vocab_size": 200,
        "hidden_size": 32,
        "pooler_hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "initializer_range": 0.3,
        "relative_attention": True,
        "position_buckets": 16,
        "share_att_key": True,
        "pos_att_type": ["p2c", "c2p"],
    }
    return DebertaV2ForSequenceClassification(DebertaV2Config(**settings | changes)).eval()


@pytest.mark.parametrize(("changes", "applies"), [({}, True), ({"share_att_key": False}, False)])
@pytest.mark.parametrize("length", [2, 7, 90])
def test_the_logits_stay_the_same_at_any_length_and_padding(changes, applies, length):
    model = classifier(**changes)
    plain = copy.deepcopy(model)
    assert speed_up(model) is applies
    ids = torch.randint(200, (3, length))
    mask = torch.arange(length) < torch.tensor([[length], [length // 2], [1]])
    with torch.inference_mode():
        assert torch.allclose(model(ids, mask).logits, plain(ids, mask).logits, atol=1e-4)
