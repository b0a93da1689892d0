"""Checks that the members of an `ensemble` can each be trained without seeing their own fold."""

from collections.abc import Iterator

from pipeline.ir.graph import Graph
from pipeline.ir.node import Node
from pipeline.layers.members import Ensemble, MemberLayer
from pipeline.syntax.diagnostics import Diagnostic


def trained_ensemble(graph: Graph) -> Node | None:
    """The `ensemble` layer that the losses depend on, if there is one."""
    return next(iter(_ensembles(graph)), None)


def _ensembles(graph: Graph) -> list[Node]:
    return [node for node in graph.select(graph.losses).nodes.values() if isinstance(node.layer, Ensemble)]


def group_parameters(graph: Graph, group: str) -> list[str]:
    """The weights that training changes in one input of an ensemble."""
    return [name for name, each in graph.select([group]).parameters.items() if each.trained or each.statistic]


def ensemble_problems(graph: Graph) -> Iterator[Diagnostic]:
    if not (ensembles := _ensembles(graph)):
        return
    ensemble = ensembles[0]
    if ensembles[1:]:
        message = f"`{ensembles[1].name}` is a second ensemble, and a run can train only one"
        yield Diagnostic(message, ensembles[1].at, fix="Give one `ensemble` all the groups of members as its `input`.")
        return
    for loss in (graph.nodes[name] for name in graph.losses):
        others = graph.select(name for name in loss.reads if name != ensemble.name)
        if getattr(loss.layer, "input", None) != ensemble.name or loss.parameters or others.parameters:
            message = f"the loss `{loss.name}` should compare the ensemble `{ensemble.name}` itself with a label"
            fix = "Each member is trained on its own answer, so move any layers between them before the ensemble."
            yield Diagnostic(message, loss.at, fix=fix)
    if ensemble.type.levels:
        message = f"`{ensemble.name}` has an answer for each step, and an ensemble is trained on one for each sample"
        yield Diagnostic(message, ensemble.at, fix="Pool the sequence before the members.")
    yield from _shared_weights(graph, ensemble)


def _shared_weights(graph: Graph, ensemble: Node) -> Iterator[Diagnostic]:
    members = graph.type_of(ensemble.reads[0]).shape[0]
    seen: set[str] = set()
    for group in ensemble.reads:
        own = set(group_parameters(graph, group))
        for node in graph.select([group]).nodes.values():
            learned = own.intersection(node.parameters.values())
            is_separate = isinstance(node.layer, MemberLayer) and node.layer.members == members
            if learned and (learned & seen or not is_separate):
                message = f"members of `{ensemble.name}` share the weights of `{node.name}`, so none has unseen rows"
                fix = f"Give each group its own layers with `members: {members}`, such as `member_fc`, or freeze these."
                yield Diagnostic(message, node.at, fix=fix)
        seen |= own
