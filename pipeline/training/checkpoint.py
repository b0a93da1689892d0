"""The checkpoint: one file from which a run resumes exactly."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from pipeline.store.folder import require_format
from pipeline.store.history import History
from pipeline.store.weights import write_tensors
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.training.ensemble import CrossValidation
from pipeline.training.schedule import Position
from pipeline.training.trainer import Trainer

FORMAT = 1


@dataclass
class RunState:
    """All that a checkpoint holds."""

    trainer: Trainer
    setup: dict[str, Any]  # all that decides the weights, which must not change while the run goes on
    batches: int = 0  # done in the epoch that is under way
    history: History = field(default_factory=History)
    best: dict[str, torch.Tensor] = field(default_factory=dict)  # on the host; empty unless the best are kept
    ensemble: CrossValidation | None = None

    def tensors(self) -> dict[str, torch.Tensor]:
        best = {f"best/{name}": each for name, each in self.best.items()}
        return self.trainer.state_tensors() | best | (self.ensemble.state_tensors() if self.ensemble else {})

    def save(self, path: Path) -> None:
        metadata = {
            "format": FORMAT,
            "setup": self.setup,
            "done": asdict(self.trainer.done),
            "rate": self.trainer.rate,
            "batches": self.batches,
            "history": self.history.stored(),
        }
        arrays = {key: each.cpu().numpy() for key, each in self.tensors().items()}
        write_tensors(path, arrays, {"pipeline": json.dumps(metadata)})

    def restore(self, path: Path) -> None:
        """The main process reads the file, and broadcasts it."""
        process_group = self.trainer.process_group
        if process_group.is_main:
            require_same_setup(path, self.setup)
        metadata = process_group.broadcast_object(read_metadata(path) if process_group.is_main else None)
        self.trainer.done, self.trainer.rate = Position(**metadata["done"]), metadata["rate"]
        self.trainer.optimizers.set_step_count(self.trainer.done.steps)
        self.batches, self.history = metadata["batches"], History.restored(metadata["history"])
        tensors = self.tensors()
        if process_group.is_main:
            with safe_open(path, "pt") as file:
                for key, tensor in tensors.items():
                    tensor.copy_(file.get_tensor(key))
        process_group.broadcast(tensors.values())


def read_metadata(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "numpy") as file:
            metadata = json.loads((file.metadata() or {}).get("pipeline", "{}"))
    except (SafetensorError, ValueError) as error:
        fix = "Start again with `--overwrite` in place of `--resume`."
        raise PipelineError(Diagnostic(f"{path} is damaged: {error}", fix=fix)) from None
    require_format(metadata, FORMAT, path)
    return metadata


def require_same_setup(path: Path, setup: dict[str, Any]) -> None:
    """Compares the entries that both have: `setup` may be partial, and older checkpoints have fewer."""
    stored, current = read_metadata(path)["setup"], json.loads(json.dumps(setup))
    if changes := [each for key in current if key in stored for each in _changes(stored[key], current[key], key)]:
        fix = "Undo that, or start a new run."
        fix += " Only `data.test`, and `epochs`, `steps`, `checkpoint_every` and `compile` under `train`, may change."
        message = f"cannot resume the run in {path.parent}: it was started otherwise"
        raise PipelineError(Diagnostic(message, notes=tuple(changes[:10]), fix=fix))


def _changes(old: Any, new: Any, key: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _changes(old.get(name), new.get(name), f"{key}.{name}")
    elif old != new:
        was, now = ("not set" if each is None else json.dumps(each)[:100] for each in (old, new))
        yield f"`{key}` was {was}, and is now {now}."
