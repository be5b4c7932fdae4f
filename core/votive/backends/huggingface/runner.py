"""Runs a model: one prefill for a prompt, then the kind of rows that suits it."""

from __future__ import annotations

import inspect
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor
from transformers import Cache, GradientCheckpointingLayer

from votive.backends.huggingface.prompting import Inputs
from votive.backends.huggingface.rows import (
    CachedRows,
    EncoderDecoderRows,
    PaddedRows,
    Prefill,
    Rows,
)
from votive.backends.huggingface.settings import fast_paths_enabled
from votive.errors import BackendError

if TYPE_CHECKING:
    from votive.backends.huggingface.fast.batched import BatchedModel, BatchedRows
    from votive.backends.huggingface.fast.kv_cache import CachedPrompt

_log = logging.getLogger("votive")
# Padding is tried on a short prompt, the same with its next token, and a long one.
_TRIAL_LENGTHS = (5, 6, 32)
# These would pass that trial, and go wrong only after thousands of tokens: two scale their queries
# by a position that counts the padding, and Moshi's mask lacks its cache's window.
_NEVER_PADDED = ("llama4_text", "inkling_text", "moshi")
# These decoders cannot continue from their cache with only the newest token.
_NEVER_CACHED = ("cpmant", "prophetnet")
# This puts every new token at position 0, unless it is given positions, as padded rows are.
_ALWAYS_PADDED = ("bamba",)

Group = Literal["usual", "long"]
"""Questions of one group can share a batch. A "long" one needs other rotary frequencies."""


class Cancelled(Exception):
    """The caller cancelled the draw during its prefill."""


class Runner:
    """Runs a loaded model for one caller at a time, under `torch.inference_mode`.

    Only an `owned` model is changed. Any other is run through a replica, or else just as it is.
    """

    def __init__(self, model: Any, *, owned: bool, int8: bool = False) -> None:
        self._may_add_hooks, is_int8 = owned, False
        self.batched: BatchedModel | None = None
        if fast_paths_enabled():
            from votive.backends.huggingface.fast.batched import can_replicate, optimise
            from votive.backends.huggingface.fast.matmul import Int8Linear

            if can_replicate(model):
                model, self.batched = optimise(model, owned=owned, int8=int8)
                self._may_add_hooks = True
                is_int8 = any(type(module) is Int8Linear for module in model.modules())
        if int8 and not is_int8:
            raise BackendError(
                "dtype='int8' needs an x86 CPU, the fast paths, and an architecture that batches "
                f"questions. This is {model.config.model_type} on {_input_device(model)}. Leave "
                "dtype out, or give a quantization_config in model_kwargs.",
                fatal=True,
            )
        self.vocabulary: int = model.config.get_text_config(decoder=True).vocab_size
        self.model: Any = model
        self.device: torch.device = _input_device(model)
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._parameters = inspect.signature(base.forward).parameters
        # Code that comes with a checkpoint may still use the older name.
        self._cache_name = "past_key_values" if "past_key_values" in self._parameters else "cache"
        self.mixes = self.batched is not None or (may_mix(model.config) and self._pads_exactly())
        """Whether questions can share a batch: through `batched`, or else with padding."""

    def group(self, length: int, steps: int) -> Group | None:
        """Return the group of a prompt of this length, or None if it must be decoded alone."""
        if not self.mixes:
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
        is_text = not hasattr(self.model.config, "vision_config")
        return self.batched is not None and group == "usual" and is_text

    def open(
        self,
        inputs: Inputs,
        steps: int,
        cancelled: Callable[[], bool] = bool,
        *,
        borrow: bool = True,
    ) -> CachedPrompt | Prefill:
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
            output = self._run(**inputs)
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

    def rows(
        self, prefill: CachedPrompt | Prefill, steps: int, replies: int
    ) -> Rows | PaddedRows | BatchedRows:
        """Return the rows for what `open` gave, for `replies` of up to `steps` tokens."""
        if not isinstance(prefill, Prefill):
            assert self.batched is not None
            return self.batched.rows(prefill, replies)
        if prefill.encoded is not None:
            return EncoderDecoderRows(self._forward, prefill.encoded, prefill.cache)
        mixes = self.group(prefill.length, steps) is not None
        if prefill.can_pad and (mixes or self.model.config.model_type in _ALWAYS_PADDED):
            return PaddedRows(self.device, self._forward)
        _set_offset(self.model, prefill.offset)
        return CachedRows(self._forward, prefill, self._outdated_at(prefill, steps))

    @torch.inference_mode()
    def _pads_exactly(self) -> bool:
        """Try a padded row against a plain pass, as some models ignore masks or positions."""
        tokens = torch.linspace(10, self.vocabulary // 4, _TRIAL_LENGTHS[-1]).long()[None]
        try:
            short, plain, long = (
                self._prefill({"input_ids": tokens[:, :length]}, bool) for length in _TRIAL_LENGTHS
            )
            if not short.can_pad:
                return False
            following = plain.inputs["input_ids"][0, -1].repeat(2)
            padded = PaddedRows(self.device, self._forward).step([short, long], following)[:1]
        except Exception:
            _log.debug("The model failed on padded rows, so questions take turns.", exc_info=True)
            return False
        # Rounding leaves the first half of the digits alone, and a wrong mask or position does not.
        tolerance = torch.finfo(self.model.dtype).eps ** 0.5
        return bool((padded - plain.logits).std() <= tolerance * plain.logits.std())

    def _forward(self, **inputs: Any) -> tuple[Tensor, Any]:
        if "position_ids" not in self._parameters:
            inputs.pop("position_ids", None)
        return self._results(self._run(**inputs))

    def _run(self, cache: Any = None, **inputs: Any) -> Any:
        if cache is not None:
            inputs[self._cache_name] = cache
        if "logits_to_keep" in self._parameters:
            inputs["logits_to_keep"] = 1
        return self.model(**inputs, use_cache=True, return_dict=True)

    def _results(self, output: Any) -> tuple[Tensor, Any]:
        config, cache = self.model.config, output.get(self._cache_name)
        if config.model_type in _NEVER_CACHED and not config.is_encoder_decoder:
            cache = None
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

        thread = threading.current_thread()

        def raise_if_cancelled(*_: object) -> None:
            # A process that is forked meanwhile keeps these hooks.
            if threading.current_thread() is thread and cancelled():
                raise Cancelled

        with ExitStack() as hooks:
            for module in self.model.modules() if self._may_add_hooks else ():
                if isinstance(module, GradientCheckpointingLayer):
                    hooks.enter_context(module.register_forward_pre_hook(raise_if_cancelled))
            yield


def may_mix(config: Any) -> bool:
    """Return whether questions may share a batch, as far as the configuration can tell."""
    return (
        fast_paths_enabled()
        and not config.is_encoder_decoder
        and type(config).__module__.startswith("transformers.models.")
        and config.get_text_config().model_type not in _NEVER_PADDED
    )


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
