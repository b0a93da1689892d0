"""The outputs of a spec that has no `outputs`."""

from collections.abc import Mapping
from dataclasses import replace

from pipeline.ir.graph import Graph
from pipeline.ir.node import Node
from pipeline.ir.parts import Part
from pipeline.layers.calibration import Calibrate, FittedAfterTraining
from pipeline.syntax.diagnostics import Diagnostic

LABEL_FIELDS = {"label", "labels"}


def with_default_outputs(graph: Graph) -> Graph:
    """The outputs are the predictions that the losses judge, and the last layers that lead to no loss or metric.

    A `threshold` is one too, and a `calibrate` layer takes the place of the prediction that it calibrates.
    """
    nodes, judged, warnings = graph.nodes, set[str](), list(graph.warnings)
    position = {name: index for index, name in enumerate(nodes)}
    for loss in (nodes[name] for name in graph.losses):
        references = list(loss.written.references())
        names = {str(ref) for key, ref in references if key not in {*LABEL_FIELDS, "sample_weight"}}
        if LABEL_FIELDS.isdisjoint(key for key, _ in references):
            names = _predictions_behind(graph, names, position)
            warnings += [_guess_warning(loss, names)] if names else []
        judged |= names
    judged |= {name for name, node in nodes.items() if isinstance(node.layer, FittedAfterTraining)}
    judged -= {node.layer.input for node in nodes.values() if isinstance(node.layer, Calibrate)}
    parts = {name for name, node in nodes.items() if isinstance(node.layer, Part) and not node.layer.is_loss}
    read = {name for node in nodes.values() if node.name not in parts for name in node.reads}
    read |= parts | {name for part in parts & read for name in nodes[part].reads}
    values = [name for name, node in nodes.items() if not node.layer.is_loss and node.type.kind != "metric"]
    outputs = tuple(name for name in values if name in judged or name not in read)
    return replace(graph, outputs=outputs, warnings=tuple(warnings))


def _predictions_behind(graph: Graph, costs: set[str], position: Mapping[str, int]) -> set[str]:
    """The last learned values before a hand-made loss compares them with its labels.

    A label is an input that no weight is applied to. If there is none, as in an autoencoder, any input may be one.
    """
    used = graph.ancestors(costs)
    nodes = {name: graph.nodes[name] for name in sorted(used & position.keys(), key=position.__getitem__)}
    weighted = {name for name, node in nodes.items() if node.parameters}
    if not weighted:
        return costs
    inputs = used & graph.inputs.keys()
    compared = (inputs - graph.ancestors(weighted)) or inputs  # the labels, and then all that is computed from them
    learned = set(weighted)
    for name, node in nodes.items():
        if name not in weighted and not compared.isdisjoint(node.reads):
            compared.add(name)
        if not learned.isdisjoint(node.reads):
            learned.add(name)
    reached = set(costs)
    for name, node in reversed(nodes.items()):
        if name in reached and name in compared:
            reached.update(node.reads)
    return (reached & learned) - compared


def _guess_warning(loss: Node, names: set[str]) -> Diagnostic:
    listed = ", ".join(f"`{name}`" for name in sorted(names))
    cause = f"the spec has no `outputs`, and the loss `{loss.name}` has no label"
    message = f"{cause}, so its prediction is taken to be {listed}"
    fix = "Name what the model should give under `outputs`."
    return Diagnostic(message, loss.at, fix=fix, severity="warning", code="guessed-outputs", layer=loss.name)
