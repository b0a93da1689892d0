"""Finds sibling layers that can run as one: alike but for their weights, and none computed from another.

Running them as one means laying their rows end to end, as if they were one larger batch, and stacking their weights.
"""

from collections.abc import Hashable

from pipeline.compiler.passes.rewriting import signature
from pipeline.compiler.passes.sharing import Alias
from pipeline.ir.graph import Graph, Node

LARGEST_WEIGHT = 2**16  # past this, stacking a weight costs more than the calls that it saves


def _has_stacked_form(node: Node, graph: Graph) -> bool:
    traits, kinds = node.layer.traits, {graph.type_of(name).kind for name in node.reads}
    if node.paired or "sparse" in kinds or node.type.kind != "dense":
        return False
    if not node.parameters:
        return traits.stackable
    is_small = all(graph.parameters[name].size <= LARGEST_WEIGHT for name in node.parameters.values())
    return traits.stacks_weights and kinds == {"dense"} and is_small


def sibling_groups(graph: Graph) -> list[tuple[Node, ...]]:
    """Every layer but the metrics, in groups, each group after all that it reads."""
    depths = dict.fromkeys(graph.inputs, 0)
    found: dict[tuple[int, Hashable], list[Node]] = {}
    for name, node in graph.nodes.items():
        depths[name] = max((depths[each] for each in node.reads), default=0) + (not isinstance(node.layer, Alias))
        key: Hashable = name
        if _has_stacked_form(node, graph):
            refs, stored = [str(ref) for _, ref in node.layer.references()], list(node.parameters.values())
            repeats = tuple(names.index(each) for names in (refs, stored) for each in names)
            key = signature(node, graph.type_of), node.type, repeats
        if node.type.kind != "metric":
            found.setdefault((depths[name], key), []).append(node)
    groups: list[tuple[Node, ...]] = []
    stacked: set[str] = set()
    for _, members in sorted(found.items(), key=lambda entry: entry[0][0]):
        # A layer without weights gains too little to pay for the copy, unless its input is already stacked.
        if members[1:] and (members[0].parameters or not stacked.isdisjoint(members[0].reads)):
            groups.append(tuple(members))
            stacked.update(each.name for each in members)
        else:
            groups += [(each,) for each in members]
    return groups
