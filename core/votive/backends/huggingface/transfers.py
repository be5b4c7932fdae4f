"""Moves small values between the host and a device, without making the host wait on CUDA."""

from __future__ import annotations

from typing import Any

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
