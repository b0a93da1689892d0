"""One training step."""

import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.backends.torch.module import Network
from pipeline.backends.torch.precision import matmul_precision
from pipeline.compiler.schema.train import Train
from pipeline.compiler.sharding import sharded_parameters
from pipeline.compiler.training import can_compile, labelled_losses
from pipeline.data import Batch
from pipeline.ir.adapters import with_adapters
from pipeline.ir.graph import Graph
from pipeline.training.distributed import SINGLE_PROCESS, ProcessGroup
from pipeline.training.divergence import explain_divergence
from pipeline.training.feeding import ahead_on_gpu
from pipeline.training.optim import Optimizers
from pipeline.training.schedule import Position, rate_factor
from pipeline.training.sharding import ShardedNetwork

# Where each step looks at its loss. On a GPU that would make the host wait.
CHECKED_DEVICES = ("cpu",)

Shard = Mapping[str, Any] | list[Mapping[str, Any]] | None  # a process's share of a batch: whole, in parts, or empty


class Trainer:
    """A network with its optimisers. `step` learns from one batch."""

    def __init__(
        self,
        graph: Graph,
        options: Train,
        weights: Mapping[str, np.ndarray] | None = None,
        device: torch.device | str = "cpu",
        *,
        optimize: bool = True,
        process_group: ProcessGroup = SINGLE_PROCESS,
        run_samples: int | None = None,
        class_weights: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """`run_samples` is for a schedule that spans the run. `class_weights` are by label input."""
        self.options, self.process_group, self.run_samples = options, process_group, run_samples
        self.device = torch.device(device)
        self.network: Network
        if process_group.size > 1 and sharded_parameters(graph, options):
            self.network = ShardedNetwork(with_adapters(graph), options, weights, self.device, optimize, process_group)
        else:
            self.network = Network(with_adapters(graph), weights, options.seed, optimize).to(self.device)
        self.optimizers = Optimizers(self.network, options, process_group)
        if options.compile and can_compile(graph):
            self.network.compile_loss()
        self.done = Position()
        self.rate = self._full_rate = float(options.optimizer.setting("learning_rate"))
        self.checks_each_loss = self.device.type in CHECKED_DEVICES
        self._losses = graph.losses
        self._class_weights = {
            loss: (label, torch.tensor(factors, dtype=torch.float32, device=self.device))
            for label, factors in (class_weights or {}).items()
            for loss in labelled_losses(graph, label)
        }
        labels = dict.fromkeys(label for label, _ in self._class_weights.values())
        self._outputs = [*self._losses, *labels] if labels else None  # None stands for the summed loss

    def feed(self, shards: Iterable[tuple[Batch, int]]) -> Iterable[tuple[Shard, int]]:
        """The arguments of `step`, from this process's shard of each batch and the whole batch's size."""
        if self.options.accumulate > 1:
            return ((self._micro_batches(shard), samples) for shard, samples in shards)
        arrays = ((shard.arrays if shard.samples else None, samples) for shard, samples in shards)
        return ahead_on_gpu(self.network, arrays, self._outputs)

    def _micro_batches(self, shard: Batch) -> list[Mapping[str, Any]]:
        count = self.options.accumulate
        bounds = sorted({shard.samples * part // count for part in range(count + 1)})
        return [shard.slice(first, last).arrays for first, last in itertools.pairwise(bounds)]

    def step(self, batch: Shard, samples: int) -> Tensor:
        """Gives the loss, summed over the batch and still on the device.

        With several processes, `batch` is this one's shard, or None if that is empty, and `samples` counts all shards.
        """
        self.seed_randomness()
        self.rate = self._full_rate * rate_factor(self.options.schedule, self.done, samples, self.run_samples)
        self.optimizers.set_learning_rate(self.rate)
        self.optimizers.zero_grad()
        parts: Sequence[Mapping[str, Any] | None] = (batch or [None]) if isinstance(batch, list) else [batch]
        if isinstance(self.network, ShardedNetwork):  # all processes take part in each pass
            parts = [*parts, *[None] * (self.options.accumulate - len(parts))]
        with nullcontext() if self.device.type == "cpu" else matmul_precision(self.options.precision):
            losses = [self._backward(part, samples, self.optimizers.accumulate) for part in parts[:-1]]
            losses.append(self._backward(parts[-1], samples, self.optimizers.backward))
        loss = torch.stack(losses).sum() if losses[1:] else losses[0]
        self.process_group.all_reduce([loss])
        if self.checks_each_loss and not math.isfinite(loss.item()):
            self.seed_randomness()
            bad = next((part for part, each in zip(parts, losses, strict=True) if not each.isfinite()), None)
            raise explain_divergence(self.network, bad, self.done, self.process_group)
        self.done.steps += 1
        self.done.samples += samples
        self.optimizers.step(self.done.steps)
        return loss

    def _backward(self, batch: Mapping[str, Any] | None, samples: int, backward: Callable[..., None]) -> Tensor:
        """Add these rows' gradients to those of the step, and give their loss."""
        loss = torch.zeros((), device=self.device) if batch is None else self._loss(batch)
        scale = torch.full_like(loss, 1 / samples if self.options.reduction == "mean" else 1.0)
        backward(self.network.finish_forward(loss, scale) if isinstance(self.network, ShardedNetwork) else loss, scale)
        return loss.detach()

    def finish_epoch(self) -> None:
        self.optimizers.finish_epoch(self.done.steps)
        self.done.epochs += 1

    def gather_weights(self) -> None:
        """After training, swap a sharded network for a whole one, which only the main process can run."""
        if isinstance(self.network, ShardedNetwork):
            del self.optimizers  # to make room
            self.network = self.network.gathered()

    def averaged(self) -> AbstractContextManager[None]:
        """Within it, the network has the weights to validate and save."""
        return self.optimizers.average.applied() if self.optimizers.average else nullcontext()

    def state_tensors(self) -> dict[str, Tensor]:
        """Every tensor that training changes. Writing into them restores it."""
        weights = {f"weights/{name}": tensor.detach() for name, tensor in self.network.tensors().items()}
        return weights | self.optimizers.state_tensors()

    def seed_randomness(self) -> None:
        """Random draws depend on the step alone, so a checkpoint needs no generator state."""
        seed = zlib.crc32(b"%d %d %d" % (self.options.seed, self.done.steps, self.process_group.rank))
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _loss(self, batch: Mapping[str, Any]) -> Tensor:
        if self.options.precision != "bf16":
            return self._weighted_loss(batch)
        with torch.autocast(self.device.type, torch.bfloat16):
            return self._weighted_loss(batch).float()

    def _weighted_loss(self, batch: Mapping[str, Any]) -> Tensor:
        if not self._class_weights:
            return self.network.loss(batch)
        values = self.network.compute(batch, self._outputs)
        rows = {name: values[name].data for name in self._losses}
        for name, (label, factors) in self._class_weights.items():
            rows[name] = rows[name] * factors[values[label].data].unsqueeze(1)
        return torch.cat(list(rows.values())).sum()
