"""A typed graph as a `torch.nn.Module`."""

import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.backends.torch.compilation import CompiledStep
from pipeline.backends.torch.memory import as_tensor, empty_floats, reuse_freed_memory
from pipeline.backends.torch.placement import is_gpu, never_compiled
from pipeline.backends.torch.plan import Names, Plan
from pipeline.backends.torch.program import PreparedBatch, Program, ProgramKey, make_program
from pipeline.backends.torch.recurrent import flatten_cudnn_weights
from pipeline.ir.adapters import adapter_names
from pipeline.ir.graph import Graph
from pipeline.ir.parameters import Parameter
from pipeline.ir.values import Value, to_ports
from pipeline.syntax.diagnostics import PipelineError

DRAWN_AT_ONCE = 2**20  # a multiple of 16, since `normal_` works in blocks of that size


def initial_values(parameter: Parameter, seed: int) -> Tensor:
    """A weight's starting values."""
    return _initializer(parameter, seed)(empty_floats(parameter.shape))


def fill_initial_rows(rows: Tensor, first_row: int, parameter: Parameter, seed: int) -> None:
    """Fill `rows` with their part of `initial_values`, which is drawn piece by piece and never held whole."""
    draw, flat = _initializer(parameter, seed), rows.view(-1)
    start, drawn = first_row * (parameter.size // parameter.shape[0]), 0
    while drawn < start + len(flat):
        left = parameter.size - drawn
        piece = draw(empty_floats([left if left < 2 * DRAWN_AT_ONCE else DRAWN_AT_ONCE]))
        target = flat[max(drawn - start, 0) : max(drawn + len(piece) - start, 0)]
        target.copy_(piece[max(start - drawn, 0) :][: len(target)])
        drawn += len(piece)


def _initializer(parameter: Parameter, seed: int) -> Callable[[Tensor], Tensor]:
    """A function that initialises a tensor in place. It is seeded by name, so that no other layer affects it."""
    init, own_seed = parameter.init, zlib.crc32(f"{seed} {parameter.name}".encode())
    generator = torch.Generator().manual_seed(own_seed)

    def fill(values: Tensor) -> Tensor:
        if init.min is not None and init.max is not None:
            return values.uniform_(init.min, init.max, generator=generator)
        return values.normal_(init.mean, init.std, generator=generator) if init.std else values.fill_(init.mean)

    return fill


class Network(nn.Module):
    """A graph with its weights. It takes tensors or arrays by port name, and gives tensors, as the ONNX file does."""

    _probe: Tensor

    def __init__(
        self, graph: Graph, weights: Mapping[str, np.ndarray] | None = None, seed: int = 0, optimize: bool = True
    ) -> None:
        """Parameters that `weights` lacks get their starting values. `optimize` turns on passes and kernels."""
        super().__init__()
        if graph.parameter_count is None:
            raise PipelineError("the network has sizes that wait on data; fit its encoders first")
        reuse_freed_memory()
        self.graph = graph
        self.optimize = optimize
        self.sparse_gradients: set[str] = set()  # tables (`Parameter.by_row`) whose gradient is to be a sparse tensor
        self.weights = nn.Module()
        self._losses = tuple(graph.losses)
        adapted = (each.adapts for each in graph.parameters.values() if each.adapts)
        self._adapted = {name: graph.parameters[name].options.lora for name in adapted}
        self._attributes: dict[Names, str] = {}  # of `self.weights`, by the names of the weights that each one stacks
        self._programs: dict[ProgramKey, Program] = {}
        self._compiled: dict[Program, CompiledStep] | None = None
        self.register_buffer("_probe", torch.empty(0), persistent=False)  # follows `.to(...)`
        for name, parameter in graph.parameters.items():
            given = weights.get(name) if weights else None
            values = initial_values(parameter, seed) if given is None else empty_floats(parameter.shape)
            if given is not None:
                np.copyto(values.numpy(), given.reshape(parameter.shape))
            self._register((name,), values)

    def _register(self, names: Names, values: Tensor) -> None:
        attribute = names[0].replace(".", "/")  # torch keeps dots for submodules
        while hasattr(self.weights, attribute):
            attribute += "_"
        self._attributes[names] = attribute
        parameter = self.graph.parameters[names[0]]
        if parameter.statistic:
            self.weights.register_buffer(attribute, values)
        else:
            self.weights.register_parameter(attribute, nn.Parameter(values, requires_grad=parameter.trained))

    def _stored(self, names: Names) -> Tensor:
        return getattr(self.weights, self._attributes[names])

    def _effective(self, names: Names) -> Tensor:
        """The tensor that layers compute with. With LoRA, that is the stored one plus a product."""
        stored = self._stored(names)
        if not (lora := self._adapted.get(names[0])):
            return stored
        a, b = (self._stored((each,)) for each in adapter_names(names[0]))
        return stored.add((a @ b).view_as(stored), alpha=lora.scale)

    @property
    def device(self) -> torch.device:
        return self._probe.device

    def tensors(self) -> dict[str, Tensor]:
        """Every parameter and running statistic, by its name in the spec. Members of a stack are detached views."""
        found: dict[str, Tensor] = {}
        for names in self._attributes:
            stored = self._stored(names)
            found.update(zip(names, stored.detach() if names[1:] else [stored], strict=True))
        return {name: found[name] for name in self.graph.parameters}

    def arrays(self) -> dict[str, np.ndarray]:
        """The weights as numpy arrays, with LoRA merged in. On the CPU, unadapted ones share the module's memory."""
        tensors = self.tensors() | {name: self._effective((name,)) for name in self._adapted}
        own = (name for name in tensors if not self.graph.parameters[name].adapts)
        return {name: tensors[name].detach().cpu().contiguous().numpy() for name in own}

    def parameter_names(self) -> dict[nn.Parameter, Names]:
        """For each registered parameter, the weights that it holds. Several are stacked along its first axis."""
        stored = {self._stored(names): names for names in self._attributes}
        return {tensor: names for tensor, names in stored.items() if isinstance(tensor, nn.Parameter)}

    def stack_parameters(self, key: Callable[[str], Hashable] = lambda name: None) -> None:
        """Register the weights of sibling towers as one parameter, where their `key` is equal.

        A step then neither stacks them nor splits their gradient. Call it before making an optimiser.
        """
        for group in self._plan(self._losses).groups:
            for names in group.weights.values():
                is_free = all((name,) in self._attributes and name not in self.sparse_gradients for name in names)
                is_free &= self._adapted.keys().isdisjoint(names)
                kinds = {(self.graph.parameters[name].trained, key(name)) for name in names}
                if is_free and len(set(names)) == len(names) > 1 and len(kinds) == 1:
                    stack = torch.stack([self._stored((name,)).detach() for name in names])
                    for name in names:
                        delattr(self.weights, self._attributes.pop((name,)))
                    self._register(names, stack)
        self._programs.clear()

    def compile_loss(self) -> None:
        """From now on, training steps run under `torch.compile`."""
        self._compiled = {}

    def prepare(self, batch: Mapping[str, Any], outputs: Iterable[str] | None = None) -> PreparedBatch:
        """Do a batch's index arithmetic and start its copy to the device. Any thread may call it.

        Pass the result to `loss` or, with these `outputs`, to `compute` or the module itself.
        """
        key = self._key(self._losses, True) if outputs is None else self._key(tuple(outputs), False)
        return self._prepare(batch, key)

    def compute(self, batch: Mapping[str, Any], names: Iterable[str] | None = None) -> dict[str, Value]:
        """The values of the named inputs and layers; by default, the outputs. Only what they need is run."""
        wanted = self.graph.outputs if names is None else tuple(names)
        program, results = self._run(batch, self._key(wanted, False))
        return dict(zip(program.plan.graph.outputs, program.values(results), strict=True))

    def forward(self, batch: Mapping[str, Any], outputs: Iterable[str] | None = None) -> dict[str, Tensor]:
        values = self.compute(batch, outputs)
        return {port: tensor for name, value in values.items() for port, tensor in to_ports(name, value).items()}

    def loss(self, batch: Mapping[str, Any]) -> Tensor:
        """The sum of all losses over the whole batch."""
        return self._run(batch, self._key(self._losses, True))[1]

    def _key(self, outputs: Names, summed: bool) -> ProgramKey:
        probe = self._probe
        return ProgramKey(outputs, summed, self.training, probe.device, probe.dtype, frozenset(self.sparse_gradients))

    def _plan(self, outputs: Names) -> Plan:
        return Plan(self.graph.select(outputs), self.optimize, is_gpu(self.device))

    @never_compiled
    def _prepare(self, batch: Mapping[str, Any], key: ProgramKey) -> PreparedBatch:
        if key not in self._programs:
            plan = self._plan(key.outputs)
            self._programs[key] = make_program(plan, key, list(self._attributes), self.optimize)
        program = self._programs[key]
        inputs = [as_tensor(batch[port.name]) for port in program.plan.ports]
        return PreparedBatch(batch, program, program.prepare(inputs))

    def _run(self, batch: Mapping[str, Any], key: ProgramKey) -> tuple[Program, Any]:
        if not isinstance(batch, PreparedBatch) or batch.program.key != key:
            batch = self._prepare(batch, key)
        assert isinstance(batch, PreparedBatch)
        program = batch.program
        arguments = [*map(self._effective, program.weights), *batch.transfer.wait()]
        if self._compiled is None or not key.training or program.graph is None:
            return program, program.step(*arguments)
        if program not in self._compiled:
            self._compiled[program] = CompiledStep(program, program.graph)
        return program, self._compiled[program](batch, *arguments)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.to(...)` comes through here. As in `nn.LSTM`, weights then move into the buffers that cuDNN reads."""
        before = self._probe.device, self._probe.dtype
        super()._apply(fn, recurse)
        if self.optimize and is_gpu(self.device) and before != (self._probe.device, self._probe.dtype):
            groups = self._plan((*self._losses, *self.graph.outputs)).groups
            # With LoRA, a layer reads a new sum in each call, so the layout of the stored weight gains nothing.
            single = {names[0] for names in self._attributes if len(names) == 1} - self._adapted.keys()
            matrices = {name: self._stored((name,)) for name in single if not self.graph.parameters[name].by_row}
            flatten_cudnn_weights([group.first for group in groups if len(group.names) == 1], matrices)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A copy records its own programs."""
        return super().__getstate__() | {"_programs": {}, "_compiled": None if self._compiled is None else {}}
