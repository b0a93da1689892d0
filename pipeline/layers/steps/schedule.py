"""Hoists work out of a step network's loop, which then holds only what depends on the step before."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from pipeline.ir.node import Node
from pipeline.ir.parts import Part
from pipeline.layers.steps.body import Body
from pipeline.layers.steps.products import split_products


@dataclass(frozen=True)
class StepSchedule:
    """When each layer of a step runs: before the loop, in it, or after it.

    `early` and `late` layers run once, with every step of every sequence as a sample of one large batch.
    """

    body: Body
    fixed: tuple[Node, ...]  # the same at every step, so run once for each sample
    early: tuple[Node | str, ...]  # before the loop; a name is a memory, which is then its value moved by a step
    memories: tuple[str, ...]  # carried by the loop
    loop: tuple[Node, ...]
    late: tuple[Node, ...]  # after the loop

    @property
    def loop_reads(self) -> list[str]:
        """What the loop takes from before it."""
        reads = [name for node in self.loop for name in node.reads]
        reads += [str(self.body.memories[name].previous) for name in self.memories]
        return [name for name in dict.fromkeys(reads) if name not in self._in_loop]

    @property
    def loop_gives(self) -> list[str]:
        """What is needed of the loop after it."""
        reads = [*self.body.graph.outputs, *(name for node in self.late for name in node.reads)]
        return [name for name in dict.fromkeys(reads) if name in self._in_loop]

    @property
    def _in_loop(self) -> set[str]:
        return {*self.memories, *(node.name for node in self.loop)}


def schedule(body: Body, steps: Collection[str], generating: bool = False) -> StepSchedule:
    """`steps` names the values that differ from step to step. When `generating`, they are not known in advance."""
    first = _place(body, steps, generating)
    in_loop = {node.name for node in first.loop}
    known_by = {node.name: "fixed" for node in first.fixed} | dict.fromkeys(_outer(body, steps), "fixed")
    if not generating:
        known_by |= dict.fromkeys([*steps, *map(_name, first.early)], "early")
    nodes: list[Node] = []
    for node in body.graph.nodes.values():
        nodes += split_products(node, known_by) if node.name in in_loop else [node]
    graph = replace(body.graph, nodes={node.name: node for node in nodes})
    return _place(replace(body, graph=graph), steps, generating)


def _name(work: Node | str) -> str:
    return work if isinstance(work, str) else work.name


def _outer(body: Body, steps: Collection[str]) -> set[str]:
    return body.graph.inputs.keys() - body.memories.keys() - set(steps)


def _place(body: Body, steps: Collection[str], generating: bool) -> StepSchedule:
    graph, same = body.graph, _outer(body, steps)
    fixed, rest = [], {}
    for name, node in graph.nodes.items():
        if same.issuperset(node.reads) and node.layer.traits.is_pure and not _needs_own_batch(node):
            same.add(name)
            fixed.append(node)
        else:
            rest[name] = node
    if generating:
        return StepSchedule(body, tuple(fixed), (), tuple(body.memories), tuple(rest.values()), ())

    # Outside the loop, a sequence that all steps read would have to be copied for each of them.
    held = {
        name
        for name, node in rest.items()
        if _needs_own_batch(node) or any(each in same and graph.type_of(each).depth for each in node.reads)
    }
    early = tuple(_known_in_advance(body, same | set(steps), {name: rest[name] for name in rest if name not in held}))
    done = set(map(_name, early))
    memories = {name: each for name, each in body.memories.items() if name not in done}
    rest = {name: node for name, node in rest.items() if name not in done}

    remembered = [str(each.previous) for each in memories.values()]
    loop = (graph.ancestors([*held, *remembered]) & rest.keys()) | set(memories)
    while more := [
        name
        for name, node in rest.items()
        if name not in loop
        and any(each in loop and (graph.type_of(each).depth or isinstance(node.layer, Part)) for each in node.reads)
    ]:
        loop |= graph.ancestors(more) & rest.keys()
    inside = tuple(node for name, node in rest.items() if name in loop)
    late = tuple(node for name, node in rest.items() if name not in loop)
    return StepSchedule(body, tuple(fixed), early, tuple(memories), inside, late)


def _known_in_advance(body: Body, known: set[str], nodes: Mapping[str, Node]) -> Iterator[Node | str]:
    """The layers and memories that are computed from what is known, each after those that it needs."""
    while True:
        count = len(known)
        for name, memory in body.memories.items():
            type = body.graph.inputs[name]
            if name not in known and memory.previous in known and not type.depth and type.kind != "sparse":
                known.add(name)
                yield name
        for name, node in nodes.items():
            if name not in known and known.issuperset(node.reads):
                known.add(name)
                yield node
        if len(known) == count:
            return


def _needs_own_batch(node: Node) -> bool:
    """Whether it looks across the rows of a step, as batch normalisation does."""
    return node.layer.traits.mixes_rows or node.layer.traits.has_state
