"""A plan as two functions: index arithmetic that runs ahead on the host, and the step that runs on the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pipeline.backends.torch.ops import TorchOps
from pipeline.backends.torch.placement import Function, is_gpu
from pipeline.backends.torch.plan import Names, Plan
from pipeline.backends.torch.recording import RecordingOps
from pipeline.backends.torch.symbols import to_function
from pipeline.backends.torch.transfer import Transfer, start_transfer
from pipeline.ir.samples import tensors_of, with_tensors
from pipeline.ir.values import Value


@dataclass(frozen=True)
class ProgramKey:
    """All that decides what a program does."""

    outputs: Names
    summed: bool  # it gives one number, the sum of all outputs
    training: bool
    device: torch.device
    dtype: torch.dtype
    sparse_tables: frozenset[str]  # weights that take a sparse gradient


class Program:
    """Runs a plan layer by layer, in Python."""

    def __init__(self, plan: Plan, key: ProgramKey, stored: Sequence[Names], optimize: bool) -> None:
        """`stored` has, for each stored tensor, the names of the weights that it stacks."""
        self.plan, self.key, self.optimize = plan, key, optimize
        self.weights = [names for names in stored if not plan.graph.parameters.keys().isdisjoint(names)]

    def prepare(self, inputs: Sequence[Tensor]) -> Transfer:
        """`inputs` are in the order of the plan's ports."""
        return Transfer(inputs)

    def step(self, *weights_and_inputs: Any) -> Any:
        """Takes `self.weights`, then the values that `prepare` gave."""
        key, count = self.key, len(self.weights)
        ops = TorchOps(key.device, key.dtype, key.training, self.optimize)
        inputs = [
            ops.to_device(tensor) if port.name in self.plan.id_ports else tensor
            for port, tensor in zip(self.plan.ports, weights_and_inputs[count:], strict=True)
        ]
        return self._run(ops, weights_and_inputs[:count], inputs)

    def values(self, results: Any) -> list[Value]:
        """The outputs, from what `step` gave."""
        return results

    def _run(self, ops: TorchOps, weights: Sequence[Any], inputs: Sequence[Any]) -> Any:
        stored = dict(zip(self.weights, weights, strict=True))
        ops.sparse_tables = frozenset(id(stored[name,]) for name in self.key.sparse_tables if (name,) in stored)
        by_port = {}
        for port, tensor in zip(self.plan.ports, inputs, strict=True):
            by_port[port.name] = ops.cast(tensor, "float") if port.dtype == "float" else tensor
            ops.declare_rows(by_port[port.name], ops.size(tensor))
        return (self.plan.total if self.key.summed else self.plan.outputs)(ops, by_port, stored)


class RecordedProgram(Program):
    """Runs the layers' Python once, on symbols. Both halves are then plain `torch.fx` functions."""

    def __init__(self, plan: Plan, key: ProgramKey, stored: Sequence[Names]) -> None:
        super().__init__(plan, key, stored, optimize=True)
        ops = RecordingOps(key.device, key.dtype, key.training)
        weights = [ops.input(ahead=False, on_device=True) for _ in self.weights]
        for names, symbol in zip(self.weights, weights, strict=True):
            if len(names) == 1:
                vars(symbol)["shape"] = plan.graph.parameters[names[0]].shape  # a kernel may be chosen by it
        inputs = [ops.input(ahead=True, on_device=port.name in plan.id_ports) for port in plan.ports]
        self._layouts = self._run(ops, weights, inputs)
        outputs = self._layouts if key.summed else [tensor for tensor, _ in tensors_of(self._layouts)]

        step, fed = to_function(weights, ops.placed(outputs), lambda each: not (each.ahead or each.loop), ops.checks)
        host, _ = to_function(inputs, fed, lambda each: each.ahead and not each.loop, ops.checks)
        self.graph = step
        self.step: Function = step.forward
        self.host: Function = host.forward

    def prepare(self, inputs: Sequence[Tensor]) -> Transfer:
        given = zip(self.plan.ports, inputs, strict=True)
        fed = self.host(*(tensor if port.dtype == "float" else tensor.cpu() for port, tensor in given))
        return start_transfer(fed, self.key.device) if is_gpu(self.key.device) else Transfer(fed)

    def values(self, results: Any) -> list[Value]:
        return with_tensors(self._layouts, results)


def make_program(plan: Plan, key: ProgramKey, stored: Sequence[Names], optimize: bool) -> Program:
    """A recorded program where the layers allow it."""
    if optimize:
        try:
            with torch.inference_mode(False):  # its constants may later meet autograd
                return RecordedProgram(plan, key, stored)
        except TypeError:  # `NeedsValues`, or a function that refused a symbol. A layer's own mistake is raised again.
            pass
    return Program(plan, key, stored, optimize)


class PreparedBatch(dict[str, Any]):
    """A batch whose index arithmetic is done, and whose tensors are on their way to the device."""

    def __init__(self, arrays: Mapping[str, Any], program: Program, transfer: Transfer) -> None:
        super().__init__(arrays)
        self.program, self.transfer = program, transfer
