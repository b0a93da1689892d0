"""Copies all of a batch's tensors to the device as one pinned buffer, on a side stream."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from pipeline.backends.torch.placement import flatten, map_nested

ALIGNMENT = 64  # bytes; compiled kernels copy an input that is not aligned


@dataclass(frozen=True, eq=False)
class _Marked:
    tensor: Tensor


def mark_for_transfer(value: Any) -> Any:
    return map_nested(lambda each: _Marked(each) if isinstance(each, Tensor) else each, value)


@dataclass(frozen=True)
class Transfer:
    """Values whose tensors may still be on their way to the device."""

    _values: Sequence[Any]
    _buffer: Tensor | None = None
    _arrived: torch.cuda.Event | None = None

    def wait(self) -> Sequence[Any]:
        """The values. The current stream waits for them, and the host does not."""
        if self._arrived is not None and self._buffer is not None:
            stream = torch.cuda.current_stream(self._buffer.device)
            stream.wait_event(self._arrived)
            self._buffer.record_stream(stream)  # or its memory could be reused while the step still reads it
        return self._values


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def start_transfer(values: Sequence[Any], device: torch.device) -> Transfer:
    """Send the tensors that are marked. One that is already on a device, or needs a gradient, is moved by itself."""
    marked = [each for each in flatten(values) if isinstance(each, _Marked)]
    packed = [each for each in marked if each.tensor.is_cpu and not each.tensor.requires_grad]
    sizes = (-(-each.tensor.nbytes // ALIGNMENT) * ALIGNMENT for each in packed)
    *starts, total = accumulate(sizes, initial=0)
    offsets = dict(zip(packed, starts, strict=True))

    def view(buffer: Tensor, item: _Marked) -> Tensor:
        start, tensor = offsets[item], item.tensor
        return buffer[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)

    stream = _side_stream(device) if device.type == "cuda" else None
    with torch.cuda.stream(stream) if stream else nullcontext():
        staging = torch.empty(total, dtype=torch.uint8, pin_memory=stream is not None)
        for each in packed:
            view(staging, each).copy_(each.tensor)
        buffer = staging.to(device, non_blocking=True)

    def on_device(item: Any) -> Any:
        if not isinstance(item, _Marked):
            return item
        # Detached, so that torch.compile does not take it for a view whose base and offset must stay the same.
        return view(buffer, item).detach() if item in offsets else item.tensor.to(device)

    return Transfer(map_nested(on_device, values), buffer, stream.record_event() if stream else None)
