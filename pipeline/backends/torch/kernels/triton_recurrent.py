"""The CUDA form of `pipeline::recurrent`: batched matrix products around the kernels in `triton_cells.py`."""

from typing import Any

import torch
import triton
from torch import Tensor

from pipeline.backends.torch.kernels import triton_cells
from pipeline.backends.torch.operators.recurrent import GRU_AFTER, LSTM, CellSettings, Operands, gpu_stride
from pipeline.backends.torch.precision import uses_tf32


def settings_for(settings: CellSettings, size: int) -> dict[str, Any]:
    """What the kernels are compiled for."""
    return settings._asdict() | {
        "size": size,
        "stride": gpu_stride(settings.kind, size),
        "tile": min(64, max(16, triton.next_power_of_2(size))),
        "precision": "tf32" if uses_tf32() else "ieee",
    }


def _launch(kernel: Any, tensors: list[Tensor], operands: Operands) -> None:
    """The first of `tensors` is [towers, steps, ...]."""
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
    to_blocks, carried = x.new_empty(towers, steps, 4 * size), x.new_empty(towers, steps, 2 * size)
    _launch(triton_cells.backward, [to_blocks, carried, gradient.contiguous(), saved], operands)

    blocks = saved.view(towers, steps, gpu_stride(settings.kind, size)).split(size, 2)
    previous, to_gates = blocks[triton_cells.PREVIOUS.value].mT, to_blocks[..., :width]
    to_a, to_b, to_c, to_d = to_blocks.split(size, 2)
    if settings.kind == LSTM:
        to_weight, (old_cell, cell) = previous @ to_gates, blocks[-2:]
        peeped = [] if extra is None else [to_a * old_cell, to_b * old_cell, to_d * cell]
    else:
        to_candidate = previous @ to_d if settings.kind == GRU_AFTER else blocks[3].mT @ to_c
        to_weight, peeped = torch.cat([previous @ to_blocks[..., : 2 * size], to_candidate], 2), [to_d]
    to_extra = None if extra is None else torch.cat(peeped, 2).sum(1)
    to_input_weight = None if input_weight is None else x.unflatten(0, (towers, steps)).mT @ to_gates
    to_x = None
    if wants_x:
        to_x = (to_gates.contiguous() if input_weight is None else to_gates @ input_weight.mT).flatten(0, 1)
    return to_x, to_input_weight, to_weight, to_gates.sum(1), to_extra
