"""Families without an attention of votive's own share a batch through padding."""

import pytest
import torch
import transformers

from tests.backends.huggingface.test_runner import EXPERTS, MIXED, PROMPT, QUESTIONS
from tests.backends.huggingface.test_scheduler import as_alone, questions, together, watched
from tests.support import tiny_models as tiny
from tests.support.exactness import TOLERANCE, worst_error, worst_mixed_error
from votive import MajorityVote, Voter
from votive.backends.huggingface import batch, devices
from votive.backends.huggingface.runner import Runner

DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 16,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
SPARSE = {**EXPERTS, "shared_expert_intermediate_size": 16}
ROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
QWEN = {"head_dim": 16, "rope_parameters": {**ROPE, "partial_rotary_factor": 1.0}}
# The prompts are several times longer than what this index selects.
INDEXED = {"indexer_head_dim": 16, "indexer_budget": 8, "hc_lowrank": 8, "hc_count": 2}
GEMMA = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": 2 * MIXED["layer_types"],
    "sliding_window": 5,
    "head_dim": 8,
    "global_head_dim": 16,
    "vocab_size_per_layer_input": tiny.VOCABULARY,
    "hidden_size_per_layer_input": 8,
}
# Its queries are scaled by their position, from the 16th on.
MINISTRAL = {
    "head_dim": 8,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 100.0,
        "factor": 16.0,
        "original_max_position_embeddings": 16,
        "llama_4_scaling_beta": 0.5,
    },
}
VISION = {
    "qwen3_5": {**DELTA, **QWEN},
    "qwen4": {**DELTA, **QWEN, **INDEXED},
    "qwen3_vl": QWEN,
    "gemma4": GEMMA,
    "mistral3": {**MINISTRAL, "model_type": "ministral3"},
}
TEXT = {
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 8, **MIXED},
    "ministral3": MINISTRAL,
    "qwen3_5_moe_text": {**DELTA, **QWEN, **SPARSE},
    "qwen3_next": {**DELTA, **SPARSE},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "bamba": {"attn_layer_indices": [1], "mamba_n_heads": 4, "mamba_d_state": 4},
    "bloom": {},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
}
# The scaling starts after the prompts that are tried at load.
SCALED = {
    "llama4_text": {
        "floor_scale": 40,
        "no_rope_layers": [1, 0],
        "intermediate_size_mlp": 16,
        "num_local_experts": 2,
    },
    "inkling_text": {
        "log_scaling_n_floor": 40,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
    },
}


def family(kind):
    """A tiny model of that kind, and a prompt, with an image of four tokens if it can see."""
    if kind in TEXT:
        return tiny.causal(kind, **TEXT[kind]), PROMPT
    ids = torch.tensor([[10, 11, 5, *[tiny.IMAGE] * 4, 6, 12, 13]])
    pixels = torch.rand(16, 48, generator=torch.Generator().manual_seed(0))
    inputs, own = {"input_ids": ids}, {"image_token_id": tiny.IMAGE}
    eyes = {"hidden_size": 16, "intermediate_size": 16, "patch_size": 4}
    eyes |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    if kind == "gemma4":
        eyes |= {"num_key_value_heads": 2, "head_dim": 8, "pooling_kernel_size": 2}
        places = torch.cartesian_prod(torch.arange(4), torch.arange(4))
        inputs |= {"pixel_values": pixels[None], "image_position_ids": places[None]}
    elif kind == "mistral3":
        eyes |= {"image_size": 16, "head_dim": 8, "model_type": "pixtral"}
        inputs |= {"pixel_values": pixels.view(1, 3, 16, 16), "image_sizes": torch.full((1, 2), 16)}
    else:
        eyes |= {"out_hidden_size": 32, "temporal_patch_size": 1, "num_position_embeddings": 16}
        eyes |= {"deepstack_visual_indexes": [0]} if kind == "qwen3_vl" else {}
        own["vision_start_token_id"] = 5
        inputs |= {"pixel_values": pixels, "image_grid_thw": torch.tensor([[1, 4, 4]])}
    if kind != "mistral3":
        inputs["mm_token_type_ids"] = (ids == tiny.IMAGE).int()
    text = {**tiny.SIZES, **VISION[kind]}
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=eyes, **own)
    return tiny.build(transformers.AutoModelForImageTextToText, config), inputs


@pytest.mark.parametrize("kind", [*VISION, *TEXT])
def test_a_mixed_batch_is_exact(kind):
    model, inputs = family(kind)
    runner = Runner(model, owned=False)
    assert runner.mixes
    # A shorter and a longer prompt join, and the longest leaves before the end.
    asked = [QUESTIONS[0], inputs, QUESTIONS[2], QUESTIONS[3], inputs]
    error = worst_mixed_error(runner, model, asked)
    print(f"{kind}: logits differ by {error:.1e}")
    assert error < TOLERANCE
    assert worst_mixed_error(runner, model, asked[2:], steps=5) < TOLERANCE


@pytest.mark.parametrize("kind", [*VISION, "gpt_oss"])
def test_a_bulk_job_takes_at_most_a_third_of_a_loops_passes(kind):
    backend, passes = watched(family(kind)[0])
    voter = Voter(backend, strategy=MajorityVote(2), max_tokens=16, seed=1, reasoning=False)
    prompts = [f"Question {i}" + "?" * i for i in range(8)]
    backend.load()
    passes.clear()
    loop = [[s.text for s in voter.ask(prompt).samples] for prompt in prompts]
    in_a_loop = len(passes)
    passes.clear()
    assert [[s.text for s in result.samples] for result in voter.ask_many(prompts)] == loop
    print(f"{kind}: {len(passes)} passes, against {in_a_loop} in a loop")
    assert len(passes) <= in_a_loop / 3


@pytest.mark.parametrize("ahead", [False, True], ids=["as on a CPU", "as on a GPU"])
def test_a_question_joins_padded_rows_as_soon_as_there_is_room(ahead, monkeypatch):
    monkeypatch.setattr(batch, "runs_ahead", lambda device: ahead)
    backend, shapes = watched(family("qwen3_next")[0], batch_size=4)
    backend.load()
    shapes.clear()
    batches = together(backend, *questions(4))
    assert max(rows for rows, _ in shapes) == 4
    as_alone(questions(4), batches, family("qwen3_next")[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("ignored", [None, "attention_mask", "position_ids"])
def test_a_model_that_ignores_the_padding_takes_questions_in_turn(ignored, dtype):
    model = family("ministral3")[0].to(dtype)
    model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, {k: v for k, v in kwargs.items() if k != ignored}),
        with_kwargs=True,
    )
    backend = tiny.backend(model)
    backend.load()
    assert backend.questions_at_once() == (1 if ignored else 32)


def test_a_prompt_that_leaves_an_unknown_state_in_the_cache_is_decoded_alone():
    model, _ = family("ministral3")

    def keep_a_state(module, args, kwargs, output):
        if kwargs["input_ids"].shape[1] > 40:
            cache = output.get("cache", output.get("past_key_values"))
            cache.layers[0].image = torch.ones(1, 4)

    model.register_forward_hook(keep_a_state, with_kwargs=True)
    backend, shapes = watched(model)
    asked = [{"text": text, "n": 1} for text in ("a", "b", "c" * 30)]
    backend.load()
    shapes.clear()
    batches = together(backend, *asked)
    assert max(rows for rows, _ in shapes) == 2
    as_alone(asked, batches, family("ministral3")[0])


@pytest.mark.parametrize("kind", SCALED)
def test_a_model_whose_queries_padding_would_scale_takes_questions_in_turn(kind):
    model = tiny.causal(kind, head_dim=8, **SCALED[kind])
    runner = Runner(model, owned=False)
    assert not runner.mixes
    assert worst_error(runner, model, QUESTIONS[3], steps=4, rounds=1) < TOLERANCE


def test_bamba_is_given_its_positions_without_the_fast_paths_too(monkeypatch):
    monkeypatch.setenv("VOTIVE_HF_FAST", "0")
    model, inputs = family("bamba")
    assert worst_error(Runner(model, owned=False), model, inputs, steps=2, rounds=1) < TOLERANCE


def test_short_questions_are_not_padded_to_a_very_long_one():
    backend, shapes = watched(tiny.causal("bloom"), context_window=4096)
    backend.load()
    shapes.clear()
    together(backend, {"text": "x" * 2000, "n": 1}, *({"text": c, "n": 1} for c in "abcdefgh"))
    assert next(rows for rows, length in shapes if length == 1) == 2


@pytest.mark.parametrize("fast", ["0", "1"])
def test_recurrent_states_stay_within_the_free_memory(monkeypatch, fast):
    monkeypatch.setenv("VOTIVE_HF_FAST", fast)
    wide = {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
    backend, shapes = watched(tiny.causal("qwen3_next", **{**TEXT["qwen3_next"], **wide}))
    state = 4 * 128 * 128 * 4  # heads, key width, value width, bytes; the keys take far less
    monkeypatch.setattr(devices, "free_bytes", lambda device: 20 * state)
    backend.load()
    shapes.clear()
    batches = together(backend, *({"text": c, "n": 12, "max_tokens": 3} for c in "ab"))
    assert [len(b.samples) for b in batches] == [12, 12]
    # Half of the memory is used, and a state is copied when rows fork.
    assert 1 < max(rows for rows, _ in shapes) <= 5
