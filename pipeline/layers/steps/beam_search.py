"""Generates sequences of ids, inside the graph on both backends."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import NonNegativeInt, PrivateAttr, model_validator

from pipeline.ir.graph import Graph
from pipeline.ir.layer import Weights
from pipeline.ir.nested import ParsedLayer
from pipeline.ir.node import Node
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref, Size
from pipeline.ir.samples import take_samples
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, sample_count
from pipeline.ir.sizes import at_least, same_size
from pipeline.ir.sparse import merged
from pipeline.ir.traits import PURE
from pipeline.ir.types import Type, ids
from pipeline.ir.values import Tensor, Value
from pipeline.layers.linear import Embedding, hidden_activation
from pipeline.layers.matrices import named
from pipeline.layers.steps.body import LoopLayer
from pipeline.layers.steps.network import StepNetwork
from pipeline.layers.steps.runner import run_nodes
from pipeline.layers.steps.schedule import StepSchedule, schedule
from pipeline.layers.steps.search import BeamDecoder
from pipeline.syntax.diagnostics import PipelineError


class BeamSearch(LoopLayer, op="beam_search", traits=PURE):
    """The likeliest sequences of ids for each sample, best first. Its step gives the probabilities of the next id.

    A sequence has no start mark, and has the end mark unless `max_length` cut it off. Its score is the sum of the
    logarithms of its ids' probabilities.
    """

    naming = ("memories", "layers")

    network: Ref | None = None
    """A step network whose layers, memories and weights it uses, in place of its own."""
    layers: dict[str, Any] = {}
    """The layers of one step, if it has no `network`. They can also read any input or layer outside."""
    word: Ref
    """The name by which the layers read the id chosen at the step before.

    With a `network`, it names the memory or step that this id replaces, or a step of an `embedding` of it.
    """
    size: Size | None = None
    """How many ids there are. By default, the `size` of the step's result."""
    start: NonNegativeInt
    """The id that the first step reads."""
    end: NonNegativeInt
    """The id that ends a sequence."""
    beam: Size = 4
    """How many unfinished sequences are kept. With 1, the best id is taken at each step."""
    results: Size | None = None
    """The most sequences to give for a sample. By default `beam`."""
    max_length: Size = 100
    """The most ids in a sequence, the end mark included."""
    logits: bool = False
    """The step gives raw scores, not probabilities."""
    drop_finished: bool = False
    """Forget a finished sequence as soon as it scores below all the unfinished ones, although they will fall."""
    also: list[Ref] = []
    """Layers of its own to give as well. Outside, each name is that layer's value at every id of every result."""
    like: Ref | None = None
    """A value with the samples to generate for, if the step reads nothing from outside."""

    _plan: StepSchedule = PrivateAttr()
    _network: StepNetwork | None = PrivateAttr(None)
    _network_failed: bool = PrivateAttr(False)  # the options of its network are wrong, which has been reported

    @model_validator(mode="after")
    def _one_step(self) -> Self:
        if bool(self.network) == bool(self.layers) or (self.network and self.memories):
            raise ValueError("should have either a `network`, or `layers` and `memories` of its own")
        return self

    @property
    def given(self) -> Collection[str]:
        return {self.word, *(self._network.each if self._network else ())}

    def own_references(self) -> Iterator[tuple[str, Ref]]:
        if self.like:
            yield "like", self.like

    def completed(self, siblings: Mapping[str, ParsedLayer]) -> Self:
        written = siblings.get(self.network or "")
        network = written.layer if written else None
        if not isinstance(network, StepNetwork):
            self._network_failed = written is not None and network is None
            return self
        output = self.output or Ref(network.result)
        needed = network.needed_for(output, without=self.word)
        memories = {name: each for name, each in network.memories.items() if name in needed}
        inner = {name: each for name, each in network.inner.items() if name in needed}
        word, source = self.word, network.each.get(self.word, "")
        if source in siblings and isinstance(table := siblings[source].layer, Embedding):
            # The network steps through the vectors of the ids, so the search looks up its own in the same table.
            word, weight = Ref(f"{self.word}.id"), named(table.weight, f"{source}.weight")
            lookup = table.model_copy(update={"input": word, "weight": weight})
            inner[self.word] = ParsedLayer(lookup, siblings[source].tree)
        whole = self.model_copy(update={"memories": memories, "output": output, "word": word})
        steps = {name: ref for name, ref in network.each.items() if name in needed}
        whole._network = network.model_copy(update={"each": steps})
        return whole.with_inner(inner)

    def infer(self, scope: Scope, outer: Mapping[str, Type]) -> Type:
        self._check_options(scope)
        size = self.size or self.size_of(self.result, ChainMap(dict(outer), scope.context.types))
        if size is None:
            message = f"needs a `size`, the number of ids, since `{self.result}` has no such option"
            raise scope.problem(message, code="missing-key")
        for key in ("start", "end"):
            if not at_least(size - 1, getattr(self, key)):
                raise scope.problem(f"has `{key}: {getattr(self, key)}`, but its ids end at {size - 1}", option=key)
        body = self.check_body(scope, {**outer, self.word: replace(ids(size), name=self.word)})
        self._check_result(scope, body.graph, size)
        levels = scope.new_level(0), scope.new_level(1)
        for name in self.also:
            node = None if self.network else body.graph.nodes.get(name)
            if node is None or node.type.depth or node.type.kind not in ("dense", "ids"):
                message = f"cannot also give `{name}`, which is not a layer of its own with one row at each step"
                raise scope.problem(message, option="also", code="search-also")
            scope.part(str(name), node.type.with_levels(levels))
        checked = scope.layer = self.with_body(body.select([self.result, *self.also]))
        checked._plan = schedule(checked.body, [self.word], generating=True)
        if any(key != "like" for key, _ in checked.references()):
            scope.unused("like", "the step reads other values from outside, which give the samples")
        if not any(checked.references()):
            fix = "Add `like:` with the name of an input, and it generates for each of that input's samples."
            message = "reads nothing from outside, so it cannot tell how many samples there are"
            raise scope.problem(message, fix=fix, code="no-samples")
        scope.pairings += [replace(each, layer=scope.name, through=None) for each in checked.body.graph.pairings]
        return Type("ids", (size,), levels, scored=True)

    def _check_options(self, scope: Scope) -> None:
        if self._network_failed:
            raise PipelineError
        if self.network and not self._network:
            raise scope.problem(f"needs a step network beside it, and `{self.network}` is not one", option="network")
        if self._network and (unknown := list(self._network.each)):
            message = f"generates `{self.word}`, but `{self.network}` also needs `{unknown[0]}` at each step"
            fix = "`word` names the step or memory that holds the id before. A search has no other sequence to walk."
            raise scope.problem(message, option="word", fix=fix)
        if self.word in {*self.memories, *self.producers()}:
            raise scope.problem(f"has a layer or memory called `{self.word}`, which is its `word`", option="word")
        if self.beam == 1:
            scope.unused("drop_finished", "with `beam: 1`, the search ends with its first finished sequence")
        if not at_least(self.beam, self.results or 0):
            raise scope.problem(f"cannot give {self.results} results from a beam of {self.beam}", option="results")

    def _check_result(self, scope: Scope, step: Graph, size: int) -> None:
        result, type, at = self.result, step.type_of(self.result), ("layers", self.result)
        if type.kind != "dense" or type.depth or not same_size(type.size, size):
            message = f"needs a probability for each of its {size} ids, but `{result}` is {type}"
            raise scope.problem(message, option=at, code="search-result")
        last = step.nodes[result].written if result in step.nodes else None
        if (act := hidden_activation(last)) and not self.logits:
            message = f"needs probabilities, but the activation of `{result}` is {act}"
            fix = f"Give `{result}` `act: softmax`, or set `logits: true` here."
            code = "search-probabilities"
            raise scope.problem(message, option=at, fix=fix, code=code, result=result, activation="softmax")

    def narrowed(self, node: Node, needed: Collection[str]) -> Node:
        return self.node_for(node)

    def forward(self, ops: Ops, weights: Weights, outer: Mapping[str, Value]) -> Value:
        plan, samples = self._plan, sample_count(ops, next(iter(outer.values())))
        owners = ops.arange(samples * self.beam) // self.beam
        once = run_nodes(ops, weights, plan.fixed, dict(outer))
        reads = [name for name in dict.fromkeys([*plan.loop_reads, self.result, *self.also]) if name in once]
        fixed = {name: take_samples(ops, once[name], owners) for name in reads}
        type = ids(plan.body.graph.type_of(self.result).size)

        def step(words: Tensor, memories: Sequence[Value]) -> tuple[Tensor, list[Value], dict[str, Value]]:
            known = fixed | dict(zip(plan.memories, memories, strict=True)) | {self.word: Value(type, words)}
            run_nodes(ops, weights, plan.loop, known)
            following = [plan.body.following(ops, name, known) for name in plan.memories]
            also = {str(name): merged(ops, known[name]) for name in self.also}
            return ops.stop_gradient(self._log_probabilities(ops, known[self.result])), following, also

        boots = (plan.body.first(ops, weights, name, once, samples) for name in plan.memories)
        first = [take_samples(ops, each, owners) for each in boots]
        results = self.results or self.beam
        search = BeamDecoder(self.start, self.end, self.beam, results, self.max_length, self.drop_finished)
        return search.run(ops, step, first, samples, type)

    def _log_probabilities(self, ops: Ops, result: Value) -> Tensor:
        if self.logits or result.activation == "softmax":
            return ops.log_softmax(flat(ops, result) if self.logits else result.logits)
        return ops.apply("log", flat(ops, result))
