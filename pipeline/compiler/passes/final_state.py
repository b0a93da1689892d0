"""Where only the final state of a recurrent layer is used, the other steps are never written out."""

from dataclasses import replace

from pipeline.compiler.passes.rewriting import only_read_once
from pipeline.ir.graph import Graph
from pipeline.ir.node import Computation, Weights
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref
from pipeline.ir.segments import steps_per_sample
from pipeline.ir.traits import Traits
from pipeline.ir.values import Value
from pipeline.layers.recurrent import Recurrent
from pipeline.layers.sequences import Pool


class FinalState(Computation):
    """A recurrent layer fused with the `pool` that takes its last state."""

    op = "final_state"
    takes_dense_parts = True

    input: Ref
    recurrent: Recurrent
    pool: Pool

    @property
    def traits(self) -> Traits:
        return self.recurrent.traits | self.pool.traits

    def forward(self, ops: Ops, weights: Weights, input: Value) -> Value:
        layer, lengths = self.recurrent, steps_per_sample(ops, input)
        x, cell_weights = layer.operands(ops, weights, input)
        return Value(input.type, ops.recur(layer.formula, x, lengths, cell_weights, layer.reverse, final=True))

    def finish(self, ops: Ops, value: Value) -> Value:
        # Dropout and gradient clipping work element by element, so they can follow the choice of a step.
        return self.pool.finish(ops, self.recurrent.finish(ops, value))


def fuse_final_states(graph: Graph) -> Graph:
    nodes, read_once = dict(graph.nodes), only_read_once(graph)
    for name, node in graph.nodes.items():
        pool = node.layer
        if type(pool) is not Pool or node.type.levels or node.parameters or pool.input not in read_once:
            continue
        source = graph.nodes[pool.input]
        layer = source.layer
        if not isinstance(layer, Recurrent) or not layer.class_traits.is_pure:
            continue
        if pool.how == ("first" if layer.reverse else "last"):
            pool = pool.model_copy(update={"input": layer.input})
            fused = FinalState.model_construct(input=layer.input, recurrent=layer, pool=pool)
            nodes[name] = replace(node, layer=fused, parameters=source.parameters, reads=source.reads)
    return replace(graph, nodes=nodes)
