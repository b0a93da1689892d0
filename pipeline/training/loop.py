"""The training loop: steps, validations and checkpoints. It can resume from a checkpoint taken before any step."""

import math
import time
from collections.abc import Callable, Iterable
from itertools import chain, islice
from pathlib import Path

import torch

from pipeline.data import Batch, Splits
from pipeline.store.history import Evaluation
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.training.checkpoint import RunState
from pipeline.training.distributed_dataset import DistributedDataset
from pipeline.training.divergence import require_finite_weights
from pipeline.training.evaluation import score
from pipeline.training.events import Events
from pipeline.training.items import ItemStatistics
from pipeline.training.monitor import Monitor
from pipeline.training.progress import Display
from pipeline.training.schedule import RunLength
from pipeline.training.signals import Interrupted, PendingSignal, deferred_signals
from pipeline.training.trainer import Shard

CURVE_STEPS = 50  # between points of the loss curve, which is also how often the host waits for a GPU
CHECKPOINT_SECONDS = 120
CHECKPOINT_SHARE = 0.05  # of the run's time, at most, goes to checkpoints that no option asks for
DISK_SPEED = 500e6  # bytes a second, assumed until a checkpoint has been timed


class _Rewind(Exception):
    """Some loss since the last point of the curve was not finite, and the weights have moved on since."""


class Loop:
    """Runs the epochs that `state` has yet to do."""

    def __init__(
        self,
        state: RunState,
        splits: Splits,
        monitor: Monitor,
        checkpoint: Path,
        events: Events,
        display: Display,
        items: ItemStatistics,
        on_evaluation: Callable[[Evaluation], bool],
        on_checkpoint: Callable[[], None],
    ) -> None:
        self.on_checkpoint = on_checkpoint
        self.on_evaluation, self._is_stopped = on_evaluation, False
        self.state, self.splits, self.monitor = state, splits, monitor
        self.checkpoint, self.events, self.display, self.items = checkpoint, events, display, items
        self.trainer, self.options, self.process_group = (
            state.trainer,
            state.trainer.options,
            state.trainer.process_group,
        )
        self.length = RunLength.of(self.options, splits.train.rows)
        self._signal = PendingSignal()
        self._losses: list[torch.Tensor] = []  # not yet read from the device
        self._saved_at = time.monotonic()
        self._saving_takes = sum(each.nbytes for each in state.tensors().values()) / DISK_SPEED
        self._saved_step = self.trainer.done.steps

    def run(self) -> None:
        self.process_group.barrier()  # the main one has been setting up the folder
        with deferred_signals() as self._signal, self.display.running():
            if not (self.trainer.checks_each_loss or self.process_group.all_reduce_max(self.checkpoint.exists())):
                self._save()  # so that there is one to rewind to
            try:
                self._epochs()
            except _Rewind:
                self.display.say("A loss was not finite. Taking the steps since the last checkpoint again, one by one.")
                self.state.restore(self.checkpoint)
                self.trainer.checks_each_loss = True
                self._epochs()
            self._save()
            self._stop_if_asked()

    def _epochs(self) -> None:
        done = self.trainer.done
        if self.options.steps:  # its epochs may be too short for a bar or a validation each
            self.display.start_bar(f"{self.length.steps:,} steps", done.samples, self.length.samples)
        while True:
            is_finished = done.steps >= self.length.steps
            is_between_epochs = done.epochs and not self.state.batches
            if is_finished or (is_between_epochs and (not self.options.steps or self._validation_is_due())):
                self._evaluate(done.epochs + bool(self.state.batches))
            if is_finished or self._ends_early():
                return
            self._epoch()

    def _epoch(self) -> None:
        state, done, options, rows = self.state, self.trainer.done, self.options, self.splits.train
        if not options.steps:
            self.display.start_epoch(done.epochs + 1, options.epochs, state.batches * options.batch_size, rows.rows)
        count = min(self.length.epoch_steps - state.batches, self.length.steps - done.steps)
        for arrays, samples in islice(self._shards(), count):
            # This comes before a step, not after it, so that an epoch's last step is evaluated only once.
            if state.batches and self._validation_is_due():
                self._evaluate(done.epochs + 1)
                if self._ends_early():
                    return
            self._stop_if_asked()
            if self._checkpoint_is_due():
                self._save()
            self._step(arrays, samples)
        if state.batches == self.length.epoch_steps:
            self.trainer.finish_epoch()
            state.batches = 0
        else:
            self.trainer.optimizers.finish_epoch(done.steps)

    def _shards(self) -> Iterable[tuple[Shard, int]]:
        """This process's part of each batch that is left of the epoch."""
        rows, feed = self.splits.train, self.trainer.feed
        seed = self.options.seed if self.options.shuffle else None
        order = self.options.batch_size, seed, self.trainer.done.epochs, self.state.batches
        if isinstance(rows, DistributedDataset):
            return chain.from_iterable(map(feed, rows.shards(*order)))  # so that no exchange is on `feed`'s thread
        return feed((self._shard(batch), batch.samples) for batch in rows.batches(*order))

    def _shard(self, batch: Batch) -> Batch:
        return batch if self.process_group.size == 1 else batch.slice(*self.process_group.shard(batch.samples))

    def _ends_early(self) -> bool:
        return self._is_stopped or self.monitor.has_stalled(self.state.history.evaluations)

    def _validation_is_due(self) -> bool:
        every = self.length.validate_every
        return every is not None and self.trainer.done.steps % every == 0

    def _step(self, arrays: Shard, samples: int) -> None:
        self._losses.append(self.trainer.step(arrays, samples))
        self.state.batches += 1
        point = self.state.history.open
        point.step, point.rate = self.trainer.done.steps, self.trainer.rate
        point.samples += samples
        self.display.advance(samples)
        if point.step % CURVE_STEPS == 0:
            self._read_losses()
            self.display.show_loss(point.step, point.loss)
            self.state.history.close_point()
            self.events.write(self.state.history)

    def _read_losses(self) -> None:
        losses = torch.stack(self._losses).tolist() if self._losses else []
        self._losses = []
        for loss in losses:
            if not math.isfinite(loss):
                raise _Rewind
            self.state.history.open.total += loss

    def _evaluate(self, epoch: int) -> None:
        history, network = self.state.history, self.trainer.network
        if history.evaluated_step == self.trainer.done.steps:
            return
        self._read_losses()
        history.close_point()
        # Each process has running statistics of its own share.
        tensors = network.tensors()
        statistics = [name for name, each in network.graph.parameters.items() if each.statistic]
        self.process_group.broadcast(tensors[name] for name in statistics)
        scores = None
        if ensemble := self.state.ensemble:
            with self.trainer.averaged():
                scores = ensemble.validate(network, self.splits.train, self.trainer.done.steps, self.process_group)
        elif self.splits.validation is not None:
            with self.trainer.averaged():
                self.items.update_vectors()
                scores = score(
                    network,
                    self.splits.validation,
                    self.options,
                    self.process_group,
                    stop=lambda: bool(self._signal.received),
                )
            self._stop_if_asked()
        evaluation = Evaluation(epoch, self.trainer.done.steps, history.recent_loss(), scores)
        history.evaluations.append(evaluation)
        if self.monitor.best(history.evaluations) is evaluation and self.state.best:
            with self.trainer.averaged():
                for name, best in self.state.best.items():
                    best.copy_(tensors[name].detach())
        self.display.show_evaluation(evaluation, self.length.epochs, self.monitor.name)
        self.events.write(history)
        if self.process_group.all_reduce_max(self.on_evaluation(evaluation)):
            self._is_stopped = True
            self.display.say("Stopped by a callback.")

    def _checkpoint_is_due(self) -> bool:
        steps, every = self.trainer.done.steps, self.options.checkpoint_every
        if steps == self._saved_step:
            return False
        if every:
            return steps % every == 0 or not self.state.batches
        if self.state.batches and steps % CURVE_STEPS:
            return False
        wait = max(self._saving_takes / CHECKPOINT_SHARE, CHECKPOINT_SECONDS if self.state.batches else 0)
        return bool(self.process_group.all_reduce_max(time.monotonic() - self._saved_at >= wait))

    def _stop_if_asked(self) -> None:
        if number := self.process_group.all_reduce_max(self._signal.received):
            self._save()
            raise Interrupted(number, self.trainer.done.steps)

    def _save(self) -> None:
        started = time.monotonic()
        self._read_losses()
        require_finite_weights(self.trainer.network, self.trainer.done, self.process_group)
        try:
            self.state.save(self.checkpoint)
        except OSError as error:
            kept = f"The checkpoint of step {self._saved_step:,} is intact." if self.checkpoint.exists() else ""
            message = f"cannot write {self.checkpoint}: {error.strerror}"
            raise PipelineError(Diagnostic(message, notes=(kept,), fix="Make room, then add `--resume`.")) from None
        self.on_checkpoint()
        self.process_group.barrier()
        self._saved_step, self._saved_at = self.trainer.done.steps, time.monotonic()
        self._saving_takes = self._saved_at - started
