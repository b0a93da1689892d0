"""The spec that is being written, and what all architectures have in common."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator

from converters.huggingface.checkpoint import CheckpointSettings, Tensors

_ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "gelu_fast": "gelu_tanh", "swish": "silu"}
ActivationName = Annotated[
    Literal["gelu", "relu", "silu", "swish", "tanh", "gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
    AfterValidator(lambda name: _ACTIVATIONS.get(name, name)),
]
Entries = dict[str, dict[str, Any]]


class ModelConfig(CheckpointSettings):
    """The part of config.json that every architecture has."""

    model_type: str
    architectures: list[str] | None = None
    id2label: dict[int, str] | None = None
    problem_type: str | None = None
    quantization_config: None = None
    auto_map: None = None  # the checkpoint's own code

    def is_for(self, task: str) -> bool:
        return any(name.endswith(f"For{task}") for name in self.architectures or ())


@dataclass
class ModelDraft:
    """The sections of the spec, with its weights and the text files that go beside it."""

    tensors: Tensors  # the checkpoint's
    blocks: Entries = field(default_factory=dict)
    inputs: Entries = field(default_factory=dict)
    layers: Entries = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    @property
    def last(self) -> str:
        return next(reversed(self.layers))

    def append(self, name: str, op: str, **options: Any) -> None:
        """Add a layer, which by default reads the one before it."""
        self.layers[name] = layer(op, options.pop("input", None) or self.last, **options)

    def append_linear(self, name: str, module: str, **options: Any) -> None:
        found = self.tensors.linear(name, module)
        self.weights |= found
        bias = None if f"{name}.bias" in found else False
        self.append(name, "fc", size=found[f"{name}.weight"].shape[1], bias=bias, **options)

    def append_classifier(self, module: str, config: ModelConfig) -> None:
        self.append_linear("logits", module)
        labels = config.id2label or {}
        names = [labels.get(id, f"LABEL_{id}") for id in range(self.layers["logits"]["size"])]
        picks_one = len(names) > 1 and config.problem_type in (None, "single_label_classification")
        if not picks_one or all(name == f"LABEL_{id}" for id, name in enumerate(names)):
            return
        if len(set(names)) == len(names) <= 12:
            self.data["classes"] = {"logits": names}
        else:
            self.files["classes.txt"] = "".join(f"{' '.join(name.split()) or id}\n" for id, name in enumerate(names))
            self.data["classes"] = {"logits": "classes.txt"}

    def spec(self) -> dict[str, Any]:
        sections = {"blocks": self.blocks, "inputs": self.inputs, "layers": self.layers, "outputs": [self.last]}
        return {"version": 1, **sections, **({"data": self.data} if self.data else {})}


def layer(op: str, input: str | list[str], **options: Any) -> dict[str, Any]:
    """A layer's entry, without the options that are None."""
    return {"op": op, "input": input} | {key: value for key, value in options.items() if value is not None}


def stack(op: str, first: int, last: int | str, **arguments: Any) -> dict[str, Any]:
    """A loop of the layers `layer_FIRST` to `layer_LAST`, each reading the one before it."""
    return {"for": {"i": f"{first}..{last}"}, "do": {"layer_$i": layer(op, "layer_$(i - 1)", **arguments)}}


def result(name: str) -> dict[str, Any]:
    """An identity layer to end a block with. The last layer takes the use's name, so it should have no weights."""
    return layer("activation", name, act="identity")
