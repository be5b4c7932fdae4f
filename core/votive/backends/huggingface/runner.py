"""Runs a model: one prefill for a prompt, then rows that continue from it."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor
from transformers import Cache, GradientCheckpointingLayer

from votive.backends.huggingface.decoding import (
    CachedRows,
    EncoderDecoderRows,
    RecomputedRows,
    Rows,
)
from votive.backends.huggingface.prompting import Inputs
from votive.backends.huggingface.settings import fast_paths_enabled
from votive.errors import BackendError

if TYPE_CHECKING:
    from votive.backends.huggingface.fast.batched import BatchedRows
    from votive.backends.huggingface.fast.model import FastModel
    from votive.backends.huggingface.fast.shared_prompt import Prompt

Group = Literal["usual", "long"]
"""Questions of one group can share a batch. A "long" one needs other rotary frequencies."""


class Cancelled(Exception):
    """The caller cancelled the draw during its prefill."""


@dataclass(frozen=True, eq=False)
class Prefill:
    """Holds the model's state after reading a prompt. Decoding never changes it."""

    inputs: Inputs
    logits: Tensor
    """Holds the logits of the reply's first token, as one row."""
    cache: Any
    encoded: Tensor | None = None
    """The output of an encoder-decoder model's encoder."""
    offset: Tensor | None = None
    """Holds the position shift that images cause in Qwen-VL and similar models."""

    @property
    def length(self) -> int:
        return int(self.inputs["input_ids"].shape[1])


class Runner:
    """Runs a loaded model for one caller at a time, under `torch.inference_mode`.

    Only an `owned` model is changed. Any other is run through a replica, or else just as it is.
    """

    def __init__(self, model: Any, *, owned: bool, int8: bool = False) -> None:
        fast = _optimised(model, owned=owned, int8=int8)
        if int8 and not (fast and fast.is_int8):
            raise BackendError(
                "dtype='int8' needs an x86 CPU, the fast paths, and an architecture that batches "
                f"questions. This is {model.config.model_type} on {_input_device(model)}. Leave "
                "dtype out, or give a quantization_config in model_kwargs.",
                fatal=True,
            )
        self._may_add_hooks = owned or fast is not None
        self.batched = None if fast is None else fast.batched
        model = model if fast is None else fast.model
        self.vocabulary: int = model.config.get_text_config(decoder=True).vocab_size
        self.model: Any = model
        self.device: torch.device = _input_device(model)
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._parameters = inspect.signature(base.forward).parameters
        # Code that comes with a checkpoint may still use the older name.
        self._cache_name = "past_key_values" if "past_key_values" in self._parameters else "cache"

    def group(self, length: int, steps: int) -> Group | None:
        """Return the group of a prompt of this length, or None if it must be decoded alone."""
        if self.batched is None:
            return None
        # These models choose their frequencies by the longest row, which must not be another's.
        config = self.model.config.get_text_config()
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "dynamic" and length + steps > config.max_position_embeddings:
            return None
        if rope.get("rope_type") == "longrope":
            last_short = rope["original_max_position_embeddings"]
            if length + steps > last_short:
                return "long" if length > last_short else None
        return "usual"

    def prefills_in_parts(self, group: Group | None) -> bool:
        """Return whether `open` leaves the work to `batched.prefill`."""
        return group == "usual" and not hasattr(self.model.config, "vision_config")

    def open(
        self,
        inputs: Inputs,
        steps: int,
        cancelled: Callable[[], bool] = bool,
        *,
        borrow: bool = True,
    ) -> Prompt | Prefill:
        """Return the state from which replies of up to `steps` tokens continue."""
        tokens = inputs["input_ids"][0].tolist()
        group = self.group(len(tokens), steps)
        if self.batched is None or group is None:
            return self._prefill(inputs, cancelled)
        if self.prefills_in_parts(group):
            return self.batched.prompts.of_text(tokens, steps, borrow=borrow)
        whole = self._prefill(inputs, cancelled)
        shift = 0 if whole.offset is None else int(whole.offset)
        return self.batched.prompts.of_cache(tokens, whole.cache, whole.logits, shift)

    def _prefill(self, inputs: Inputs, cancelled: Callable[[], bool]) -> Prefill:
        if self.model.training:
            raise BackendError(
                "The model is in training mode, where dropout spoils its replies. Call its eval().",
                fatal=True,
            )
        inputs = {name: self._placed(value) for name, value in inputs.items()}
        if self.model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = self._decoder_start()
        _set_offset(self.model, None)
        with self._interruptible(cancelled):
            output = self._run(self.model, **inputs)
        logits, cache = self._results(output)
        offsets = (module.rope_deltas for module in _with_offset(self.model))
        return Prefill(
            {
                name: inputs[name]
                for name in ("input_ids", "cross_attention_mask")
                if name in inputs
            },
            logits.clone(),
            cache,
            getattr(output, "encoder_last_hidden_state", None),
            next(offsets, None),
        )

    def rows(self, prefill: Prompt | Prefill, steps: int, replies: int) -> Rows | BatchedRows:
        """Return the rows for what `open` gave, for `replies` of up to `steps` tokens."""
        if not isinstance(prefill, Prefill):
            assert self.batched is not None
            return self.batched.rows(prefill, replies)
        forward = partial(self._forward, self.model)
        if prefill.encoded is not None:
            return EncoderDecoderRows(forward, prefill.encoded, prefill.cache)
        _set_offset(self.model, prefill.offset)
        cache, outdated_at = copy.deepcopy(prefill.cache), self._outdated_at(prefill, steps)
        if cache is None or outdated_at is not None:
            return RecomputedRows(forward, prefill.inputs["input_ids"], cache, outdated_at)
        # A reply sees the images that the prompt's last token sees.
        mask = prefill.inputs.get("cross_attention_mask")
        carried = {} if mask is None else {"cross_attention_mask": mask[:, -1:]}
        return CachedRows(self.device, forward, cache, carried)

    def _forward(self, model: Any, **inputs: Any) -> tuple[Tensor, Any]:
        return self._results(self._run(model, **inputs))

    def _run(self, model: Any, cache: Any = None, **inputs: Any) -> Any:
        if cache is not None:
            inputs[self._cache_name] = cache
        if "logits_to_keep" in self._parameters:
            inputs["logits_to_keep"] = 1
        return model(**inputs, use_cache=True, return_dict=True)

    def _results(self, output: Any) -> tuple[Tensor, Any]:
        cache = output.get(self._cache_name)
        return output.logits[:, -1].float(), cache if isinstance(cache, Cache) else None

    def _placed(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return value.to(self.device, self.model.dtype if value.is_floating_point() else None)

    def _decoder_start(self) -> Tensor:
        settings = self.model.generation_config
        start = settings.decoder_start_token_id
        tokens = [settings.bos_token_id if start is None else start, settings.forced_bos_token_id]
        return torch.tensor([[t for t in tokens if t is not None]], device=self.device)

    def _outdated_at(self, prefill: Prefill, steps: int) -> int | None:
        """Return the length at which the rotary frequencies change, if a reply can reach it."""
        config = self.model.config
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") != "longrope" or hasattr(config, "vision_config"):
            return None
        last_short: int = rope["original_max_position_embeddings"]
        return last_short + 1 if prefill.length <= last_short < prefill.length + steps else None

    @contextmanager
    def _interruptible(self, cancelled: Callable[[], bool]) -> Iterator[None]:
        """Check for cancellation before each layer, as a long prompt can take minutes."""

        def raise_if_cancelled(*_: object) -> None:
            if cancelled():
                raise Cancelled

        with ExitStack() as hooks:
            for module in self.model.modules() if self._may_add_hooks else ():
                if isinstance(module, GradientCheckpointingLayer):
                    hooks.enter_context(module.register_forward_pre_hook(raise_if_cancelled))
            yield


def mixes_questions(config: Any) -> bool:
    """Return whether this architecture can decode several questions in one batch."""
    if not fast_paths_enabled():
        return False
    from votive.backends.huggingface.fast.model import is_known

    return is_known(config)


def _optimised(model: Any, *, owned: bool, int8: bool) -> FastModel | None:
    if not fast_paths_enabled():
        return None
    from votive.backends.huggingface.fast.model import optimise

    return optimise(model, owned=owned, int8=int8)


def _input_device(model: Any) -> torch.device:
    device: torch.device = model.get_input_embeddings().weight.device
    # Offloaded weights have no device until their hook fetches them, and it moves the inputs too.
    return torch.device("cpu") if device.type == "meta" else device


def _with_offset(model: Any) -> list[Any]:
    return [module for module in model.modules() if "rope_deltas" in vars(module)]


def _set_offset(model: Any, offset: Tensor | None) -> None:
    """Restore a prompt's position offset, since the model keeps only the latest prompt's."""
    for module in _with_offset(model):
        module.rope_deltas = offset
