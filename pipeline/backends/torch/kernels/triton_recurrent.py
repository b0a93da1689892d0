"""The CUDA form of `pipeline::recurrent`: batched matrix products around the kernels in `triton_cells.py`."""

from typing import Any

import torch
import triton
from torch import Tensor

from pipeline.backends.torch.kernels import triton_cells
from pipeline.backends.torch.operators.recurrent import GRU_AFTER, LSTM, CellSettings, Operands, gpu_stride
from pipeline.backends.torch.precision import uses_tf32


def settings_for(settings: CellSettings, size: int) -> dict[str, Any]:
    """The kernels' compile-time constants."""
    return settings._asdict() | {
        "size": size,
        "stride": gpu_stride(settings.kind, size),
        "tile": min(64, max(16, triton.next_power_of_2(size))),
        "precision": "tf32" if uses_tf32() else "ieee",
    }


def _launch(kernel: Any, tensors: list[Tensor], operands: Operands) -> None:
    """Launch a kernel of `triton_cells`. The first of `tensors` is [towers, steps, ...]."""
    _, _, weight, extra, schedule, settings = operands
    (towers, size, _), sequences = weight.shape, schedule.shape[1]
    if extra is None:
        extra = weight.new_zeros(towers, 3 * size if settings.kind == LSTM else size)
    arguments = *tensors, weight.contiguous(), extra.contiguous(), schedule.contiguous()
    if steps := tensors[0].shape[1]:
        grid = triton.cdiv(sequences, triton_cells.SEQUENCES.value), towers
        with torch.cuda.device_of(weight):
            kernel[grid](*arguments, sequences, steps, **settings_for(settings, size))


def forward(operands: Operands, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    x, input_weight, weight, _, schedule, settings = operands
    towers, size, _ = weight.shape
    gates = x.unflatten(0, (towers, len(x) // towers))
    if input_weight is not None:
        gates = gates @ input_weight if bias is None else torch.baddbmm(bias.unsqueeze(1), gates, input_weight)
    elif bias is not None:
        gates = gates + bias.unsqueeze(1)
    result = x.new_zeros(towers * schedule.shape[1], size) if settings.final else x.new_empty(len(x), size)
    saved = x.new_empty(len(x) * gpu_stride(settings.kind, size))
    _launch(triton_cells.forward, [gates.contiguous(), result, saved], operands)
    return result, saved


def backward(operands: Operands, gradient: Tensor, saved: Tensor, wants_x: bool) -> tuple[Tensor | None, ...]:
    x, input_weight, weight, extra, _, settings = operands
    (towers, size, width), steps = weight.shape, len(x) // len(weight)
    d_blocks, carried = x.new_empty(towers, steps, 4 * size), x.new_empty(towers, steps, 2 * size)
    _launch(triton_cells.backward, [d_blocks, carried, gradient.contiguous(), saved], operands)

    blocks = saved.view(towers, steps, gpu_stride(settings.kind, size)).split(size, 2)
    previous, d_gates = blocks[triton_cells.PREVIOUS.value].mT, d_blocks[..., :width]
    d_a, d_b, d_c, d_d = d_blocks.split(size, 2)
    if settings.kind == LSTM:
        d_weight, (old_cell, cell) = previous @ d_gates, blocks[-2:]
        peeped = [] if extra is None else [d_a * old_cell, d_b * old_cell, d_d * cell]
    else:
        d_candidate = previous @ d_d if settings.kind == GRU_AFTER else blocks[3].mT @ d_c
        d_weight, peeped = torch.cat([previous @ d_blocks[..., : 2 * size], d_candidate], 2), [d_d]
    d_extra = None if extra is None else torch.cat(peeped, 2).sum(1)
    d_input_weight = None if input_weight is None else x.unflatten(0, (towers, steps)).mT @ d_gates
    d_x = None
    if wants_x:
        d_x = (d_gates.contiguous() if input_weight is None else d_gates @ input_weight.mT).flatten(0, 1)
    return d_x, d_input_weight, d_weight, d_gates.sum(1), d_extra
