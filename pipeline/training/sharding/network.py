"""The network of `train.shard`, which stores only this process's rows of its large weights."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from pipeline.backends.torch.module import Network, fill_initial_rows
from pipeline.backends.torch.ops import TorchOps
from pipeline.backends.torch.plan import Names, Plan, SiblingGroup, StackedValues, StackedWeights
from pipeline.backends.torch.recording import RecordingOps
from pipeline.backends.torch.symbols import NeedsValues
from pipeline.compiler.schema.train import Train
from pipeline.compiler.sharding import sharded_parameters
from pipeline.ir.graph import Graph, Node
from pipeline.ir.parameters import ZEROS
from pipeline.ir.values import Value
from pipeline.training.distributed import ProcessGroup
from pipeline.training.sharding.exchange import Exchange, TableShard, rows_of_rank


class ShardedNetwork(Network):
    """A network whose large weights are split by rows across the processes.

    A table's rows are fetched from their owners as a batch needs them. Any other weight is gathered by FSDP.
    Run it only inside `serving_other_processes`, or follow the run with `finish_forward`.
    `tensors()` gives the shards, so optimisers and their state are sharded without knowing it.
    """

    def __init__(
        self,
        graph: Graph,
        train: Train,
        weights: Mapping[str, np.ndarray] | None,
        device: torch.device,
        optimize: bool,
        process_group: ProcessGroup,
    ) -> None:
        """Only the main process needs to give `weights`."""
        sharded, weights = sharded_parameters(graph, train), weights or {}
        rank, size = process_group.rank, process_group.size
        rows = {name: rows_of_rank(each.shape[0], rank, size) for name, each in sharded.items()}
        dense = {name: each for name, each in sharded.items() if not each.by_row}
        # FSDP makes its own shards.
        counts = {name: 0 if name in dense else each.stop - each.start for name, each in rows.items()}
        others = {name: each for name, each in weights.items() if name not in sharded}
        super().__init__(_with_row_counts(graph, counts), others, train.seed, optimize)
        self.graph, self.rows, self.process_group, self._dense = graph, rows, process_group, dense
        self.to(device)

        tensors = self.tensors()
        table_names = [name for name in sharded if name not in dense]
        tables = [TableShard(tensors[name], sharded[name].shape[0], rows[name].start) for name in table_names]
        self._exchange = Exchange(tables, process_group, self.device)
        self.sparse_gradients.update(table_names)
        for number, table in enumerate(tables):
            vars(table.weight)["read_rows"] = partial(self._exchange.read_rows, number)
        self._layers = sorted({self._dense_weights_of(node) for node in graph.nodes.values()})
        if dense:
            from pipeline.training.sharding.fsdp import GatheredWeights  # slow to import

            self._gathered = GatheredWeights(dense, process_group, self.device)
            for name, shard in self._gathered.shards.items():
                tensors[name].data = shard

        given = process_group.broadcast_object([name for name in sharded if name in weights])
        for name, parameter in sharded.items():
            if name in given:
                self._scatter(name, weights.get(name))
            else:
                fill_initial_rows(tensors[name].detach(), rows[name].start, parameter, train.seed)

    def finish_forward(self, loss: Tensor, scale: Tensor) -> Tensor:
        """Wait for the others' forward passes, and give the loss whose backward pass is still to run.

        With FSDP that pass runs here, before DDP's, as the two would not interleave in the same order everywhere.
        """
        self.serve()
        if not self._dense:
            return loss
        self._gathered.backward(loss, scale)
        return loss.detach()

    def collect_gradients(self) -> None:
        """After the backward pass, give each shard its gradient, summed over all processes."""
        self._exchange.send_gradients()
        for name in self._dense:
            self._stored((name,)).grad = self._gathered.take_gradient(name)

    def serve(self) -> None:
        """Answer the other processes' requests for weights, until all have called this."""
        self._exchange.serve(lambda layer: self._gathered.run(self._layers[layer], lambda whole: None))

    def gathered(self) -> Network:
        """A plain network on the CPU. In all but the main process, the sharded weights have no rows."""
        group, tensors = self.process_group, self.tensors()
        counts = {name: self.graph.parameters[name].shape[0] if group.is_main else 0 for name in self.rows}
        others = {name: each.detach().cpu().numpy() for name, each in tensors.items() if name not in self.rows}
        network = Network(_with_row_counts(self.graph, counts), others, optimize=self.optimize)
        for name in self.rows:
            shard = tensors[name].detach().cpu()
            if not group.is_main:
                dist.send(shard, group.main_rank, group.waiting_group)
                continue
            for rank, part in enumerate(self._parts(network.tensors()[name].detach())):
                if rank == group.rank:
                    part.copy_(shard)
                else:
                    dist.recv(part, rank, group.waiting_group)
        return network

    def _scatter(self, name: str, values: np.ndarray | None) -> None:
        """Fill each process's shard of a weight from the whole `values`, which the main process has."""
        group, shard = self.process_group, self._stored((name,)).detach()
        if not group.is_main:
            received = shard.cpu()
            dist.recv(received, group.main_rank, group.waiting_group)
            shard.copy_(received)
            return
        assert values is not None
        for rank, rows in enumerate(self._parts(values.reshape(self.graph.parameters[name].shape))):
            part = torch.tensor(rows, dtype=shard.dtype).contiguous()
            if rank == group.rank:
                shard.copy_(part)
            else:
                dist.send(part, rank, group.waiting_group)

    def _parts(self, whole: Any) -> list[Any]:
        size = self.process_group.size
        return [whole[rows_of_rank(len(whole), rank, size)] for rank in range(size)]

    def _dense_weights_of(self, node: Node) -> Names:
        return tuple(sorted(self._dense.keys() & node.parameters.values()))

    def _plan(self, outputs: Names) -> Plan:
        if not self._dense:
            return super()._plan(outputs)
        plan = Plan(self.graph.select(outputs), self.optimize, on_gpu=False)  # so that no two layers become one
        for index, group in enumerate(plan.groups):
            if names := self._dense_weights_of(group.first):
                plan.groups[index] = _GatheringLayer(group.first, partial(self._with_whole, names))
        return plan

    def _with_whole(self, names: Names, compute: Callable[[dict[str, Tensor]], None]) -> None:
        self._exchange.wait_at(self._layers.index(names))
        self._gathered.run(names, compute)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A shard cannot move into cuDNN's buffer."""
        return nn.Module._apply(self, fn, recurse) if self._dense else super()._apply(fn, recurse)


class _GatheringLayer(SiblingGroup):
    """A layer that runs while its sharded weights are whole. Their size rules out siblings."""

    def __init__(self, node: Node, with_whole: Callable[..., None]) -> None:
        super().__init__([node])
        self._with_whole = with_whole

    def run(self, ops: TorchOps, known: StackedValues, weights: StackedWeights) -> Value:
        if isinstance(ops, RecordingOps):
            raise NeedsValues("FSDP gathers weights between the layers")
        run_layer, name = super().run, self.first.name

        def compute(whole: dict[str, Tensor]) -> None:
            weights.update(whole)
            result = run_layer(ops, known, weights)
            if any(result.data._base is each or result.data is each for each in whole.values()):
                known[name] = replace(result, data=result.data.clone())  # the weight is about to be freed

        self._with_whole(compute)
        return known[name]


def _with_row_counts(graph: Graph, counts: Mapping[str, int]) -> Graph:
    """The graph with these weights cut to so many rows, which start as zeros."""
    parameters = dict(graph.parameters)
    for name, count in counts.items():
        whole = parameters[name]
        parameters[name] = replace(whole, shape=(count, *whole.shape[1:]), init=ZEROS)
    return replace(graph, parameters=parameters)


def sharded_rows(network: Network) -> Mapping[str, slice]:
    """For each sharded weight, the rows that this process holds."""
    return network.rows if isinstance(network, ShardedNetwork) else {}


@contextmanager
def serving_other_processes(network: Network) -> Iterator[None]:
    """Lets each process run a sharded network as often as it likes. All must enter it together."""
    yield
    if isinstance(network, ShardedNetwork):
        network.serve()
