"""The boxes and arrows of a picture."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

from pipeline.compiler.spec import Spec
from pipeline.ir.graph import Graph
from pipeline.ir.parts import Part

Role = Literal["input", "layer", "output", "loss", "metric"]


@dataclass(eq=False)
class Box:
    role: Role
    op: str
    written: str  # its name as the spec has it, with the loop's variables
    names: list[str] = field(default_factory=list)
    types: list[str] = field(default_factory=list)
    reads: list["Box"] = field(default_factory=list)  # one that comes later is from the previous iteration

    @property
    def title(self) -> str:
        return f"{self.written} (x{len(self.names)})" if self.names[1:] else self.names[0]

    @property
    def detail(self) -> str:
        first, last = self.types[0], self.types[-1]
        if self.role in ("loss", "metric"):
            return self.op
        return f"{self.op}: {first}" + ("" if first == last else f" ... {last}")


def _role(graph: Graph, name: str) -> Role:
    node = graph.nodes[name]
    if node.layer.is_loss:
        return "loss"
    if node.type.kind == "metric":
        return "metric"
    return "output" if name in graph.outputs else "layer"


def boxes(spec: Spec, graph: Graph) -> list[Box]:
    """The boxes to draw, in the order of the graph."""
    uses, found = spec.block_uses, dict[Hashable, Box]()
    box_of: dict[str, Box] = {}

    def add(name: str, key: Hashable, new: Box) -> None:
        box = box_of[name] = found.setdefault(key, new)
        box.names.append(name)
        box.types.append(str(graph.type_of(name)))

    for name in graph.inputs:
        at = spec.locate("inputs", name)
        add(name, at if at.line else name, Box("input", "input", at.text))
    owner = {name: use for name, (use, _) in uses.items()}
    for name, node in graph.nodes.items():
        if type(node.layer) is Part and name not in graph.outputs:  # a step network is one box
            owner[name] = owner.get(node.reads[0], node.reads[0])
        elif name not in uses:
            at = node.at if node.at and node.at.line else spec.locate()
            key = (at, node.written.op) if at is node.at else name
            add(name, key, Box(_role(graph, name), node.written.op, at.text))
        elif uses[name][0] == name:
            pattern = re.sub(r"\d+", "*", name)
            add(name, (pattern, uses[name][1]), Box(_role(graph, name), uses[name][1], pattern))
    for name, node in graph.nodes.items():
        own = owner.get(name, name)
        for read in (owner.get(each, each) for each in node.reads):
            if read != own and box_of[read] not in box_of[own].reads:
                box_of[own].reads.append(box_of[read])
    return list(found.values())
