"""`pipeline::cudnn_recurrent`: a standard RNN, LSTM or GRU by cuDNN, in one direction or both.

It makes the two calls that `nn.LSTM` makes. That module cannot be used itself: with packed sequences it breaks
`torch.compile`'s graph, and on the meta device it loops over the steps.

`weights` has, for each direction, the input weight [inputs, G * H] and the recurrent one [H, G * H], then the bias if
there is one, and then a GRU's candidate bias. Rows are ordered by step, as in a `PackedSequence`.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pipeline.ir.ops.cells import Cell, GruCell, LstmCell

MODES = ("RNN_RELU", "RNN_TANH", "LSTM", "GRU")  # in the order of cuDNN's numbers
PER_DIRECTION = 4  # tensors of cuDNN's: two matrices, and a bias for each


def mode_of(cell: Cell) -> str:
    """cuDNN's name for a cell, or "" if it has none."""
    standard = Cell(cell.size, "relu"), Cell(cell.size), LstmCell(cell.size), GruCell(cell.size)
    return dict(zip(standard, MODES, strict=True)).get(cell, "")


class _Layout(NamedTuple):
    """Where cuDNN's tensors lie in its buffer."""

    offsets: list[int]
    shapes: list[torch.Size]
    floats: int

    def tensors(self, buffer: Tensor) -> list[Tensor]:
        places = zip(self.offsets, self.shapes, strict=True)
        return [buffer[offset : offset + shape.numel()].view(shape) for offset, shape in places]


@cache
def _layout(mode: str, inputs: int, size: int, directions: int, device: torch.device) -> _Layout:
    """cuDNN's layout, as `nn.RNNBase` gets it from cuDNN. Without cuDNN, the tensors lie end to end."""
    module = nn.RNNBase(mode, inputs, size, bidirectional=directions == 2, device="meta").to_empty(device=device)
    tensors = list(module.parameters())
    shapes, stored = [each.shape for each in tensors], tensors[0].untyped_storage().nbytes() // 4
    if stored > tensors[0].numel():
        return _Layout([int(each.storage_offset()) for each in tensors], shapes, stored)
    *offsets, floats = accumulate((each.numel() for each in tensors), initial=0)
    return _Layout(offsets, shapes, floats)


def _layout_for(weights: Sequence[Tensor], mode: str, directions: int) -> _Layout:
    return _layout(mode, weights[0].shape[0], weights[1].shape[0], directions, weights[0].device)


def _as_ours(theirs: Sequence[Tensor], count: int) -> list[Tensor]:
    """Views of cuDNN's tensors, or of their gradients, that match our `count` weights."""
    directions, views = len(theirs) // PER_DIRECTION, []
    for start in range(0, len(theirs), PER_DIRECTION):
        input_weight, weight, bias, recurrent_bias = theirs[start : start + PER_DIRECTION]
        candidate_bias = recurrent_bias[-weight.shape[1] :]  # the rest of that bias stays zero
        views += [input_weight.T, weight.T, bias, candidate_bias][: count // directions]
    return views


def _packed(weights: Sequence[Tensor], layout: _Layout) -> Tensor:
    """A new buffer with these weights."""
    buffer = weights[0].new_zeros(layout.floats)
    for view, weight in zip(_as_ours(layout.tensors(buffer), len(weights)), weights, strict=True):
        view.copy_(weight.detach())
    return buffer


def flatten_weights(weights: Sequence[Tensor], mode: str, directions: int) -> None:
    """Make the weights views of one buffer, so that no call has to pack them."""
    layout = _layout_for(weights, mode, directions)
    views = _as_ours(layout.tensors(_packed(weights, layout)), len(weights))
    for weight, view in zip(weights, views, strict=True):
        weight.data = view


def _buffer(weights: Sequence[Tensor], layout: _Layout) -> Tensor:
    """The buffer that the weights are views of, or else a new one."""
    if weights[0].untyped_storage().nbytes() == 4 * layout.floats:
        buffer = weights[0].detach().as_strided([layout.floats], [1], 0)
        views = _as_ours(layout.tensors(buffer), len(weights))
        if all(view.is_set_to(weight) for view, weight in zip(views, weights, strict=True)):
            return buffer
    return _packed(weights, layout)


def _arguments(
    x: Tensor, weights: Sequence[Tensor], counts: Tensor, mode: str, directions: int, train: bool
) -> dict[str, Any]:
    layout, size, batch_sizes = _layout_for(weights, mode, directions), weights[1].shape[0], counts.tolist()
    buffer, zeros = _buffer(weights, layout), x.new_zeros(directions, batch_sizes[0], size)
    return {
        "input": x.contiguous(), "weight": layout.tensors(buffer), "weight_stride0": PER_DIRECTION,
        "weight_buf": buffer, "hx": zeros, "cx": zeros if mode == "LSTM" else None, "mode": MODES.index(mode),
        "hidden_size": size, "proj_size": 0, "num_layers": 1, "batch_first": False, "dropout": 0.0, "train": train,
        "bidirectional": directions == 2, "batch_sizes": batch_sizes, "dropout_state": None,
    }  # fmt: skip


# `counts` stays on the host, which a CUDA graph cannot replay.
@torch.library.custom_op("pipeline::cudnn_recurrent", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def cudnn_recurrent(
    x: Tensor, weights: list[Tensor], counts: Tensor, mode: str, directions: int, train: bool
) -> tuple[Tensor, Tensor]:
    """The outputs [steps, directions * H], and cuDNN's reserve for the backward pass, which needs `train`."""
    if not len(x):
        return x.new_empty(0, directions * weights[1].shape[0]), x.new_empty(0, dtype=torch.uint8)
    output, _, _, reserve, _ = torch.ops.aten._cudnn_rnn(**_arguments(x, weights, counts, mode, directions, train))
    return output, reserve


@torch.library.custom_op("pipeline::cudnn_recurrent_backward", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def cudnn_recurrent_backward(
    gradient: Tensor,
    output: Tensor,
    reserve: Tensor,
    x: Tensor,
    weights: list[Tensor],
    counts: Tensor,
    mode: str,
    directions: int,
) -> tuple[Tensor, Tensor]:
    """The gradient of x, and those of the weights end to end, with each matrix transposed."""
    if not len(x):
        return x.new_empty(x.shape), x.new_zeros(sum(each.numel() for each in weights))
    d_x, _, _, d_weights = torch.ops.aten._cudnn_rnn_backward(
        **_arguments(x, weights, counts, mode, directions, train=True),
        output=output,
        grad_output=gradient,
        grad_hy=None,
        grad_cy=None,
        reserve=reserve.clone(),  # cuDNN overwrites it
        output_mask=[True, False, False, True],
    )
    return d_x, torch.cat([each.t().flatten() for each in _as_ours(d_weights, len(weights))])


@cudnn_recurrent.register_fake
def _(x: Tensor, weights: list[Tensor], counts: Tensor, mode: str, directions: int, train: bool) -> Any:
    reserved = 0 if x.is_meta else torch.library.get_ctx().new_dynamic_size()
    return x.new_empty(x.shape[0], directions * weights[1].shape[0]), x.new_empty(reserved, dtype=torch.uint8)


@cudnn_recurrent_backward.register_fake
def _(gradient: Tensor, output: Tensor, reserve: Tensor, x: Tensor, weights: list[Tensor], *_: Any) -> Any:
    return x.new_empty(x.shape), x.new_empty(sum(each.numel() for each in weights))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weights, counts, ctx.mode, ctx.directions, _ = inputs
    ctx.save_for_backward(*output, x, counts, *weights)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, gradient: Tensor, _: None) -> tuple[Any, ...]:
    output, reserve, x, counts, *weights = ctx.saved_tensors
    d_x, joined = cudnn_recurrent_backward(gradient, output, reserve, x, weights, counts, ctx.mode, ctx.directions)
    parts = joined.split([each.numel() for each in weights])
    d_weights = [part.view(each.shape[::-1]).t() for part, each in zip(parts, weights, strict=True)]
    return d_x, d_weights, None, None, None, None


cudnn_recurrent.register_autograd(_backward, setup_context=_save)
