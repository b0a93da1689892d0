"""`pipeline::recurrent`: an LSTM or a GRU over packed sequences, for one layer or for sibling towers.

With T towers, H the cell's size and G its count of gates:

    x             [T * steps, inputs]   each tower's steps in turn; G * H wide if there is no input weight
    input_weight  [T, inputs, G * H]
    weight        [T, H, G * H]
    bias          [T, G * H]
    extra         [T, 3 * H] peepholes of an LSTM, or [T, H] the candidate's bias of a GRU
    schedule      [3, sequences]        from `sequence_schedule`, the same for all towers
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pipeline.ir.ops.cells import Cell, GruCell, LstmCell

LSTM, GRU_AFTER, GRU_BEFORE = range(3)  # a GRU's reset comes after or before the recurrent product
ACTIVATIONS = ("tanh", "sigmoid", "relu")
LANES = 16  # floats in one of the CPU kernel's vectors


class CellSettings(NamedTuple):
    """A cell's options as integers, which the operator takes as a list."""

    kind: int
    act: int
    state_act: int
    sign: int  # of a GRU's update gate: 1 - sigmoid(x) is sigmoid(-x)
    reverse: int
    final: int  # the result has only each sequence's last output

    @classmethod
    def of(cls, cell: Cell, reverse: bool, final: bool) -> "CellSettings":
        act = ACTIVATIONS.index(cell.act)
        if isinstance(cell, LstmCell):
            return cls(LSTM, act, ACTIVATIONS.index(cell.state_act), 1, int(reverse), int(final))
        assert isinstance(cell, GruCell)
        kind = GRU_AFTER if cell.reset == "after" else GRU_BEFORE
        return cls(kind, act, 0, 1 if cell.update == "keeps" else -1, int(reverse), int(final))


class Operands(NamedTuple):
    """What the kernels read in both the forward and the backward pass."""

    x: Tensor
    input_weight: Tensor | None
    weight: Tensor
    extra: Tensor | None
    schedule: Tensor
    settings: CellSettings


def has_kernel(cell: Cell) -> bool:
    acts = [cell.act, cell.state_act] if isinstance(cell, LstmCell) else [cell.act]
    gated = isinstance(cell, LstmCell | GruCell) and cell.gate_act == "sigmoid"
    return gated and all(each in ACTIVATIONS for each in acts)


def sequence_schedule(lengths: Tensor) -> Tensor:
    """[3, sequences]: the number, the length and the first row of each sequence, longest first."""
    sorted_lengths, order = lengths.long().sort(descending=True, stable=True)
    starts = lengths.cumsum(0) - lengths
    return torch.stack([order, sorted_lengths, starts[order]])


def rounded(size: int) -> int:
    return -(-size // LANES) * LANES


def cpu_strides(inputs: int, size: int) -> tuple[int, int]:
    """The floats that the CPU kernel saves for a step: its input and states, and its gates."""
    states, gates = rounded(inputs) + 2 * rounded(size), 4 * rounded(size)
    # The extra vector keeps rows from falling on the same cache sets.
    return states + LANES * (states % 128 == 0), gates + LANES * (gates % 128 == 0)


def gpu_stride(kind: int, size: int) -> int:
    """The floats that the Triton kernel saves for a step."""
    return (8 if kind == LSTM else 6) * size


def _kernels(x: Tensor) -> Any:
    if x.is_cpu:
        from pipeline.backends.torch.kernels import cpu_recurrent

        return cpu_recurrent
    from pipeline.backends.torch.kernels import triton_recurrent

    return triton_recurrent


@torch.library.custom_op("pipeline::recurrent", mutates_args=(), device_types=("cpu", "cuda"))
def recurrent(
    x: Tensor,
    input_weight: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    extra: Tensor | None,
    schedule: Tensor,
    settings: list[int],
) -> tuple[Tensor, Tensor]:
    """The outputs [T * steps or T * sequences, H], and what the backward pass needs."""
    return _kernels(x).forward(Operands(x, input_weight, weight, extra, schedule, CellSettings(*settings)), bias)


@torch.library.custom_op("pipeline::recurrent_backward", mutates_args=(), device_types=("cpu", "cuda"))
def recurrent_backward(
    gradient: Tensor,
    saved: Tensor,
    x: Tensor,
    input_weight: Tensor | None,
    weight: Tensor,
    extra: Tensor | None,
    schedule: Tensor,
    settings: list[int],
    wants_x: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of x, the input weight, the weight, the bias and `extra`. One that is not needed is empty."""
    operands = Operands(x, input_weight, weight, extra, schedule, CellSettings(*settings))
    found = _kernels(x).backward(operands, gradient, saved, wants_x)
    return tuple(x.new_empty(0) if each is None else each for each in found)  # type: ignore[return-value]


@recurrent.register_fake
def _(x: Tensor, input_weight: Any, weight: Tensor, bias: Any, extra: Any, schedule: Tensor, settings: Any) -> Any:
    (towers, size, _), chosen = weight.shape, CellSettings(*settings)
    inputs = 0 if input_weight is None else input_weight.shape[1]
    stride = sum(cpu_strides(inputs, size)) if x.is_cpu else gpu_stride(chosen.kind, size)
    rows = towers * schedule.shape[1] if chosen.final else x.shape[0]
    return x.new_empty(rows, size), x.new_empty(x.shape[0] * stride + LANES * x.is_cpu)


@recurrent_backward.register_fake
def _(gradient: Any, saved: Any, x: Tensor, input_weight: Any, weight: Tensor, extra: Any, *rest: Any) -> Any:
    wants_x = rest[-1]
    like = x if wants_x else None, input_weight, weight, weight[:, 0], extra
    return tuple(x.new_empty(0 if each is None else each.shape) for each in like)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, input_weight, weight, _, extra, schedule, ctx.settings = inputs
    ctx.save_for_backward(output[1], x, input_weight, weight, extra, schedule)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, gradient: Tensor, _: None) -> tuple[Tensor | None, ...]:
    found = recurrent_backward(gradient, *ctx.saved_tensors, ctx.settings, ctx.needs_input_grad[0])
    return *(each if needed else None for each, needed in zip(found, ctx.needs_input_grad, strict=False)), None, None


recurrent.register_autograd(_backward, setup_context=_save)
for _device in ("cpu", "cuda"):
    recurrent.register_autocast(_device, torch.float32)
    recurrent_backward.register_autocast(_device, torch.float32)
