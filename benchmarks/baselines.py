"""Each workload in plain PyTorch, in the fastest form that we found.

`tensors` turns a packed batch into what the module takes. It is not timed, and neither is the move to the device.
`load` copies a spec's weights, so that the two can be shown to compute the same function.
"""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Arrays = Mapping[str, np.ndarray]


def match_our_settings() -> None:
    """Give a baseline's process what ours has: float32 in cuDNN, and an allocator that reuses freed memory."""
    torch.backends.cudnn.allow_tf32 = False
    np.empty(31 << 20, np.uint8)  # once it is freed, glibc keeps smaller blocks and does not map them afresh


class Baseline(nn.Module):
    is_time_major = False  # the first axis of its inputs counts steps, and so varies between batches of one size
    compiles_optimizer = False  # torch has no fused form of it, and it has few enough tensors to trace

    def tensors(self, batch: Arrays) -> tuple[list[Tensor], Tensor]:
        """The inputs and the labels."""
        raise NotImplementedError

    def optimizer(self) -> torch.optim.Optimizer:
        raise NotImplementedError

    def load(self, weights: Mapping[str, Tensor]) -> None:
        raise NotImplementedError

    def scores(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def use_compiler(self, device: str) -> None:
        """Put as much as it can take through `torch.compile`, with CUDA graphs where shapes repeat."""
        mode = "reduce-overhead" if device == "cuda" and not self.is_time_major else None
        self.loss = torch.compile(self.loss, mode=mode)
        self.forward = torch.compile(self.forward, mode=mode)

    def loss(self, inputs: list[Tensor], labels: Tensor) -> Tensor:
        return F.cross_entropy(self.scores(*inputs), labels)

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        """The spec's outputs."""
        return [self.scores(*inputs).softmax(-1)]


def _load_linear(linear: nn.Linear, weight: Tensor, bias: Tensor) -> None:
    linear.load_state_dict({"weight": weight.T, "bias": bias})


def _load_lstm(lstm: nn.LSTM, weights: Mapping[str, Tensor], *names: str) -> None:
    state = {}
    for depth, name in enumerate(names):
        bias = weights[f"{name}.bias"]
        state |= {f"weight_ih_l{depth}": weights[f"{name}.input_weight"].T, f"bias_ih_l{depth}": bias}
        state |= {f"weight_hh_l{depth}": weights[f"{name}.weight"].T, f"bias_hh_l{depth}": bias * 0}
    lstm.load_state_dict(state)


class Towers(Baseline):
    compiles_optimizer = True

    def __init__(self) -> None:
        super().__init__()
        self.left, self.right, self.guess = nn.Linear(60, 256), nn.Linear(80, 256), nn.Linear(512, 2)

    def tensors(self, batch: Arrays) -> tuple[list[Tensor], Tensor]:
        return [torch.tensor(batch["left"]), torch.tensor(batch["right"])], torch.tensor(batch["label"])

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adadelta(self.parameters(), foreach=True)

    def load(self, weights: Mapping[str, Tensor]) -> None:
        for side in ("left", "right"):
            _load_linear(getattr(self, side), weights[f"{side}_tower.weight"], weights[f"{side}_tower.bias"])
        both = torch.cat([weights["guess.weight.left_tower"], weights["guess.weight.right_tower"]])
        _load_linear(self.guess, both, weights["guess.bias"])

    def scores(self, *inputs: Tensor) -> Tensor:
        return self.guess(torch.cat([self.left(inputs[0]).tanh(), self.right(inputs[1]).tanh()], 1))


class Horizons(Baseline):
    """An `nn.LSTM` for each tower. The shared product is taken once, and one loss covers all towers."""

    TOWERS = range(1, 25)

    def __init__(self) -> None:
        super().__init__()
        self.road = nn.Parameter(torch.randn(1, 16))
        self.biases = nn.ParameterList(torch.zeros(16) for _ in self.TOWERS)
        self.lstms = nn.ModuleList(nn.LSTM(16, 16) for _ in self.TOWERS)
        self.guesses = nn.ModuleList(nn.Linear(16, 4) for _ in self.TOWERS)

    def tensors(self, batch: Arrays) -> tuple[list[Tensor], Tensor]:
        labels = np.concatenate([batch[f"level_{tower}"] for tower in self.TOWERS])
        return [torch.tensor(batch["history"])], torch.tensor(labels)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.RMSprop(self.parameters(), foreach=True)

    def load(self, weights: Mapping[str, Tensor]) -> None:
        self.road.data.copy_(weights["road"])
        for tower, bias, lstm, guess in zip(self.TOWERS, self.biases, self.lstms, self.guesses, strict=True):
            bias.data.copy_(weights[f"road_{tower}.bias"])
            _load_lstm(lstm, weights, f"states_{tower}")
            _load_linear(guess, weights[f"guess_{tower}.weight"], weights[f"guess_{tower}.bias"])

    def scores(self, *inputs: Tensor) -> Tensor:
        return torch.cat(self._by_tower(inputs[0]))

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return [each.softmax(-1) for each in self._by_tower(inputs[0])]

    def _by_tower(self, history: Tensor) -> list[Tensor]:
        road = history.T.contiguous().unsqueeze(2) * self.road
        towers = zip(self.biases, self.lstms, self.guesses, strict=True)
        return [guess(lstm((road + bias).tanh())[1][0][0]) for bias, lstm, guess in towers]


def _stacked_lstm_step(
    road: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    write, keep, candidate, show = torch.baddbmm(bias, torch.cat([road.tanh(), hidden], 2), weight).chunk(4, 2)
    cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


class StackedHorizons(Baseline):
    """All towers at once, with a hand-written cell over batched matrix products."""

    compiles_optimizer = True
    tensors, optimizer, TOWERS = Horizons.tensors, Horizons.optimizer, Horizons.TOWERS

    def __init__(self) -> None:
        super().__init__()
        self.road, self.road_bias = nn.Parameter(torch.randn(1, 16)), nn.Parameter(torch.zeros(24, 1, 16))
        self.weight, self.bias = nn.Parameter(torch.randn(24, 32, 64) / 6), nn.Parameter(torch.zeros(24, 1, 64))
        self.guess, self.guess_bias = nn.Parameter(torch.randn(24, 16, 4) / 4), nn.Parameter(torch.zeros(24, 1, 4))
        self.step = _stacked_lstm_step

    def use_compiler(self, device: str) -> None:
        self.step = torch.compile(self.step)  # all 24 steps, unrolled, take minutes to compile

    def load(self, weights: Mapping[str, Tensor]) -> None:
        def stacked(name: str) -> Tensor:
            return torch.stack([torch.atleast_2d(weights[name.format(tower)]) for tower in self.TOWERS])

        names = {"road_bias": "road_{}.bias", "bias": "states_{}.bias"}
        names |= {"guess": "guess_{}.weight", "guess_bias": "guess_{}.bias"}
        weight = torch.cat([stacked("states_{}.input_weight"), stacked("states_{}.weight")], 1)
        self.load_state_dict({"road": weights["road"], "weight": weight} | {a: stacked(b) for a, b in names.items()})

    def scores(self, *inputs: Tensor) -> Tensor:
        hidden = cell = self.road.new_zeros(24, len(inputs[0]), 16)
        for road in inputs[0].T.unsqueeze(2) * self.road:
            hidden, cell = self.step(road + self.road_bias, hidden, cell, self.weight, self.bias)
        return torch.baddbmm(self.guess_bias, hidden, self.guess).flatten(0, 1)

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return list(self.scores(*inputs).softmax(-1).chunk(24))


class Clicks(Baseline):
    """It needs the same count of ids in every row, so that each input is a matrix. The spec takes any counts."""

    def __init__(self, width: int = 1_000_000) -> None:
        super().__init__()
        self.width = width
        self.vectors = nn.Embedding(width + 14, 16, sparse=True)
        self.linear = nn.Embedding(width + 14, 1, sparse=True)
        self.bias = nn.Parameter(torch.zeros(1))

    def tensors(self, batch: Arrays) -> tuple[list[Tensor], Tensor]:
        ids = [torch.tensor(batch[f"{name}.ids"]).view(len(batch["label"]), -1) for name in ("words", "day", "slot")]
        return ids, torch.tensor(batch["label"]).float().unsqueeze(1)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adagrad(self.parameters())

    def load(self, weights: Mapping[str, Tensor]) -> None:
        names = {"vectors.weight": "pairs.weight", "linear.weight": "linear.weight", "bias": "linear.bias"}
        self.load_state_dict({own: weights[theirs] for own, theirs in names.items()})

    def scores(self, *inputs: Tensor) -> Tensor:
        ids = torch.cat([inputs[0], inputs[1] + self.width, inputs[2] + (self.width + 7)], 1)
        return self.combine(self.vectors(ids), self.linear(ids))

    def combine(self, vectors: Tensor, linear: Tensor) -> Tensor:
        total = vectors.sum(1)
        pairs = (total * total - (vectors * vectors).sum(1)).sum(1, keepdim=True) * 0.5
        return pairs + linear.sum(1) + self.bias

    def use_compiler(self, device: str) -> None:
        self.combine = torch.compile(self.combine)  # it cannot make the lookups' sparse gradients

    def loss(self, inputs: list[Tensor], labels: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.scores(*inputs), labels)

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return [self.scores(*inputs).sigmoid()]


class Dcn(Baseline):
    """One table for all fields, with sparse gradients. The dense weights get torch's fused AdaGrad."""

    FIELDS = 26

    def __init__(self) -> None:
        super().__init__()
        width = self.FIELDS * 16 + 13
        self.vectors = nn.Embedding(1_000_000, 16, sparse=True)
        nn.init.normal_(self.vectors.weight, std=0.02)
        self.cross = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.hidden, self.deep, self.guess = nn.Linear(width, 256), nn.Linear(256, 128), nn.Linear(128, 1)

    def tensors(self, batch: Arrays) -> tuple[list[Tensor], Tensor]:
        inputs = [torch.tensor(batch["fields"]).view(-1, self.FIELDS), torch.tensor(batch["numbers"])]
        return inputs, torch.tensor(batch["label"]).float().unsqueeze(1)

    def optimizer(self) -> torch.optim.Optimizer:
        table, *dense = self.parameters()
        is_on_cpu = table.device.type == "cpu"
        return torch.optim.Adagrad([{"params": [table], "foreach": False}, {"params": dense, "fused": is_on_cpu}])

    def load(self, weights: Mapping[str, Tensor]) -> None:
        self.vectors.weight.data.copy_(weights["vectors.weight"])
        layers = {f"crossed.linear_{number}": each for number, each in enumerate(self.cross, 1)}
        for name, linear in (layers | {"hidden": self.hidden, "deep": self.deep, "guess": self.guess}).items():
            _load_linear(linear, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def scores(self, *inputs: Tensor) -> Tensor:
        return self.combine(self.vectors(inputs[0]), inputs[1])

    def combine(self, vectors: Tensor, numbers: Tensor) -> Tensor:
        first = x = torch.cat([vectors.flatten(1), numbers], 1)
        for linear in self.cross:
            x = torch.addcmul(x, first, linear(x))
        return self.guess(self.deep(self.hidden(x).relu()).relu())

    use_compiler, loss, forward = Clicks.use_compiler, Clicks.loss, Clicks.forward


class Text(Baseline):
    """Padded to the batch's longest: on the CPU that is faster than a `PackedSequence`, which oneDNN does not run."""

    is_time_major = True

    def __init__(self) -> None:
        super().__init__()
        self.vectors, self.lstm, self.guess = nn.Embedding(30_000, 128), nn.LSTM(128, 256, 2), nn.Linear(256, 2)

    def tensors(self, batch: Arrays) -> tuple[list[Tensor], Tensor]:
        lengths = torch.tensor(batch["words.lengths"])
        padded = nn.utils.rnn.pad_sequence(list(torch.tensor(batch["words"]).split(lengths.tolist())))
        return [padded, lengths], torch.tensor(batch["label"])

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), fused=True)

    def load(self, weights: Mapping[str, Tensor]) -> None:
        self.vectors.load_state_dict({"weight": weights["vectors.weight"]})
        _load_lstm(self.lstm, weights, "first", "second")
        _load_linear(self.guess, weights["guess.weight"], weights["guess.bias"])

    def scores(self, *inputs: Tensor) -> Tensor:
        words, lengths = inputs
        states = self.lstm(self.vectors(words))[0]
        return self.guess(states.gather(0, (lengths - 1).view(1, -1, 1).expand(1, -1, 256))[0])


class SplitText(Text):
    """A ragged batch, sorted by length and cut into four parts that are padded apart."""

    def tensors(self, batch: Arrays) -> tuple[list[Tensor], Tensor]:
        lengths = torch.tensor(batch["words.lengths"])
        texts, order = torch.tensor(batch["words"]).split(lengths.tolist()), lengths.argsort()
        inputs = [order.argsort()]
        for part in order.chunk(4):
            inputs += [nn.utils.rnn.pad_sequence([texts[row] for row in part]), lengths[part]]
        return inputs, torch.tensor(batch["label"])

    def scores(self, *inputs: Tensor) -> Tensor:
        places, padded, lengths = inputs[0], inputs[1::2], inputs[2::2]
        return torch.cat([Text.scores(self, *part) for part in zip(padded, lengths, strict=True)])[places]


class PackedText(Text):
    """A ragged batch as a `PackedSequence`, which cuDNN runs without padding."""

    def tensors(self, batch: Arrays) -> tuple[list[Tensor], Tensor]:
        texts = torch.tensor(batch["words"]).split(batch["words.lengths"].tolist())
        return [nn.utils.rnn.pack_sequence(list(texts), enforce_sorted=False)], torch.tensor(batch["label"])

    def scores(self, *inputs: Tensor) -> Tensor:
        (words,) = inputs
        _, (last, _) = self.lstm(words._replace(data=self.vectors(words.data)))
        return self.guess(last[-1])


class EncoderBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(128), nn.LayerNorm(128)
        self.attended, self.output = nn.Linear(128, 3 * 128), nn.Linear(128, 128)
        self.wide, self.narrow = nn.Linear(128, 512), nn.Linear(512, 128)

    def load(self, weights: Mapping[str, Tensor], block: str) -> None:
        for name in ("norm1", "norm2"):
            getattr(self, name).load_state_dict({key: weights[f"{block}.{name}.{key}"] for key in ("weight", "bias")})
        for name in ("attended", "wide", "narrow"):
            _load_linear(getattr(self, name), weights[f"{block}.{name}.weight"], weights[f"{block}.{name}.bias"])
        _load_linear(self.output, weights[f"{block}.attended.output_weight"], weights[f"{block}.attended.output_bias"])

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.attended(self.norm1(x)).view(-1, 100, 3, 4, 32).permute(2, 0, 3, 1, 4).unbind()
        x = x + self.output(F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2))
        return x + self.narrow(F.gelu(self.wide(self.norm2(x))))


class Transformer(Baseline):
    """It needs texts of one length, and so has no mask. The spec takes any lengths."""

    def __init__(self) -> None:
        super().__init__()
        self.vectors, self.positions = nn.Embedding(8000, 128), nn.Parameter(torch.zeros(100, 128))
        self.first, self.second, self.guess = EncoderBlock(), EncoderBlock(), nn.Linear(128, 2)

    def tensors(self, batch: Arrays) -> tuple[list[Tensor], Tensor]:
        return [torch.tensor(batch["words"]).view(-1, 100)], torch.tensor(batch["label"])

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), fused=True)

    def load(self, weights: Mapping[str, Tensor]) -> None:
        self.vectors.load_state_dict({"weight": weights["vectors.weight"]})
        self.positions.data.copy_(weights["placed.weight"])
        self.first.load(weights, "first")
        self.second.load(weights, "second")
        _load_linear(self.guess, weights["guess.weight"], weights["guess.bias"])

    def scores(self, *inputs: Tensor) -> Tensor:
        return self.guess(self.second(self.first(self.vectors(inputs[0]) + self.positions)).mean(1))
