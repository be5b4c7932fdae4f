"""Makes an optimised replica of a model, which runs many questions in one forward pass."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, DynamicCache, PreTrainedConfig

from votive.backends.huggingface.devices import upload
from votive.backends.huggingface.fast.attention import (
    AttentionPlan,
    LockstepPlan,
    MixedPlan,
    Run,
    attend,
    current_plan,
    working_kernel,
)
from votive.backends.huggingface.fast.decode_layer import join_projections, simplify_layers
from votive.backends.huggingface.fast.kv_cache import (
    CachedPrompt,
    CachedPrompts,
    Layout,
    Segment,
    Slabs,
)
from votive.backends.huggingface.fast.matmul import can_pack, pack, transpose_if_faster


def can_replicate(model: torch.nn.Module) -> bool:
    """Return False if offloading or compiling has bound a `forward` to the original module."""
    return not any(
        "forward" in vars(module) or vars(module).get("_compiled_call_impl") is not None
        for module in model.modules()
    )


def replicate(model: torch.nn.Module) -> Any:
    """Return a copy in evaluation mode, with its own modules, hooks and configuration."""
    copies = {id(module): object.__new__(type(module)) for module in model.modules()}
    configs: dict[int, Any] = {}
    for module in model.modules():
        state = vars(copies[id(module)])
        for name, value in list(vars(module).items()):
            if isinstance(value, PreTrainedConfig):
                value = copy.deepcopy(value, configs)
            elif isinstance(value, dict | set):
                value = copy.copy(value)
            state[name] = value
        state["_modules"] = {name: copies.get(id(child)) for name, child in module._modules.items()}
        state["training"] = False
        if "rope_type" in state:
            # Rotary embeddings that adapt to the length rewrite their frequencies in place.
            state["_buffers"] = copy.deepcopy(state["_buffers"])
    return copies[id(model)]


_ATTENTION = "votive_batched"
# A long prompt is computed in parts, which bounds its memory and lets replies go on in between.
_PREFILL_TOKENS_ON_CPU = 256
_PREFILL_TOKENS_ON_ACCELERATOR = 2048
# Up to this many tokens in all, each row holds a copy of the prompt, which saves an attention call.
_COPIED_TOKENS = 320


class BatchedModel:
    """Runs a replica of a model whose attention reads segments. One caller at a time may use it."""

    def __init__(self, model: Any, *, owned: bool) -> None:
        AttentionInterface.register(_ATTENTION, attend)
        self.decoder = replicate(model)
        self.decoder.config._attn_implementation = _ATTENTION
        self.layout = _layout(model)
        self._owned = owned
        self.reset()

    def reset(self) -> None:
        """Forget every prompt. Those made before must not be used again."""
        # A user may train their model between questions, which would outdate a kept prompt.
        self.prompts = CachedPrompts(self.layout, keep_recent=self._owned)

    def prefill(self, prompts: Sequence[CachedPrompt], check: Callable[[], object] = bool) -> None:
        """Compute the next tokens of these prompts, in order. `check` is called in each layer."""
        on_cpu = self.layout.device.type == "cpu"
        room = _PREFILL_TOKENS_ON_CPU if on_cpu else _PREFILL_TOKENS_ON_ACCELERATOR
        runs: list[Run] = []
        tokens: list[int] = []
        reached: dict[Segment, int] = {}
        last_token: dict[CachedPrompt, int] = {}
        for prompt in dict.fromkeys(prompts):
            for segment, length in prompt.spans:
                begin = reached.get(segment, segment.filled)
                if (end := min(length, begin + room - len(tokens))) > begin:
                    runs.append(Run(segment, begin, end))
                    tokens += segment.tokens[begin:end]
                    reached[segment] = end
                    if segment.start + end == len(prompt.tokens):
                        last_token[prompt] = len(tokens) - 1
        self.prompts.slabs.compact()
        kept = upload(list(last_token.values()) or [0], self.layout.device)
        plan = MixedPlan(self.layout, runs, check)
        logits = self.forward(plan, runs, upload([tokens], self.layout.device), kept)[0]
        for prompt, row in zip(last_token, logits, strict=False):
            prompt.logits = row[None].clone()
        for segment, end in reached.items():
            segment.filled = end

    def forward(
        self, plan: AttentionPlan, runs: Sequence[Run], tokens: Tensor, kept: Tensor | int
    ) -> Tensor:
        positions = [s.start + s.shift + at for s, begin, end in runs for at in range(begin, end)]
        previous = current_plan.set(plan)
        try:
            output = self.decoder(
                input_ids=tokens,
                position_ids=upload(positions, self.layout.device).view(tokens.shape),
                logits_to_keep=kept,
                use_cache=False,
                return_dict=True,
            )
        finally:
            current_plan.reset(previous)
        logits: Tensor = output.logits.float()
        return logits

    def rows(self, first: CachedPrompt, replies: int) -> BatchedRows:
        """Start a batch for this many `replies`, which others may join."""
        return BatchedRows(self, copy_prompt=replies * len(first.tokens) <= _COPIED_TOKENS)


class BatchedRows:
    """Decodes rows of any prompts and lengths. A row holds only its reply's keys and values."""

    def __init__(self, model: BatchedModel, *, copy_prompt: bool) -> None:
        self._model, self._copy_prompt = model, copy_prompt
        self._slabs = Slabs(model.layout)
        self._rows: list[Segment] = []

    def step(self, parents: Sequence[Any], tokens: Tensor) -> Tensor:
        """Build row i from `parents[i]`, a row's index or a CachedPrompt, plus `tokens[i]`."""
        self._select(parents)
        self._slabs.place([(r, r, r.filled + 1) for r in self._rows if r.filled == r.slab.capacity])
        self._slabs.compact()
        self._model.prompts.slabs.compact()
        layout = self._model.layout
        rows = sorted(self._rows, key=lambda row: row.slot)
        if not (lockstep := LockstepPlan.suits(rows)):
            rows = self._rows
        if reordered := rows != self._rows:
            slots = upload([row.slot for row in self._rows], layout.device)
            tokens = tokens.index_copy(0, slots, tokens)
        runs = [Run(row, row.filled, row.filled + 1) for row in rows]
        plan = LockstepPlan(layout, rows) if lockstep else MixedPlan(layout, runs, bool)
        logits = self._model.forward(plan, runs, tokens[:, None], 1)[:, -1]
        for row in rows:
            row.filled += 1
        return logits[slots] if reordered else logits

    def _select(self, parents: Sequence[Any]) -> None:
        rows, copies, continued = [], [], set()
        copy_prompt, self._copy_prompt = self._copy_prompt and len(set(parents)) == 1, False
        for parent in parents:
            if isinstance(parent, CachedPrompt) and copy_prompt:
                row = Segment((), shift=parent.spans[-1].segment.shift)
                self._slabs.place([(row, row, len(parent.tokens) + 1)])
                row.extend(parent.spans)
            elif isinstance(parent, CachedPrompt):
                row = Segment(parent.spans, shift=parent.spans[-1].segment.shift)
                copies.append((row, row, 1))
            elif parent in continued:
                source = self._rows[parent]
                row = Segment(source.before, shift=source.shift)
                copies.append((row, source, source.filled + 1))
            else:
                row = self._rows[parent]
                continued.add(parent)
            rows.append(row)
        self._rows = rows
        self._slabs.place(copies)


def _layout(model: Any) -> Layout:
    config = model.config.get_text_config()
    heads = config.num_attention_heads
    width = config.hidden_size // heads
    # These two ignore such fields, if a checkpoint has them.
    stated = None if config.model_type in ("gpt2", "gpt_neox") else config
    embedding = model.get_input_embeddings().weight
    layers = DynamicCache(config=config).layers
    width = getattr(stated, "head_dim", None) or width
    return Layout(
        layers=config.num_hidden_layers,
        query_heads=heads,
        heads=getattr(stated, "num_key_value_heads", None) or heads,
        width=width,
        dtype=embedding.dtype,
        device=embedding.device,
        windows=tuple(getattr(layer, "sliding_window", None) for layer in layers),
        kernel=working_kernel(embedding.new_zeros(1, 1, 1, width)),
    )


# Each of these is tested against an uncached pass. Attention sinks, position biases, chunked masks
# and compressed keys are not computed here, so untested architectures are left out.
TEXT_MODELS = frozenset(
    {
        *("cohere", "gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama"),
        *("mistral", "mixtral", "olmo2", "phi", "phi3", "qwen2", "qwen2_moe", "qwen3"),
        *("qwen3_moe", "smollm3", "starcoder2"),
    }
)
VISION_MODELS = frozenset({"gemma3", "idefics3", "llava", "qwen2_vl", "smolvlm"})


def is_known(config: Any) -> bool:
    """Return whether this is a tested architecture, implemented by transformers itself."""
    text = config.get_text_config().model_type
    return (
        config.model_type in TEXT_MODELS | VISION_MODELS
        and (text in TEXT_MODELS or text == f"{config.model_type}_text")
        and type(config).__module__.startswith("transformers.models.")
    )


def optimise(model: Any, *, owned: bool, int8: bool = False) -> tuple[Any, BatchedModel | None]:
    """Optimise an `owned` model in place, or a replica of any other, which must be possible.

    Return it, and what runs many questions at once if the architecture is a tested one.
    """
    if not owned:
        model = replicate(model)
    known = is_known(model.config)
    # A joined or packed copy of a user's weights would double their memory and miss any training.
    if known and owned:
        join_projections(model)
    if known and owned and can_pack():
        pack(model, int8=int8)
    else:
        transpose_if_faster(model)
    batched = BatchedModel(model, owned=owned) if known else None
    if batched is not None and owned:
        simplify_layers(batched.decoder)
    return model, batched
