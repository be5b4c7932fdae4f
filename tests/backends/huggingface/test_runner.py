"""Every way of decoding gives the logits of an uncached forward pass."""

import copy

import pytest
import torch
import transformers

from tests.support import tiny_models as tiny
from tests.support.exactness import TOLERANCE, prefilled, worst_error, worst_mixed_error
from votive.backends.huggingface.fast import attention, matmul
from votive.backends.huggingface.fast.batched import TEXT_MODELS, VISION_MODELS
from votive.backends.huggingface.runner import Runner

PROMPT = {"input_ids": torch.arange(10, 22)[None]}
MIXED = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 9, **MIXED}
SHARED = {
    "gemma": {"head_dim": 16},
    "gemma2": {**GEMMA, "attn_logit_softcapping": 2.0, "attn_implementation": "eager"},
    "gemma3_text": GEMMA,
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "mistral": {"sliding_window": 14},
    "phi3": {"sliding_window": 5},
    "qwen2": {"use_sliding_window": True, **MIXED},
    "qwen2_moe": {**EXPERTS, "shared_expert_intermediate_size": 16},
    "qwen3_moe": EXPERTS,
    "starcoder2": {"sliding_window": 5},
}
ALONE = {
    "rwkv": {"attention_hidden_size": 32},
    "openai-gpt": {},
    "mamba": {"state_size": 4},
    "cpmant": {"dim_head": 8, "dim_ff": 48, "prompt_length": 4},
    "minimax": {"num_local_experts": 2, "head_dim": 8, "block_size": 4},
}


def check(model, inputs=PROMPT, *, owned, shares, steps=8):
    runner = Runner(copy.deepcopy(model) if owned else model, owned=owned)
    assert (runner.group(inputs["input_ids"].shape[1], steps) is not None) == shares
    assert worst_error(runner, model, inputs, steps=steps) < TOLERANCE


def text(*ranges):
    return {"input_ids": torch.cat([torch.arange(*bounds) for bounds in ranges])[None]}


# Three share a prefix of 40 tokens, two of them one of 60, and two are the same.
QUESTIONS = [
    text((10, 50), (100, 130)),
    text((10, 50), (100, 120), (200, 203)),
    text((7, 10)),
    text((10, 50), (60, 61)),
    text((10, 50), (100, 130)),
]


@pytest.mark.parametrize("owned", [True, False])
@pytest.mark.parametrize("kind", sorted(TEXT_MODELS))
def test_every_listed_architecture_is_exact_in_a_mixed_batch(kind, owned):
    model = tiny.causal(kind, **SHARED.get(kind, {}))
    runner = Runner(copy.deepcopy(model), owned=owned)
    assert worst_mixed_error(runner, model, QUESTIONS) < TOLERANCE


@pytest.mark.parametrize("window", [None, 30])
def test_a_mixed_batch_is_exact_with_long_prompts_and_replies(window):
    model = tiny.causal("mistral", sliding_window=window, max_position_embeddings=1024)
    long = [text(*[(10, 200)] * 3), text(*[(10, 200)] * 2, (5, 90)), *QUESTIONS]
    runner = Runner(copy.deepcopy(model), owned=True)
    assert worst_mixed_error(runner, model, long, steps=70) < TOLERANCE


@pytest.mark.parametrize("window", [None, 4, 30])
def test_one_question_is_exact_after_prefixes_from_two_others(window):
    model = tiny.causal("mistral", sliding_window=window)
    runner = Runner(copy.deepcopy(model), owned=True)
    with torch.inference_mode():
        prefilled(runner, [text((10, 50), (5, 9)), text((10, 50), (100, 130))], 8)
        [prompt] = prefilled(runner, QUESTIONS[1:2], 8)
    assert [length for _, length in prompt.spans] == [40, 20, 3]
    assert worst_error(runner, model, QUESTIONS[1]) < TOLERANCE


def test_the_attention_for_other_devices_is_exact(monkeypatch):
    monkeypatch.setattr(attention, "_KERNELS", {})
    monkeypatch.setattr(attention, "_PADDING_ON_CPU", attention._PADDING_ON_ACCELERATOR)
    model = tiny.causal("qwen2", **SHARED["qwen2"])
    assert worst_mixed_error(Runner(model, owned=False), model, QUESTIONS) < TOLERANCE


def saved_in_16_bits(model):
    for weight in model.parameters():
        weight.data = weight.data.bfloat16().float()
    return model


narrowing = pytest.mark.skipif(
    not (matmul.can_pack() and matmul.can_use_float16()), reason="needs an x86 CPU with FBGEMM"
)


@narrowing
@pytest.mark.parametrize("kind", sorted(TEXT_MODELS | VISION_MODELS))
def test_weights_that_were_saved_in_16_bits_are_kept_so_and_stay_exact(kind):
    if kind in TEXT_MODELS:
        model, inputs = tiny.causal(kind, **SHARED.get(kind, {})), PROMPT
    else:
        model, inputs = vision_model(kind)
    runner = Runner(copy.deepcopy(saved_in_16_bits(model)), owned=True)
    assert type(runner.model.lm_head) is matmul.Float16Linear
    assert worst_error(runner, model, inputs) < TOLERANCE


@narrowing
@pytest.mark.parametrize("scale", [1.001, 2.0**-20, 2.0**20], ids=["fine", "tiny", "huge"])
def test_a_weight_that_float16_would_change_stays_in_float32(scale):
    model = saved_in_16_bits(tiny.causal())
    mlp = model.model.layers[0].mlp
    mlp.up_proj.weight.data *= scale
    matmul.pack(model)
    assert type(mlp.up_proj) is matmul.PackedLinear
    assert type(mlp.gate_proj) is matmul.Float16Linear


@pytest.mark.parametrize("kind", ALONE)
def test_a_model_that_cannot_be_padded_is_exact_alone(kind):
    check(tiny.causal(kind, **ALONE[kind]), owned=False, shares=False)


@pytest.mark.parametrize("window", [2, 13, 36])
def test_a_reply_may_outgrow_a_sliding_window_and_its_first_allocation(window):
    check(tiny.causal("mistral", sliding_window=window), owned=False, shares=True, steps=40)


def test_a_reply_may_cross_from_short_to_long_rotary_frequencies():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    model = tiny.causal("phi3", original_max_position_embeddings=15, rope_parameters=rope)
    check(model, owned=False, shares=False)


def test_the_transposed_product_is_exact(monkeypatch):
    monkeypatch.setattr(matmul, "_CLEAR_GAIN", float("inf"))
    model = tiny.causal("qwen2")
    assert type(Runner(model, owned=False).model.lm_head) is matmul.TransposedLinear
    check(model, owned=False, shares=True)


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_an_encoder_decoder_model_is_exact_and_runs_its_encoder_once(kind):
    sizes = {"vocab_size": tiny.VOCABULARY, "d_model": 32, "decoder_start_token_id": tiny.PAD}
    if kind == "t5":
        sizes |= {"d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    else:
        for half in ("encoder", "decoder"):
            sizes |= {f"{half}_layers": 2, f"{half}_attention_heads": 4, f"{half}_ffn_dim": 48}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    model = tiny.build(transformers.AutoModelForSeq2SeqLM, config)
    check(model, owned=False, shares=False)

    runs = []
    model.get_encoder().register_forward_hook(lambda *_: runs.append(1))
    assert len(tiny.draw(tiny.backend(model, None, batch_size=2), n=6).samples) == 6
    assert len(runs) == 1


def vision_model(kind):
    """A tiny model of that kind, and a prompt in which an image takes four tokens."""
    eyes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    eyes |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 4}
    text, own = {**tiny.SIZES, "model_type": "llama"}, {"image_token_id": tiny.IMAGE}
    ids = torch.tensor([[10, 11, 5, *[tiny.IMAGE] * 4, 6, 12, 13]])
    pixels = torch.randn(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    inputs = {"input_ids": ids, "pixel_values": pixels}
    if kind in ("idefics3", "smolvlm"):
        own["scale_factor"], inputs["pixel_values"] = 2, pixels[None]
    elif kind == "llava":
        eyes |= {"patch_size": 8, "model_type": "clip_vision_model"}
    elif kind == "gemma3":
        text, own["mm_tokens_per_image"] = {**tiny.SIZES, **GEMMA}, 4
        inputs["token_type_ids"] = (ids == tiny.IMAGE).long()
    else:
        rope = {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 100.0}
        text = {**tiny.SIZES, "rope_parameters": rope}
        eyes = {"depth": 1, "num_heads": 2, "patch_size": 4, "temporal_patch_size": 1}
        if kind == "qwen2_vl":
            eyes |= {"embed_dim": 16, "hidden_size": 32}
        else:
            eyes |= {"hidden_size": 16, "out_hidden_size": 32, "intermediate_size": 16}
        own["vision_start_token_id"] = 5
        inputs["pixel_values"] = pixels.reshape(16, 48)
        inputs["image_grid_thw"] = torch.tensor([[1, 4, 4]])
        inputs["mm_token_type_ids"] = (ids == tiny.IMAGE).int()
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=eyes, **own)
    return tiny.build(transformers.AutoModelForImageTextToText, config), inputs


@pytest.mark.parametrize("kind", sorted(VISION_MODELS))
def test_every_listed_vision_model_is_exact_in_a_mixed_batch(kind):
    model, inputs = vision_model(kind)
    other = {**inputs, "pixel_values": -inputs["pixel_values"]}
    runner = Runner(copy.deepcopy(model), owned=True)
    assert worst_mixed_error(runner, model, [inputs, PROMPT, other, inputs]) < TOLERANCE


def test_padded_rows_are_exact_with_an_image():
    check(*vision_model("qwen2_5_vl"), owned=False, shares=True)


@pytest.mark.parametrize("kind", ["qwen2_vl", "qwen2_5_vl"])
def test_one_questions_image_does_not_shift_the_positions_of_another(kind):
    model, inputs = vision_model(kind)
    runner = Runner(model, owned=False)

    def step(prompt):
        return runner.rows(prompt, 1, 1).step([prompt], torch.tensor([20]))

    with torch.inference_mode():
        alone = [step(*prefilled(runner, [question], 1)) for question in (PROMPT, inputs)]
        for prompt, expected in zip(prefilled(runner, [PROMPT, inputs], 1), alone, strict=True):
            assert torch.allclose(step(prompt), expected, atol=1e-5)


def test_a_model_that_is_offloaded_by_a_device_map_is_exact(tmp_path):
    model = tiny.causal()
    places = {"model.layers.1": "disk", "model.layers.0": "cpu", "lm_head": "cpu"}
    places |= {f"model.{part}": "cpu" for part in ("embed_tokens", "norm", "rotary_emb")}
    backend = tiny.HuggingFaceBackend(
        tiny.saved(tmp_path / "model", model),
        device_map=places,
        model_kwargs={"offload_folder": tmp_path / "offload"},
    )
    runner = backend._load().runner
    assert runner.model.hf_device_map["model.layers.1"] == "disk"
    assert backend.questions_at_once() > 1
    assert worst_mixed_error(runner, model, QUESTIONS) < TOLERANCE
