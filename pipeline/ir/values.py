"""Values at run time, in the packed layout, and the named tensors that carry them in and out of a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from pipeline.ir.types import Type

# A torch tensor, an ONNX symbol or a numpy array. It has + - * / // % @ < <= > >= & | ~ and unary minus.
Tensor: TypeAlias = Any
DType = Literal["float", "int", "bool"]

LENGTH_SUFFIXES = (".lengths", ".inner_lengths")


@dataclass(frozen=True, slots=True)
class Value:
    """All rows of a batch, one after another. A row is a sample or, in a sequence, a step."""

    type: Type
    data: Tensor  # dense [rows, *shape]; ids [rows]; sparse ids [entries]
    lengths: tuple[Tensor, ...] = ()  # one for each level, outermost first; on the host
    counts: Tensor | None = None  # sparse: entries in each row [rows]; on the host
    values: Tensor | None = None  # sparse: [entries], or None where all are 1
    dense_parts: tuple[Tensor, ...] = ()  # [rows, width] for each of type.dense_parts
    scores: Tensor | None = None  # beams: [sub-sequences]
    logits: Tensor | None = None  # what a softmax or sigmoid was applied to, for exact losses
    activation: str | None = None  # which of the two it was
    parts: Mapping[str, "Value"] = field(default_factory=dict)  # its layer's extra outputs, by name

    def with_data(self, data: Tensor) -> "Value":
        """Dense or id rows in the same sequences. The type is set when a layer returns the value."""
        return Value(self.type, data, self.lengths)

    def with_lengths(self, *lengths: Tensor) -> "Value":
        return replace(self, lengths=lengths)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Value":
        """The same value with `function` applied to each of the tensors that `ports` names."""
        given = {port: function(tensor) for port, tensor in to_ports("", self).items()}
        return from_ports("", self.type, given)


@dataclass(frozen=True)
class Port:
    """One tensor of an exported graph. `shape` leaves out the first axis, which is dynamic and is called `rows`."""

    name: str
    dtype: DType
    rows: str
    shape: tuple[int, ...] = ()


def ports(name: str, type: Type) -> list[Port]:
    """The tensors that carry a value."""
    axes = ["samples", *(f"{name}.sequences" for _ in type.levels[1:]), *(f"{name}.steps" for _ in type.levels[:1])]
    if type.kind == "dense":
        found = [Port(name, "float", axes[-1], type.shape)]
    elif type.kind == "ids":
        found = [Port(name, "int", axes[-1])]
    else:
        found = [Port(f"{name}.ids", "int", f"{name}.entries"), Port(f"{name}.counts", "int", axes[-1])]
        if type.valued:
            found.append(Port(f"{name}.values", "float", f"{name}.entries"))
    found += [Port(name + LENGTH_SUFFIXES[level], "int", axes[level]) for level in range(type.depth)]
    return [*found, Port(f"{name}.scores", "float", axes[1])] if type.scored else found


def to_ports(name: str, value: Value) -> dict[str, Tensor]:
    """A value's tensors by port name. Dense parts of a sparse value must have been merged."""
    tensors = (value.data, value.counts, value.values, *value.lengths, value.scores)
    present = [tensor for tensor in tensors if tensor is not None]
    return {port.name: tensor for port, tensor in zip(ports(name, value.type), present, strict=True)}


def from_ports(name: str, type: Type, tensors: Mapping[str, Tensor]) -> Value:
    lengths = tuple(tensors[name + suffix] for suffix in LENGTH_SUFFIXES[: type.depth])
    if type.kind != "sparse":
        return Value(type, tensors[name], lengths, scores=tensors[f"{name}.scores"] if type.scored else None)
    values = tensors[f"{name}.values"] if type.valued else None
    return Value(type, tensors[f"{name}.ids"], lengths, tensors[f"{name}.counts"], values)
