"""A plan as two functions: index arithmetic that runs ahead on the host, and the step that runs on the device."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from pipeline.backends.torch.ops import TorchOps
from pipeline.backends.torch.placement import Function, identity, is_gpu
from pipeline.backends.torch.plan import Names, Plan
from pipeline.backends.torch.recording import RecordingOps
from pipeline.backends.torch.symbols import NeedsValues, to_function
from pipeline.backends.torch.transfer import Transfer, start_transfer
from pipeline.ir.samples import tensors_of, with_tensors
from pipeline.ir.values import Value


@dataclass(frozen=True)
class ProgramKey:
    """The settings that a program is made for, and is cached by."""

    outputs: Names
    summed: bool  # it gives one number, the sum of all outputs
    training: bool
    device: torch.device
    dtype: torch.dtype
    sparse_tables: frozenset[str]  # weights that take a sparse gradient


@dataclass(eq=False)
class Program:
    """The functions that run a plan on a batch."""

    plan: Plan
    key: ProgramKey
    weights: Sequence[Names]  # for each stored tensor that the step takes, the names of the weights that it stacks
    prepare: Callable[[Sequence[Tensor]], Transfer]  # takes the batch's tensors, in the order of the plan's ports
    step: Function  # takes the weights, and then the values that `prepare` gave
    values: Callable[[Any], list[Value]]  # gives the outputs, from what `step` gave
    graph: fx.GraphModule | None = None  # of the step, if it was recorded


def _eager_program(plan: Plan, key: ProgramKey, weights: Sequence[Names], optimize: bool) -> Program:
    """Runs the layers one by one, in Python."""

    def step(*weights_and_inputs: Any) -> Any:
        ops = TorchOps(key.device, key.dtype, key.training, optimize)
        stored = dict(zip(weights, weights_and_inputs[: len(weights)], strict=True))
        given = zip(plan.ports, weights_and_inputs[len(weights) :], strict=True)
        inputs = [ops.to_device(tensor) if port.name in plan.id_ports else tensor for port, tensor in given]
        return _run_layers(plan, key, ops, stored, inputs)

    return Program(plan, key, weights, Transfer, step, identity)


def _recorded_program(plan: Plan, key: ProgramKey, weights: Sequence[Names]) -> Program:
    """Runs the layers' Python once, on symbols. Both halves are then plain `torch.fx` functions."""
    ops = RecordingOps(key.device, key.dtype, key.training)
    shapes: dict[Names, tuple[int, ...]] = {(name,): each.shape for name, each in plan.graph.parameters.items()}
    stored = {names: ops.input(ahead=False, on_device=True, shape=shapes.get(names)) for names in weights}
    inputs = [ops.input(ahead=True, on_device=port.name in plan.id_ports) for port in plan.ports]
    results = _run_layers(plan, key, ops, stored, inputs)
    outputs = ops.placed(results if key.summed else [tensor for tensor, _ in tensors_of(results)])
    step, fed = to_function(list(stored.values()), outputs, lambda each: not (each.ahead or each.loop), ops.checks)
    host, _ = to_function(inputs, fed, lambda each: each.ahead and not each.loop, ops.checks)

    def prepare(tensors: Sequence[Tensor]) -> Transfer:
        given = zip(plan.ports, tensors, strict=True)
        values = host.forward(*(tensor if port.dtype == "float" else tensor.cpu() for port, tensor in given))
        return start_transfer(values, key.device) if is_gpu(key.device) else Transfer(values)

    return Program(plan, key, weights, prepare, step.forward, partial(with_tensors, results), step)


def _run_layers(plan: Plan, key: ProgramKey, ops: TorchOps, stored: Mapping[Names, Any], inputs: Sequence[Any]) -> Any:
    ops.sparse_tables = frozenset(id(stored[name,]) for name in key.sparse_tables if (name,) in stored)
    by_port = {}
    for port, tensor in zip(plan.ports, inputs, strict=True):
        by_port[port.name] = ops.cast(tensor, "float") if port.dtype == "float" else tensor
        ops.declare_rows(by_port[port.name], ops.size(tensor))
    return (plan.total if key.summed else plan.outputs)(ops, by_port, stored)


def make_program(plan: Plan, key: ProgramKey, stored: Sequence[Names], optimize: bool) -> Program:
    """A recorded program where the layers allow it, and otherwise an eager one."""
    weights = [names for names in stored if not plan.graph.parameters.keys().isdisjoint(names)]
    if optimize:
        try:
            with torch.inference_mode(False):  # its constants may later meet autograd
                return _recorded_program(plan, key, weights)
        except NeedsValues:
            pass
        except TypeError as error:  # a library may have refused a symbol; a layer's own mistake is raised again later
            message = f"The network runs layer by layer, which is slower, because recording it raised {error!r}."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return _eager_program(plan, key, weights, optimize)


class PreparedBatch(dict[str, Any]):
    """A batch whose index arithmetic is done, and whose tensors are on their way to the device."""

    def __init__(self, arrays: Mapping[str, Any], program: Program, transfer: Transfer) -> None:
        super().__init__(arrays)
        self.program, self.transfer = program, transfer
