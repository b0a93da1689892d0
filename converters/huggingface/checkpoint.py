"""A checkpoint's files, in a folder or on the hub, and its tensors."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

import ml_dtypes  # noqa: F401  # gives numpy the bfloat16 that safetensors asks for by name
import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file

from converters.core.notes import ConversionError

WEIGHTS, SHARDS = "model.safetensors", "model.safetensors.index.json"
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}


@dataclass(frozen=True)
class Checkpoint:
    """A folder of a checkpoint. From the hub, weights are downloaded only when they are asked for."""

    source: str  # as the user gave it
    root: Path
    revision: str | None = None  # the commit, if it is on the hub
    subfolder: str = ""

    @classmethod
    def open(cls, source: str) -> "Checkpoint":
        """Open a folder, or a model on the hub by its name."""
        folder = Path(source).expanduser()
        if folder.is_file():
            raise ConversionError(f"{source} is a file", "Give the folder that holds config.json.")
        if folder.is_dir():
            return cls(source, folder)
        snapshot = _download(source, ["*.json", "*vocab.txt", "*merges.txt"])
        return cls(source, snapshot, snapshot.name)

    def within(self, subfolder: str) -> "Checkpoint":
        return replace(self, subfolder=subfolder)

    def find(self, name: str) -> Path | None:
        relative = PurePosixPath(self.subfolder, name)
        if relative.is_absolute() or ".." in relative.parts:
            raise ConversionError(f"{self.source} names the file {relative}, which is outside it")
        path = self.root / relative
        if self.revision and path.suffix == ".safetensors" and not path.is_file():
            _download(self.source, [str(relative)], self.revision)
        return path if path.is_file() else None

    def require(self, name: str) -> Path:
        if path := self.find(name):
            return path
        raise ConversionError(f"{self.source} has no {PurePosixPath(self.subfolder, name)}")

    def json(self, name: str, default: Any = None) -> Any:
        """A file's content. Without a `default`, it must exist."""
        if not (path := self.require(name) if default is None else self.find(name)):
            return default
        try:
            content = json.loads(path.read_text("utf-8-sig"))
        except ValueError as error:
            raise ConversionError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(content, dict if default is None else type(default)):
            raise ConversionError(f"{path} does not hold what a {name} should")
        return content

    def tensors(self, prefix: str = "") -> "Tensors":
        """Read the weights. `prefix`, which a model with a head puts before its encoder's names, is dropped."""
        if whole := self.find(WEIGHTS):
            paths = [whole]
        elif shards := self.json(SHARDS, {}).get("weight_map"):
            paths = [self.require(name) for name in sorted(set(shards.values()))]
        else:
            fix = "Pickled weights can run code, so they are not read. `save_pretrained` writes them as safetensors."
            raise ConversionError(f"{self.source} has no {PurePosixPath(self.subfolder, WEIGHTS)}", fix)
        found = {}
        for path in paths:
            try:
                stored = load_file(path)
            except (SafetensorError, TypeError, AttributeError) as error:
                raise ConversionError(f"cannot read {path} as safetensors weights: {error}") from None
            for name, array in stored.items():
                module, dot, role = name.removeprefix(prefix).rpartition(".")
                found[module + dot + _OLD_NAMES.get(role, role)] = array
        return Tensors(found)


def _download(name: str, patterns: list[str], revision: str | None = None) -> Path:
    """Download the files that match into the hub's cache, and return their folder."""
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except (OSError, errors.HfHubHTTPError, errors.HFValidationError) as error:
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        fix = "Check the name and the connection. A private or gated model needs `hf auth login`."
        raise ConversionError(f"there is no folder {name}, and the hub did not give that model", reason, fix) from None


class Tensors:
    """A checkpoint's tensors. Each is taken once, so that what is left over is known."""

    def __init__(self, stored: dict[str, np.ndarray]) -> None:
        self.left = stored

    def take(self, name: str) -> np.ndarray:
        if name not in self.left:
            raise ConversionError(f"the checkpoint has no tensor `{name}`, which its config.json calls for")
        return self.left.pop(name).astype(np.float32, copy=False)

    def linear(self, layer: str, *modules: str, role: str = "") -> dict[str, np.ndarray]:
        """The weight and bias of `nn.Linear` modules, side by side and `[in, out]`, under a layer's names."""
        found = {f"{layer}.{role}weight": np.concatenate([self.take(f"{each}.weight") for each in modules]).T}
        if f"{modules[0]}.bias" in self.left:
            found[f"{layer}.{role}bias"] = np.concatenate([self.take(f"{each}.bias") for each in modules])
        return found

    def norm(self, layer: str, module: str) -> dict[str, np.ndarray]:
        return {f"{layer}.{role}": self.take(f"{module}.{role}") for role in ("weight", "bias")}

    def left_over(self) -> list[str]:
        """The modules whose weights were not taken. Integer buffers, such as position ids, do not count."""
        weights = (name for name, array in self.left.items() if array.dtype.kind not in "iub")
        return sorted({name.rpartition(".")[0] or name for name in weights})


class CheckpointSettings(BaseModel):
    """A JSON file's keys that affect the result. A value that the converter does not support is refused by name."""

    model_config = ConfigDict(extra="ignore", protected_namespaces=(), defer_build=True)

    @classmethod
    def read(cls, content: Mapping[str, Any], file: str) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            key = first["loc"][0]
            if first["type"] == "missing":
                raise ConversionError(f"{file} has no `{key}`") from None
            message = f"{file} has `{key}: {json.dumps(content.get(str(key)))}`, which the converter lacks"
            raise ConversionError(message, first["msg"].replace("Input", "It", 1) + ".") from None
