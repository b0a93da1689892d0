"""Trains an `ensemble` by cross-validation: each member learns from all folds but its own, and stops on that one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from pipeline.backends.torch.module import Network
from pipeline.compiler.ensembles import group_parameters, trained_ensemble
from pipeline.data import Batch, Dataset
from pipeline.data.folds import deal_folds
from pipeline.data.spool import Spool
from pipeline.ir.graph import Graph
from pipeline.ir.layer import Weights
from pipeline.ir.node import Computation, Node
from pipeline.ir.ops import Ops
from pipeline.ir.options import Ref
from pipeline.ir.samples import take_samples
from pipeline.ir.types import dense
from pipeline.ir.values import Value
from pipeline.layers.elementwise import Activate
from pipeline.layers.members import Ensemble
from pipeline.store.scores import Scores
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.training.distributed import ProcessGroup
from pipeline.training.evaluation import BATCH_SIZE, collect_values, eval_mode, evaluation_graph

FOLD = Ref("(fold)")  # an input of the training rows: [members], 1 for the member that does not learn from the row
OUT_OF_FOLD = "out_of_fold"  # beside `validation` and `test`, among the scores of a run
MOST_ROWS = 50_000  # that decide when members stop, and the shares of their groups
MOST_VALUES = 4_000_000  # of the answers that the shares are fitted on
# A member's later weights replace its best while their loss is within this share of it. The mean of many members
# gains from training that goes a little too far for each alone.
TOLERANCE = 0.015
SHARE_STEPS, SHARE_RATE = 60, 0.1


class MemberLosses(Computation):
    """[groups, members]: a loss layer's value for each member's own answer."""

    op = "member_losses"

    groups: list[Ref]
    others: list[Ref]  # what the loss reads besides the ensemble
    keys: list[str]  # the loss's option for each of them
    act: str
    loss: Computation

    def forward(self, ops: Ops, weights: Weights, groups: list[Value], others: Sequence[Value] = ()) -> Value:
        members, size = groups[0].type.shape
        copies = len(groups) * members
        answers = ops.reshape(ops.concat([each.data for each in groups], 1), [-1, size])
        activated = Activate.model_construct(act=self.act).finish(ops, Value(dense(size), answers))
        rows = ops.arange(ops.size(groups[0].data) * copies) // copies
        repeated = {key: take_samples(ops, each, rows) for key, each in zip(self.keys, others, strict=True)}
        losses = self.loss.forward(ops, {}, input=activated, **repeated)
        return groups[0].with_data(ops.reshape(losses.data, [-1, len(groups), members]))


class InFoldLoss(Computation):
    """The mean loss of the members that learn from a row. Each gets the gradient that it would get alone."""

    op = "in_fold_loss"
    is_loss = True

    losses: Ref
    fold: Ref
    label: str | None  # for class weights

    def forward(self, ops: Ops, weights: Weights, losses: Value, fold: Value) -> Value:
        groups, members = losses.type.shape
        learners = groups * (members - 1)
        total = ops.reduce("sum", ops.reduce("sum", losses.data, 1) * (1 - fold.data), 1, keep=True)
        return losses.with_data(ops.scale_gradient(total / learners, learners))


class OutOfFold(Computation):
    """The ensemble's answer from only the members that did not learn from the row."""

    op = "out_of_fold"

    groups: list[Ref]
    fold: Ref
    ensemble: Ensemble

    def forward(self, ops: Ops, weights: Weights, groups: list[Value], fold: Value) -> Value:
        return self.ensemble.mix(ops, weights, groups, ops.unsqueeze(fold.data, 2))


class CrossValidation:
    """The graphs that train and score an ensemble, and each member's best weights so far."""

    def __init__(self, graph: Graph, node: Node) -> None:
        assert isinstance(node.layer, Ensemble)
        self.node, self.ensemble, self.groups = node, node.layer, node.layer.input
        self.members = graph.type_of(self.groups[0]).shape[0]
        self.graph = replace(graph, inputs={**graph.inputs, FOLD: dense(self.members)})
        self._loss_names = {name: f"{name}.(members)" for name in graph.losses}
        self._weights = {group: group_parameters(graph, group) for group in self.groups}
        shapes = {name: graph.parameters[name].shape for names in self._weights.values() for name in names}
        self.best = {name: torch.zeros(shape) for name, shape in shapes.items()}
        self.errors = torch.full((len(self.groups), self.members), torch.inf, dtype=torch.float64)
        self.steps = torch.zeros(self.errors.shape, dtype=torch.int64)

    @classmethod
    def of(cls, graph: Graph) -> "CrossValidation | None":
        node = trained_ensemble(graph)
        return cls(graph, node) if node else None

    def state_tensors(self) -> dict[str, Tensor]:
        best = {f"best/{name}": each for name, each in self.best.items()}
        return best | {"member_errors": self.errors, "member_steps": self.steps}

    def with_folds(self, rows: Dataset) -> Dataset:
        """The rows, each with its fold. A row's fold depends only on its position."""
        if rows.rows < self.members:
            message = f"`{self.node.name}` needs a row for each of its {self.members} folds, and there are {rows.rows}"
            raise PipelineError(Diagnostic(message, self.node.at, fix="Use fewer `members`, or more rows."))
        spool, seen = Spool({**evaluation_graph(self.graph).inputs, FOLD: self.graph.inputs[FOLD]}), 0
        for batch in rows.batches(self.members * BATCH_SIZE):
            folds = deal_folds(np.arange(seen, seen + batch.samples), self.members)
            one_hot = np.eye(self.members, dtype=np.float32)[folds]
            spool.add(Batch(batch.arrays | {FOLD: one_hot}, batch.samples, spool.layout))
            seen += batch.samples
        spool.finish()
        return replace(rows, spool=spool)

    def training_graph(self) -> Graph:
        """The graph with each loss moved from the ensemble to its members."""
        nodes: dict[str, Node] = {}
        for name, node in self.graph.nodes.items():
            if name in self._loss_names:
                each = self._member_losses(node)
                label = getattr(node.layer, "label", None)
                loss = InFoldLoss.model_construct(losses=Ref(each.name), fold=FOLD, label=label and str(label))
                nodes[each.name], node = each, replace(node, layer=loss, reads=(each.name, FOLD))
            nodes[name] = node
        return replace(self.graph, nodes=nodes)

    def _member_losses(self, loss: Node) -> Node:
        others = {key: ref for key, ref in loss.layer.references() if key != "input"}
        layer = MemberLosses.model_construct(
            groups=self.groups, others=list(others.values()), keys=list(others), act=self.ensemble.act, loss=loss.layer
        )
        reads = (*self.groups, *others.values())
        return Node(self._loss_names[loss.name], layer, dense(*self.errors.shape), {}, reads, loss.at)

    def out_of_fold_graph(self) -> Graph:
        layer = OutOfFold.model_construct(groups=self.groups, fold=FOLD, ensemble=self.ensemble)
        node = replace(self.node, layer=layer, reads=(*self.node.reads, FOLD))
        return replace(self.graph, nodes={**self.graph.nodes, node.name: node})

    def validate(self, network: Network, rows: Dataset, step: int, process_group: ProcessGroup) -> Scores:
        """Score each member on its fold, and keep the weights of those at their best. Gives the mean best loss."""
        totals = torch.zeros(self.errors.shape, dtype=torch.float64, device=network.device)
        counts = totals.new_zeros(self.members)
        batches = islice(rows.batches(BATCH_SIZE), process_group.rank, MOST_ROWS // BATCH_SIZE, process_group.size)
        with eval_mode(network):
            for batch in batches:
                values = network.compute(batch.arrays, [FOLD, *self._loss_names.values()])
                fold = values.pop(FOLD).data
                counts += fold.sum(0)
                for losses in values.values():
                    totals += (losses.data * fold.unsqueeze(1)).sum(0)
        process_group.all_reduce([totals, counts])
        errors, tensors = (totals / counts).cpu(), network.tensors()
        self.errors.copy_(torch.fmin(self.errors, errors))
        is_kept = errors <= self.errors + TOLERANCE * self.errors.abs()
        self.steps[is_kept] = step
        for group, members in zip(self.groups, is_kept, strict=True):
            for name in self._weights[group]:
                self.best[name][members] = tensors[name].detach().cpu()[members]
        return Scores(int(counts.sum()), {"members": float(self.errors.mean())}, {})

    def final_weights(self, network: Network, rows: Dataset) -> dict[str, np.ndarray]:
        """Each member's best weights, and the shares of the groups. An untrained network keeps its own."""
        if not self.steps.any():
            return network.arrays()
        tensors = network.tensors()
        for name, best in self.best.items():
            tensors[name].detach().copy_(best)
        shares = self.node.parameters["shares"]
        return network.arrays() | {shares: self._fit_shares(network, rows, shares)}

    def _fit_shares(self, network: Network, rows: Dataset, shares: str) -> np.ndarray:
        """Minimise the out-of-fold loss, in a graph whose inputs are the members' answers."""
        graph = self.out_of_fold_graph().with_inputs(self.groups).select(self.graph.losses)
        learned = replace(graph.parameters[shares], statistic=False)
        mixer = Network(replace(graph, parameters={shares: learned}), optimize=False)
        most = min(MOST_ROWS, MOST_VALUES // sum(each.size for each in graph.inputs.values()))
        answers = collect_values(network, islice(rows.batches(BATCH_SIZE), 1 + most // BATCH_SIZE), list(graph.inputs))
        # Adam's small steps leave the shares near equal where the loss hardly tells the groups apart.
        optimizer = torch.optim.Adam(mixer.parameters(), SHARE_RATE)
        for _ in range(SHARE_STEPS if self.groups[1:] else 0):
            optimizer.zero_grad()
            mixer.loss(answers).backward()
            optimizer.step()
        return mixer.arrays()[shares]

    def summary(self, weights: Mapping[str, np.ndarray]) -> str:
        shares = torch.tensor(weights[self.node.parameters["shares"]]).softmax(0)
        lines = [f"Each member of `{self.node.name}` keeps the weights that did best on its own fold:"]
        for group, share, errors, steps in zip(self.groups, shares, self.errors, self.steps, strict=True):
            kept = f"steps {int(steps.min()):,} to {int(steps.max()):,}"
            lines.append(f"  {group}: share {share:.2f}, loss {errors.mean():.5g}, {kept}")
        return "\n".join(lines)
