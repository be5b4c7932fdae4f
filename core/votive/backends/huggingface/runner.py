"""Runs a model: one prefill for a prompt, then rows that continue from it.

The rows here serve models that cannot mix questions. All start as the prompt's one row. A step
names each new row's parent, so a finished row is dropped by leaving it out, and a row forks by
being named twice.
"""

from __future__ import annotations

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor
from transformers import Cache, GradientCheckpointingLayer
from transformers.cache_utils import EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from votive.backends.huggingface import devices
from votive.backends.huggingface.prompting import Inputs
from votive.backends.huggingface.settings import fast_paths_enabled
from votive.errors import BackendError

if TYPE_CHECKING:
    from votive.backends.huggingface.fast.batched import BatchedRows
    from votive.backends.huggingface.fast.kv_cache import CachedPrompt
    from votive.backends.huggingface.fast.model import FastModel


Forward = Callable[..., tuple[Tensor, Any]]
"""Runs a model on keyword inputs, and gives the last position's logits and the cache."""


class Rows(ABC):
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._count = 1

    def step(self, parents: Sequence[Any], tokens: Tensor) -> Tensor:
        """Build row i from `parents[i]` plus `tokens[i]`, and return each row's next logits.

        A parent is a row's index or, at the first step, the prompt.
        """
        indexes = [parent if isinstance(parent, int) else 0 for parent in parents]
        if indexes != list(range(self._count)):
            self._select(devices.upload(indexes, self._device))
            self._count = len(indexes)
        return self._extend(tokens[:, None])

    @abstractmethod
    def _select(self, parents: Tensor) -> None: ...

    @abstractmethod
    def _extend(self, tokens: Tensor) -> Tensor: ...


class CachedRows(Rows):
    """Decodes with a cache of any kind. `carried` inputs are the same for all rows and steps."""

    def __init__(
        self, device: torch.device, forward: Forward, cache: Any, carried: dict[str, Tensor]
    ) -> None:
        super().__init__(device)
        self._forward, self._cache, self._carried = forward, cache, carried

    def _select(self, parents: Tensor) -> None:
        self._cache.reorder_cache(parents)

    def _extend(self, tokens: Tensor) -> Tensor:
        carried = {name: _for_all(value, len(tokens)) for name, value in self._carried.items()}
        logits, self._cache = self._forward(input_ids=tokens, cache=self._cache, **carried)
        return logits


class RecomputedRows(Rows):
    """Recomputes whole rows: at every step if the model has no cache, or else only once.

    The single recomputation is at `length`, where a model switches from short to long rotary
    frequencies, which invalidates every cached key.
    """

    def __init__(self, forward: Forward, prompt: Tensor, cache: Any, length: int | None) -> None:
        super().__init__(prompt.device)
        self._forward, self._tokens, self._cache, self._length = forward, prompt, cache, length

    def _select(self, parents: Tensor) -> None:
        self._tokens = self._tokens[parents]
        if self._cache is not None:
            self._cache.reorder_cache(parents)

    def _extend(self, tokens: Tensor) -> Tensor:
        self._tokens = torch.cat((self._tokens, tokens), dim=1)
        if self._cache is None or self._tokens.shape[1] == self._length:
            tokens, self._cache = self._tokens, None
        logits, self._cache = self._forward(input_ids=tokens, cache=self._cache)
        return logits


class EncoderDecoderRows(Rows):
    """Decodes rows that share one copy of the encoder's output, keys and values."""

    def __init__(self, forward: Forward, encoded: Tensor, cache: Any) -> None:
        super().__init__(encoded.device)
        self._forward, self._encoded = forward, encoded
        cross = copy.copy(cache.cross_attention_cache)
        cross.layers = [copy.copy(layer) for layer in cross.layers]
        self._cache: Any = EncoderDecoderCache(copy.deepcopy(cache.self_attention_cache), cross)

    def _select(self, parents: Tensor) -> None:
        self._cache.self_attention_cache.reorder_cache(parents)
        for layer in self._cache.cross_attention_cache.layers:
            if layer.is_initialized:
                layer.keys = _for_all(layer.keys, len(parents))
                layer.values = _for_all(layer.values, len(parents))

    def _extend(self, tokens: Tensor) -> Tensor:
        states: Any = _for_all(self._encoded, len(tokens))
        logits, _ = self._forward(
            decoder_input_ids=tokens, encoder_outputs=BaseModelOutput(states), cache=self._cache
        )
        return logits


def _for_all(tensor: Tensor, rows: int) -> Tensor:
    return tensor[:1].expand(rows, *tensor.shape[1:])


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

    def rows(self, prefill: CachedPrompt | Prefill, steps: int, replies: int) -> Rows | BatchedRows:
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


def rows_that_fit(prefill: Prefill, steps: int) -> int:
    """Estimate how many rows, each with a copy of the prompt, fit in half of the free memory."""
    cache = getattr(prefill.cache, "self_attention_cache", prefill.cache)
    per_token = sum(
        2 * keys[:, :, :1].nbytes
        for layer in getattr(cache, "layers", ())
        if isinstance(keys := getattr(layer, "keys", None), torch.Tensor) and keys.ndim == 4
    )
    tokens = steps + (prefill.length if prefill.encoded is None else 0)
    per_row = devices.row_bytes(per_token, prefill.logits.shape[-1], tokens)
    return max(1, devices.free_bytes(prefill.logits.device) // 2 // per_row)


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
