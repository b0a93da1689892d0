"""`train.average`: the mean of the weights over recent steps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from pipeline.compiler.schema.optimizer import Average

# No window closes before it has this many steps, unless `max_steps` or the first epoch has fewer.
SHORTEST_WINDOW = 10_000
UNLIMITED = 2**62


class WeightAverage:
    """Keeps the mean over the open window of steps (`average`), and over the window before it (`last_average`)."""

    def __init__(self, options: Average, params: Sequence[Tensor], tables: Sequence[Tensor]) -> None:
        """`tables` are those of `params` that have sparse gradients."""
        self.options = options
        self.state = {
            each: {"average": torch.zeros_like(each), "last_average": torch.zeros_like(each)} for each in params
        }
        for table in tables:
            # How many steps of the open window each row's mean covers.
            self.state[table]["covered"] = table.new_zeros(len(table), 1, dtype=torch.int64)
        longest = options.max_steps or UNLIMITED
        # On the host: steps in the open and the previous window, their limits, and the step that ended the last epoch.
        self.counts = torch.tensor([0, 0, min(SHORTEST_WINDOW, longest), longest, 0])

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Add the weights as they are after this step."""
        count, previous, shortest, longest, _ = self.counts.tolist()
        count += 1
        for param, state in self.state.items():
            mean = state["average"]
            if "covered" in state and param.grad is not None:
                # A row's new value also stands for the steps that skipped it.
                rows = param.grad.coalesce().indices()[0]
                mean[rows] = mean[rows].lerp_(param[rows], 1 - state["covered"][rows] / count)
                state["covered"].index_fill_(0, rows, count)
            else:
                mean.lerp_(param, 1 / count)
        if count >= shortest and count >= min(longest, step * self.options.window):
            self._close_window(count)
            count, previous = 0, count
        self.counts.numpy()[:2] = count, previous

    def _close_window(self, count: int) -> None:
        for param, state in self.state.items():
            state["last_average"].copy_(self._open_mean(param, count))
            if "covered" in state:
                state["covered"].zero_()

    def finish_epoch(self, step: int) -> None:
        _, _, shortest, _, epoch_start = self.counts.tolist()
        longest = self.options.max_steps or step - epoch_start
        self.counts.numpy()[2:] = min(shortest, step), longest, step

    def _open_mean(self, param: Tensor, count: int) -> Tensor:
        state = self.state[param]
        if "covered" not in state:
            return state["average"]
        return state["average"].lerp(param, 1 - state["covered"] / max(count, 1))

    @torch.no_grad()
    def apply(self) -> None:
        """Put the means in place of the weights."""
        count, previous = self.counts[:2].tolist()
        if count + previous:
            for param, state in self.state.items():
                param.copy_(state["last_average"].lerp(self._open_mean(param, count), count / (count + previous)))

    @contextmanager
    def applied(self) -> Iterator[None]:
        originals = {param: param.detach().clone() for param in self.state}
        try:
            self.apply()
            yield
        finally:
            for param, values in originals.items():
                param.detach().copy_(values)
