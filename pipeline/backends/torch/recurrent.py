"""Recurrent cells on torch: by cuDNN, by a kernel of ours, or step by step."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor

from pipeline.backends.torch.network import TorchNetworkOps
from pipeline.backends.torch.operators import cudnn
from pipeline.backends.torch.operators.recurrent import CellSettings, has_kernel, recurrent, sequence_schedule
from pipeline.backends.torch.placement import is_gpu, never_compiled
from pipeline.backends.torch.precision import uses_tf32
from pipeline.backends.torch.self_test import gpu_kernels_are_on, passes_self_test, random_operands
from pipeline.compiler.passes.bidirectional import DIRECTIONS, Bidirectional, recurrent_layer, weights_of
from pipeline.ir.graph import Node
from pipeline.ir.ops import Ops
from pipeline.ir.ops.cells import Cell, CellWeights, GruCell, LstmCell

KERNEL_STEPS = 256  # a CPU batch with fewer steps is not worth loading numba for
CUDNN_ROLES = ("input_weight", "weight", "bias", "candidate_bias")
SELF_TEST_LENGTHS = (3, 0, 5, *(1, 2) * 8)  # more than one Triton program takes


class TorchRecurrentOps(TorchNetworkOps):
    def recur(
        self, cell: Cell, x: Tensor, lengths: Tensor, weights: CellWeights, reverse: bool, final: bool = False
    ) -> Tensor:
        """`Ops.recur`. Sibling towers stack their weights, and concatenate their sequences in x."""
        own = lengths if self.towers == 1 else self.slice(lengths, 0, self.size(lengths) // self.towers)
        if self._uses_cudnn(cell, weights, directions=1):
            states = self.recur_by_cudnn(cell, x, own, [weights], reverse)
            return self.segment_reduce("first" if reverse else "last", states, lengths) if final else states
        if self._uses_kernel(cell, reverse, final):
            return self.recur_by_kernel(cell, x, own, weights, reverse, final)
        return self.on_device(_step_by_step, x, _as_list(weights), cell, reverse, final, lengths=own)

    def recur_bidirectional(
        self, cell: Cell, x: Tensor, lengths: Tensor, forward: CellWeights, reverse: CellWeights
    ) -> Sequence[Tensor]:
        if not self._uses_cudnn(cell, forward, directions=2):
            return super().recur_bidirectional(cell, x, lengths, forward, reverse)
        states = self.recur_by_cudnn(cell, x, lengths, [forward, reverse], reverse=False)
        return self.split(states, [cell.size] * 2, 1)

    def recur_by_cudnn(
        self, cell: Cell, x: Tensor, lengths: Tensor, directions: Sequence[CellWeights], reverse: bool
    ) -> Tensor:
        order, back, counts = self.unpack(self.on_host(_time_major_order, lengths, reverse), 3)
        weights = [each for direction in directions for each in _as_list(direction) if each is not None]
        by_step = self.gather(x, order)
        states = self.on_device(_cudnn, by_step, weights, cudnn.mode_of(cell), len(directions), counts=counts)
        return self.gather(states, back)

    def recur_by_kernel(
        self, cell: Cell, x: Tensor, lengths: Tensor, weights: CellWeights, reverse: bool, final: bool
    ) -> Tensor:
        schedule = self.on_host(sequence_schedule, lengths)
        settings = list(CellSettings.of(cell, reverse, final))
        if is_gpu(self.device):
            return self.on_device(_kernel, x, _as_list(weights), schedule, settings)
        return self.on_device(_cpu_kernel, x, _as_list(weights), schedule, settings, cell=cell, lengths=lengths)

    def _uses_cudnn(self, cell: Cell, weights: CellWeights, directions: int) -> bool:
        is_standard = cudnn.mode_of(cell) and weights.input is not None and weights.peepholes is None
        if not (is_standard and self.towers == 1 and self.optimize and self.dtype == torch.float32):
            return False
        return gpu_kernels_are_on(self.device) and _cudnn_works(cell, directions, self.device)

    def _uses_kernel(self, cell: Cell, reverse: bool, final: bool) -> bool:
        if not (self.optimize and self.dtype == torch.float32 and has_kernel(cell)):
            return False
        if not is_gpu(self.device):
            return True
        return gpu_kernels_are_on(self.device) and _triton_works(cell, reverse, final, self.device, uses_tf32())


def _as_list(weights: CellWeights) -> list[Any]:
    return [getattr(weights, field.name) for field in fields(weights)]


def _time_major_order(lengths: Tensor, reverse: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The order of rows in a `PackedSequence`, the inverse permutation, and the batch size at each step."""
    _, sorted_lengths, first = sequence_schedule(lengths)
    step = torch.arange(int(sorted_lengths[0]) if len(lengths) else 0).unsqueeze(1)
    live = step < sorted_lengths  # [steps, sequences]
    order = (first + (sorted_lengths - 1 - step if reverse else step))[live]
    back = torch.empty_like(order).scatter_(0, order, torch.arange(len(order)))
    return order, back, live.sum(1)


def _cudnn(x: Tensor, weights: list[Tensor], mode: str, directions: int, counts: Tensor) -> Tensor:
    return cudnn.cudnn_recurrent(x.float(), weights, counts, mode, directions, torch.is_grad_enabled())[0]


def _kernel(x: Tensor, weights: list[Any], schedule: Tensor, settings: list[int]) -> Tensor:
    if weights[1].ndim == 2:
        weights = [None if each is None else each.unsqueeze(0) for each in weights]
    input_weight, weight, bias, peepholes, candidate_bias = weights
    extra = candidate_bias if peepholes is None else peepholes
    return recurrent(x.float(), input_weight, weight, bias, extra, schedule, settings)[0]


def _cpu_kernel(
    x: Tensor, weights: list[Any], schedule: Tensor, settings: list[int], cell: Cell, lengths: Tensor
) -> Tensor:
    if torch.compiler.is_dynamo_compiling() or len(x) >= KERNEL_STEPS:
        return _kernel(x, weights, schedule, settings)
    chosen = CellSettings(*settings)
    return _step_by_step(x, weights, cell, bool(chosen.reverse), bool(chosen.final), lengths=lengths)


@never_compiled
def _step_by_step(x: Tensor, tensors: list[Any], cell: Cell, reverse: bool, final: bool, lengths: Tensor) -> Tensor:
    """Run `cell.step` in a loop. A sequence leaves the batch when it ends, and towers step together, stacked."""
    recurrent_weight = tensors[1]
    ops = cast(Ops, TorchRecurrentOps(x.device, recurrent_weight.dtype, training=False))
    order, back, counts = _time_major_order(lengths, reverse)
    if recurrent_weight.ndim == 3:
        x, lengths = x.unflatten(0, (len(recurrent_weight), -1)), lengths.repeat(len(recurrent_weight))
        tensors = [each.unsqueeze(1) if each is not None and each.ndim == 2 else each for each in tensors]
    weights = CellWeights(*tensors)
    steps = weights.project(ops, ops.gather(x, order, -2)).split(counts.tolist() or [0], -2)
    state = [steps[0].new_zeros(*steps[0].shape[:-1], cell.size)] * cell.states
    outputs = []
    for step in steps:
        live = step.shape[-2]
        state = cell.step(ops, step, [each[..., :live, :] for each in state], weights)
        outputs.append(state[0])
    by_step = torch.cat(outputs, -2)  # [steps, size] or [towers, steps, size]
    states = ops.gather(by_step, back, -2).flatten(0, -2)
    return ops.segment_reduce("first" if reverse else "last", states, lengths) if final else states


def _self_test_shapes(cell: Cell, *towers: int) -> list[tuple[int, ...] | None]:
    """The shapes of a cell's weights, for an input of 5 values. Only towers get peepholes."""
    width = cell.gates * cell.size
    peepholes = (*towers, 3 * cell.size) if towers and isinstance(cell, LstmCell) else None
    candidate_bias = (*towers, cell.size) if isinstance(cell, GruCell) and cell.reset == "after" else None
    return [(*towers, 5, width), (*towers, cell.size, width), (*towers, width), peepholes, candidate_bias]


@cache
def _triton_works(cell: Cell, reverse: bool, final: bool, device: torch.device, tf32: bool) -> bool:
    """Whether the kernel passes its self-test. Triton compiles one for each value of these arguments."""
    lengths, ops = torch.tensor(SELF_TEST_LENGTHS), TorchRecurrentOps(device, torch.float32, training=True)
    return passes_self_test(
        "Triton's recurrent kernel",
        device,
        random_operands([(2 * sum(SELF_TEST_LENGTHS), 5), *_self_test_shapes(cell, 2)]),
        kernel=lambda x, *weights: ops.recur_by_kernel(cell, x, lengths, CellWeights(*weights), reverse, final),
        reference=lambda x, *weights: _step_by_step(x, weights, cell, reverse, final, lengths),
    )


@cache
def _cudnn_works(cell: Cell, directions: int, device: torch.device) -> bool:
    lengths, ops = torch.tensor(SELF_TEST_LENGTHS), TorchRecurrentOps(device, torch.float32, training=True)
    shapes = _self_test_shapes(cell)

    def by_direction(weights: Sequence[Any]) -> list[Sequence[Any]]:
        return [weights[: len(shapes)], weights[len(shapes) :]][:directions]

    def kernel(x: Tensor, *weights: Any) -> Tensor:
        return ops.recur_by_cudnn(cell, x, lengths, [CellWeights(*each) for each in by_direction(weights)], False)

    def reference(x: Tensor, *weights: Any) -> Tensor:
        each_way = enumerate(by_direction(weights))
        return torch.cat([_step_by_step(x, each, cell, bool(reverse), False, lengths) for reverse, each in each_way], 1)

    operands = random_operands([(sum(SELF_TEST_LENGTHS), 5), *shapes * directions])
    return passes_self_test("cuDNN's recurrent kernel", device, operands, kernel, reference)


def fits_cudnn(node: Node) -> bool:
    layer, roles = recurrent_layer(node), {role.rpartition(".")[2] for role in node.parameters}
    return bool(layer and cudnn.mode_of(layer.formula) and "input_weight" in roles and roles.issubset(CUDNN_ROLES))


def flatten_cudnn_weights(nodes: Iterable[Node], tensors: Mapping[str, Tensor]) -> None:
    """Make the weights of each standard recurrent layer views of one buffer in cuDNN's layout."""
    free = {name for name, tensor in tensors.items() if tensor.dtype == torch.float32}
    for node in filter(fits_cudnn, nodes):
        layer, directions = recurrent_layer(node), [node.parameters]
        if isinstance(node.layer, Bidirectional):
            directions = [weights_of(direction, node.parameters) for direction in DIRECTIONS]
        names = [roles[role] for roles in directions for role in CUDNN_ROLES if role in roles]
        is_own = len(set(names)) == len(names) and free.issuperset(names)  # a shared weight can lie in only one buffer
        if layer and is_own and gpu_kernels_are_on(tensors[names[0]].device):
            cudnn.flatten_weights([tensors[name] for name in names], cudnn.mode_of(layer.formula), len(directions))
            free.difference_update(names)
