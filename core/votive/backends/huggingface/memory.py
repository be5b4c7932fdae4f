"""Estimates how many rows fit in memory, and recognises out-of-memory errors."""

from __future__ import annotations

from pathlib import Path

import psutil
import torch

from votive.backends.huggingface.runner import Prefill

# Past these sizes a batch is no faster for each row, and only delays the first finished sample.
_MAX_ROWS_ON_CPU = 128
_MAX_ROWS_ON_ACCELERATOR = 256
# The logits, and the copies of them that sampling makes.
_LOGIT_COPIES = 4
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def most_rows(device: torch.device) -> int:
    return _MAX_ROWS_ON_CPU if device.type == "cpu" else _MAX_ROWS_ON_ACCELERATOR


def row_bytes(token_bytes: int, vocabulary: int, tokens: int) -> int:
    """Estimate the memory of one row. Its cache is copied when it grows, and when it forks."""
    return 2 * token_bytes * tokens + _LOGIT_COPIES * vocabulary * torch.float32.itemsize


def rows_that_fit(prefill: Prefill, steps: int) -> int:
    """Estimate how many rows, each with a copy of the prompt, fit in half of the free memory."""
    cache = getattr(prefill.cache, "self_attention_cache", prefill.cache)
    per_token = sum(
        2 * keys[:, :, :1].nbytes
        for layer in getattr(cache, "layers", ())
        if isinstance(keys := getattr(layer, "keys", None), torch.Tensor) and keys.ndim == 4
    )
    tokens = steps + (prefill.length if prefill.encoded is None else 0)
    per_row = row_bytes(per_token, prefill.logits.shape[-1], tokens)
    return max(1, free_bytes(prefill.logits.device) // 2 // per_row)


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    free = int(psutil.virtual_memory().available)
    try:
        # A container that passes its limit is killed, with no error to catch.
        return min(
            free, int(_CONTAINER_LIMIT.read_text()) - int(psutil.Process().memory_info().rss)
        )
    except (OSError, ValueError):
        return free


def is_out_of_memory(error: BaseException) -> bool:
    """Recognise an out-of-memory error, by its message too, as only CUDA has a class for it."""
    signs = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        sign in str(error) for sign in signs
    )
