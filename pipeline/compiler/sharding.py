"""`train.shard`: which weights are split across processes, and what cannot be combined with that."""

from collections.abc import Iterator

from pipeline.compiler.ensembles import trained_ensemble
from pipeline.compiler.schema.train import Train
from pipeline.compiler.spec import Spec
from pipeline.ir.graph import Graph
from pipeline.ir.parameters import Parameter
from pipeline.syntax.diagnostics import Diagnostic

# From this many values on, a weight may be sharded or get sparse updates, and is never stacked or flattened.
LARGE = 2**17


def sharded_parameters(graph: Graph, train: Train) -> dict[str, Parameter]:
    """The weights that several processes would split. All sizes must be known."""
    if train.shard == "none":
        return {}
    plain = (each for each in graph.parameters.values() if not (each.statistic or each.options.lora or each.adapts))
    return {each.name: each for each in plain if each.size >= LARGE and (each.by_row or train.shard == "all")}


def sharding_problems(spec: Spec, graph: Graph) -> Iterator[Diagnostic]:
    if spec.train.shard == "none":
        return
    at = spec.locate("train", "shard")
    if trained_ensemble(graph):
        yield Diagnostic("`train.shard` cannot be used with an `ensemble`", at)
    if any(each.trained and each.options.update == "early" for each in graph.parameters.values()):
        yield Diagnostic("`train.shard` cannot be used with `update: early`", at)
