"""Moves values to and from a device without making the host wait, and measures its memory."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor


def upload(values: Any, device: torch.device, dtype: torch.dtype = torch.long) -> Tensor:
    """Return a list or an array as a tensor on `device`."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if device.type == "cpu" else tensor.to(device)


class Download:
    """Starts to copy tensors to the host. `result` waits for them, but not for any later work."""

    def __init__(self, *tensors: Tensor) -> None:
        self._tensors, self._copied = tensors, None
        if tensors[0].is_cuda:
            self._tensors = tuple(tensor.to("cpu", non_blocking=True) for tensor in tensors)
            self._copied = torch.cuda.current_stream(tensors[0].device).record_event()

    def result(self) -> list[list[Any]]:
        if self._copied is not None:
            self._copied.synchronize()
        return [tensor.tolist() for tensor in self._tensors]


# The logits, and the copies of them that sampling makes.
_LOGIT_COPIES = 4
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def row_bytes(cache_bytes: int, vocabulary: int) -> int:
    """Estimate the memory of one row. Its cache is copied when it grows, and when it forks."""
    return 2 * cache_bytes + _LOGIT_COPIES * vocabulary * torch.float32.itemsize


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
