"""Symbols that stand for tensors, and the builder that collects the nodes which compute them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

DTYPES: dict[str, np.dtype] = {"float": np.dtype(np.float32), "int": np.dtype(np.int64), "bool": np.dtype(np.bool_)}
FLOAT, INT, BOOL = DTYPES.values()


def _operator(op: str, flipped: bool = False, dtype: np.dtype | None = None) -> Callable[["Symbol", Any], "Symbol"]:
    def method(self: "Symbol", other: Any) -> "Symbol":
        pair = [self, self.builder.like(other, self)]
        return self.builder.node(op, *(pair[::-1] if flipped else pair), dtype=dtype)

    return method


@dataclass(frozen=True, eq=False)
class Symbol:
    builder: "Builder" = field(repr=False)
    name: str
    dtype: np.dtype

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __le__ = _operator("Less", dtype=BOOL), _operator("LessOrEqual", dtype=BOOL)
    __gt__, __ge__ = _operator("Greater", dtype=BOOL), _operator("GreaterOrEqual", dtype=BOOL)
    __and__, __or__ = _operator("And"), _operator("Or")
    __matmul__, __mod__ = _operator("MatMul"), _operator("Mod")  # integers only

    def __floordiv__(self, other: Any) -> "Symbol":
        return (self - self % other) / other  # integer Div rounds towards zero

    def __neg__(self) -> "Symbol":
        return self.builder.node("Neg", self)

    def __invert__(self) -> "Symbol":
        return self.builder.node("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("a symbol has no value to branch on; use `ops.where`")

    def info(self, shape: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)


Way = Callable[[], list[Symbol]]  # writes a branch, and gives its results


@dataclass
class _Frame:
    """The main graph, or the body of a loop."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    made: dict[tuple[Any, ...], list[Symbol]] = field(default_factory=dict)
    own: set[str] = field(default_factory=set)  # the tensors defined in it
    branch: bool = False  # of an `If`: its nodes stay in it, to run only when it does


class Builder:
    """A node that already exists is reused, and one that reads nothing of a loop's body is put before the loop."""

    def __init__(self) -> None:
        self.frames = [_Frame()]
        self.initializers: dict[str, np.ndarray] = {}
        self.constants: dict[tuple[Any, ...], Symbol] = {}
        self.numbers = itertools.count()

    def fresh(self, hint: str, dtype: Any) -> Symbol:
        return Symbol(self, f"/{hint}_{next(self.numbers)}", np.dtype(dtype))

    def initializer(self, array: np.ndarray, hint: str) -> Symbol:
        symbol = self.fresh(hint, array.dtype)
        self.initializers[symbol.name] = array
        return symbol

    def literal(self, values: Any, dtype: Any = INT) -> Symbol:
        array = np.asarray(values, dtype)
        if self.frames[-1].branch:  # what a branch reads from outside is handed to it on every run
            return self.node("Constant", dtype=array.dtype, value=numpy_helper.from_array(array))
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = self.initializer(array, "constant")
        return self.constants[key]

    def like(self, value: Any, other: Symbol) -> Symbol:
        """A number as a constant of another symbol's type."""
        if not isinstance(value, Symbol):
            if other.dtype.kind == "i" and value != int(value):
                raise TypeError(f"cast {other.name} before combining it with {value}")
            return self.literal(value, other.dtype)
        if value.dtype != other.dtype:
            raise TypeError(f"{value.name} is {value.dtype} but {other.name} is {other.dtype}; cast one")
        return value

    def node(self, op: str, *inputs: Symbol | None, dtype: Any = None, **attributes: Any) -> Symbol:
        """A node with one output, by default of its first input's type."""
        first = inputs[0] if inputs else None
        return self.nodes(op, inputs, [first.dtype if dtype is None and first is not None else dtype], **attributes)[0]

    def nodes(self, op: str, inputs: Sequence[Symbol | None], dtypes: Sequence[Any], **attributes: Any) -> list[Symbol]:
        """A node with one output for each type. `domain=` selects another operator set."""
        names = ["" if each is None else each.name for each in inputs]
        frame = self.frames[-1]
        key: tuple[Any, ...] = (next(self.numbers),)
        if not op.startswith("Random") and not any(isinstance(each, onnx.GraphProto) for each in attributes.values()):
            key = op, *names, len(dtypes), repr(attributes)
            holders = (each for each in self.frames[:0:-1] if each.branch or not each.own.isdisjoint(names))
            frame = next(holders, self.frames[0])
        if key not in frame.made:
            outputs = frame.made[key] = [self.fresh(op, dtype) for dtype in dtypes]
            frame.own.update(each.name for each in outputs)
            frame.nodes.append(
                helper.make_node(op, names, [each.name for each in outputs], outputs[0].name, **attributes)
            )
        return frame.made[key]

    def carried(self, hint: str, dtype: Any) -> Symbol:
        """One more input of the body that is being built."""
        symbol = self.fresh(hint, dtype)
        self.frames[-1].own.add(symbol.name)
        return symbol

    def export(self, symbol: Symbol, name: str | None = None) -> Symbol:
        """A copy, in the graph being built, to serve as one of its outputs."""
        copy = self.fresh("output", symbol.dtype) if name is None else Symbol(self, name, symbol.dtype)
        self.frames[-1].nodes.append(helper.make_node("Identity", [symbol.name], [copy.name]))
        return copy

    @contextmanager
    def subgraph(self, inputs: Sequence[Symbol], branch: bool = False) -> Iterator[list[onnx.NodeProto]]:
        """Collect the nodes of a body that has these inputs."""
        self.frames.append(_Frame(own={each.name for each in inputs}, branch=branch))
        try:
            yield self.frames[-1].nodes
        finally:
            self.frames.pop()

    def choose(self, condition: Symbol, then: Way, otherwise: Way) -> list[Symbol]:
        """An `If`."""
        graphs = {}
        for key, way in (("then_branch", then), ("else_branch", otherwise)):
            with self.subgraph([], branch=True) as nodes:
                results = [self.export(each) for each in way()]
            graphs[key] = helper.make_graph(nodes, results[0].name, [], [each.info() for each in results])
        return self.nodes("If", [condition], [each.dtype for each in results], **graphs)
