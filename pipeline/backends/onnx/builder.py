"""Symbolic tensors, and the builder that adds their nodes to an `onnx_ir` model."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

DTYPES: dict[str, np.dtype] = {"float": np.dtype(np.float32), "int": np.dtype(np.int64), "bool": np.dtype(np.bool_)}
FLOAT, INT, BOOL = DTYPES.values()
COMPOSITE = "pipeline"  # the domain of the nodes that passes replace with standard operators


class OpCall(NamedTuple):
    """A node as passes read it. A standard operator's arguments are its inputs."""

    op: str
    arguments: tuple[Any, ...]
    attributes: dict[str, Any]


def _operator(op: str, flipped: bool = False, dtype: np.dtype | None = None) -> Callable[["Symbol", Any], "Symbol"]:
    def method(self: "Symbol", other: Any) -> "Symbol":
        pair = [self, self.builder.like(other, self)]
        return self.builder.node(op, *(pair[::-1] if flipped else pair), dtype=dtype)

    return method


@dataclass(frozen=True)
class Symbol:
    """An `onnx_ir` value whose Python operators emit nodes."""

    builder: "Builder" = field(repr=False, compare=False)
    value: ir.Value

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

    @property
    def dtype(self) -> np.dtype:
        assert self.value.dtype is not None
        return self.value.dtype.numpy()

    @property
    def array(self) -> np.ndarray | None:
        """Its contents, if it is a weight or a constant."""
        return None if self.value.const_value is None else self.value.const_value.numpy()

    @property
    def source(self) -> OpCall | None:
        """The node that computes it."""
        node = self.value.producer()
        return None if node is None else self.builder.read(node)

    @property
    def fill(self) -> Any:
        """The number in all its elements, if `Ops.full` made it. That is how sequences of a fixed length are known."""
        match self.source:
            case OpCall("Expand", [Symbol(array=np.ndarray(size=1) as number), _]):
                return number.item()
        return None


def _map_leaves(tree: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """Nested tuples and dataclasses, with `function` applied to each item of one kind."""
    if isinstance(tree, kind):
        return function(tree)
    if is_dataclass(tree):
        return type(tree)(*_map_leaves(tuple(vars(tree).values()), kind, function))  # type: ignore[misc]
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(_map_leaves(each, kind, function) for each in tree)
    return tree


class Builder:
    """Adds nodes to a model: at the end of its main graph, or before a given node."""

    def __init__(self, model: ir.Model, before: ir.Node | None = None) -> None:
        self.model, self.before = model, before
        self.graph: Any = model.graph if before is None else before.graph
        self.numbers = model.meta.setdefault("numbers", itertools.count())

    def fresh(self, hint: str, dtype: Any, shape: Sequence[int | str] | None = None) -> Symbol:
        """A value with a unique name, that no node computes yet."""
        name = f"/{hint}_{next(self.numbers)}"
        return Symbol(self, ir.val(name, ir.DataType.from_numpy(np.dtype(dtype)), shape))

    def initializer(self, array: np.ndarray, name: str) -> Symbol:
        """The main graph's initializer of this name. The array is not copied."""
        name, stored = f"/{name}", self.model.graph.initializers
        if name not in stored:
            tensor: Any = ir.StringTensor(array) if array.dtype == object else ir.Tensor(array)
            stored[name] = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
        return Symbol(self, stored[name])

    def literal(self, values: Any, dtype: Any = INT) -> Symbol:
        """A constant. It is named after its contents, and so stored once."""
        array = np.asarray(values, dtype)
        contents = f"{array.dtype.char}{array.shape}".encode() + array.tobytes()
        return self.initializer(array, f"constant_{hashlib.blake2b(contents, digest_size=8).hexdigest()}")

    def like(self, value: Any, other: Symbol) -> Symbol:
        """A number as a constant of another symbol's type."""
        if not isinstance(value, Symbol):
            if other.dtype.kind == "i" and value != int(value):
                raise TypeError(f"cast {other.value.name} before combining it with {value}")
            return self.literal(value, other.dtype)
        if value.dtype != other.dtype:
            raise TypeError(f"{value.value.name} is {value.dtype} but {other.value.name} is {other.dtype}; cast one")
        return value

    def node(self, op: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Symbol:
        """A node with one output, by default of its first input's type."""
        return self.nodes(op, inputs, [inputs[0].dtype if dtype is None else dtype], **attributes)[0]

    def nodes(
        self, op: str, inputs: Sequence[Symbol | None], dtypes: Sequence[Any], domain: str = "", **attributes: Any
    ) -> list[Symbol]:
        """A node with one output for each type."""
        results = [self.fresh(op, dtype) for dtype in dtypes]
        given = [None if each is None else each.value for each in inputs]
        outputs = [each.value for each in results]
        node = ir.node(op, given, attributes, domain=domain, outputs=outputs, name=outputs[0].name)
        if self.before is None:
            self.graph.append(node)
        else:
            self.graph.insert_before(self.before, node)
        return results

    def composite(self, op: str, dtypes: Sequence[Any], *arguments: Any) -> list[Symbol]:
        """A node of our own. Its arguments are symbols and hashable options, in tuples and frozen dataclasses."""
        inputs: list[Symbol] = []

        def placeholder(symbol: Symbol) -> Any:
            inputs.append(symbol)
            return ...

        template = ir.Attr("arguments", ir.AttributeType.UNDEFINED, _map_leaves(arguments, Symbol, placeholder))
        return self.nodes(op, inputs, dtypes, COMPOSITE, arguments=template)

    def read(self, node: ir.Node) -> OpCall:
        """A node's arguments as they were given, with its present inputs."""
        inputs = (None if each is None else Symbol(self, each) for each in node.inputs)
        attributes = {name: each.value for name, each in node.attributes.items()}
        if node.domain == COMPOSITE:
            return OpCall(node.op_type, _map_leaves(attributes["arguments"], type(...), lambda _: next(inputs)), {})
        return OpCall(node.op_type, tuple(inputs), attributes)

    def copy(self, node: Any) -> Symbol:
        """Emits a standard node with one output again."""
        op, arguments, attributes = self.read(node)
        return self.node(op, *arguments, dtype=node.outputs[0].dtype.numpy(), **attributes)

    def output(self, symbol: Symbol, name: str | None = None, shape: Sequence[int | str] | None = None) -> None:
        """Makes a copy of a value the next output of the graph that is being built."""
        copy = self.node("Identity", symbol).value
        copy.name, copy.type = name or copy.name, symbol.value.type
        copy.shape = None if shape is None else ir.Shape(shape)
        self.graph.outputs.append(copy)

    @contextmanager
    def subgraph(self, inputs: Sequence[Symbol] = ()) -> Iterator[ir.Graph]:
        """Sends new nodes to a loop's body or a branch."""
        outer = self.graph, self.before
        self.graph = ir.Graph([each.value for each in inputs], [], nodes=[], name=f"body_{next(self.numbers)}")
        self.before = None
        yield self.graph
        self.graph, self.before = outer

    def cond(self, test: Symbol, then: Callable[[], list[Symbol]], other: Callable[[], list[Symbol]]) -> list[Symbol]:
        """An `If`. Each function emits a branch, and gives its results."""
        branches: dict[str, Any] = {}
        for key, emit in (("then_branch", then), ("else_branch", other)):
            with self.subgraph() as branches[key]:
                for each in (results := emit()):
                    self.output(each)
        return self.nodes("If", [test], [each.dtype for each in results], **branches)
