"""The baseline of the forecaster, in plain PyTorch."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.baselines import Arrays, Baseline

WINDOW, HORIZON, KNOWN, SIZE = 56, 14, 23, 32


class FeatureMixing(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.update, self.norm = nn.Linear(width, 2 * SIZE), nn.Linear(2 * SIZE, SIZE), nn.LayerNorm(SIZE)
        self.residual = nn.Identity() if width == SIZE else nn.Linear(width, SIZE)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.residual(x) + self.update(self.hidden(x).relu()))


def over_time(linear: nn.Linear, x: Tensor) -> Tensor:
    """A linear layer over the steps of [batch, steps, size], without the copies of a transpose."""
    return torch.baddbmm(linear.bias[:, None], linear.weight.expand(len(x), -1, -1), x)


class MixerForecaster(Baseline):
    """TSMixer on tensors of [batch, steps, size]."""

    def __init__(self) -> None:
        super().__init__()
        self.context, self.identity, self.head = nn.Linear(1 + KNOWN, 16), nn.Embedding(20, 8), nn.Linear(SIZE, 3)
        self.aligned, self.join = nn.Linear(WINDOW, HORIZON), nn.Linear(2 * SIZE + 8, SIZE)
        self.past, self.future = FeatureMixing(17), FeatureMixing(KNOWN)
        self.across = nn.ModuleList(nn.Linear(HORIZON, HORIZON) for _ in range(2))
        self.norms = nn.ModuleList(nn.LayerNorm(SIZE) for _ in range(2))
        self.features = nn.ModuleList(FeatureMixing(SIZE) for _ in range(2))
        self.register_buffer("levels", torch.tensor([0.1, 0.5, 0.9]))

    def tensors(self, batch: Arrays) -> tuple[list[Tensor], Tensor]:
        steps = {"history": WINDOW, "past": WINDOW, "future": HORIZON, "target": HORIZON}
        *inputs, labels = (torch.tensor(batch[name]).unflatten(1, (count, -1)) for name, count in steps.items())
        return [*inputs, torch.tensor(batch["series"])], labels

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), fused=True)

    def load(self, weights: Mapping[str, Tensor]) -> None:
        def linear(module: nn.Module, name: str) -> None:
            module.load_state_dict({"weight": weights[f"{name}.weight"].T, "bias": weights[f"{name}.bias"]})

        def as_stored(module: nn.Module, name: str) -> None:
            module.load_state_dict({"weight": weights[f"{name}.weight"], "bias": weights[f"{name}.bias"].flatten()})

        def mixing(module: FeatureMixing, name: str) -> None:
            linear(module.hidden, f"{name}.hidden")
            linear(module.update, f"{name}.update")
            as_stored(module.norm, name)
            if isinstance(module.residual, nn.Linear):
                linear(module.residual, f"{name}.residual")

        self.identity.load_state_dict({"weight": weights["identity.weight"]})
        linear(self.context, "context")
        linear(self.join, "mixer.features_0")
        linear(self.head, "scores")
        as_stored(self.aligned, "mixer.aligned")
        mixing(self.past, "mixer.past")
        mixing(self.future, "mixer.future")
        for layer in range(2):
            as_stored(self.across[layer], f"mixer.across_{layer + 1}")
            as_stored(self.norms[layer], f"mixer.time_{layer + 1}")
            mixing(self.features[layer], f"mixer.features_{layer + 1}")

    def scores(self, *inputs: Tensor) -> Tensor:
        """[batch, horizon, 3]: the quantiles."""
        history, past, future, series = inputs
        deviation, mean = torch.std_mean(history, 1, correction=0, keepdim=True)
        scaled = (history - mean) / deviation
        steps = torch.cat([scaled, self.context(torch.cat([scaled, past], 2)).relu()], 2)
        identity = self.identity(series)[:, None].expand(-1, HORIZON, -1)
        x = self.join(torch.cat([self.past(over_time(self.aligned, steps)), self.future(future), identity], 2))
        for across, norm, features in zip(self.across, self.norms, self.features, strict=True):
            x = features(norm(x + over_time(across, x).relu()))
        median, gaps = self.head(x).split([1, 2], 2)
        below, above = F.softplus(gaps).split(1, 2)
        return torch.addcmul(mean, torch.cat([median - below, median, median + above], 2), deviation)

    def loss(self, inputs: list[Tensor], labels: Tensor) -> Tensor:
        excess = self.scores(*inputs) - labels
        return (excess.relu() - excess * self.levels).sum() / len(labels)

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return [self.scores(*inputs).flatten(1)]
