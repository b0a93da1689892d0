"""The checkpoint: one file from which a run resumes exactly, and a folder for any tensors that are sharded."""

import json
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from pipeline.store.files import UNFINISHED
from pipeline.store.folder import RunFolder, require_format
from pipeline.store.history import History
from pipeline.store.weights import write_tensors
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.training.ensemble import CrossValidation
from pipeline.training.schedule import Position
from pipeline.training.sharding import sharded_rows
from pipeline.training.trainer import Trainer

FORMAT, SHARDED_FORMAT = 1, 2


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
        """All processes call it. The file names its shards and is written after them, so it is always whole."""
        process_group, sharded = self.trainer.process_group, self._sharded_tensors()
        shards = None
        if sharded:
            from pipeline.training.sharding.checkpoint import save_shards  # slow to import

            name = process_group.broadcast_object(f"step-{self.trainer.done.steps}-{uuid.uuid4().hex[:8]}")
            save_shards(self.shared_folder(path).shards / name, sharded, process_group)
            shards = {"folder": name, "files": process_group.size}
        if process_group.is_main:
            self._write(path, {key: each for key, each in self.tensors().items() if key not in sharded}, shards)
            for folder in RunFolder(path.parent).shards.glob("step-*"):
                if not shards or folder.name != shards["folder"]:
                    shutil.rmtree(folder)

    def _write(self, path: Path, tensors: dict[str, torch.Tensor], shards: dict[str, Any] | None) -> None:
        metadata = {
            "format": SHARDED_FORMAT if shards else FORMAT,
            "shards": shards,
            "setup": self.setup,
            "done": asdict(self.trainer.done),
            "rate": self.trainer.rate,
            "batches": self.batches,
            "history": self.history.stored(),
        }
        arrays = {key: each.cpu().numpy() for key, each in tensors.items()}
        write_tensors(path, arrays, {"pipeline": json.dumps(metadata)})

    def restore(self, path: Path) -> None:
        """Each process reads its rows of the sharded tensors. The main one reads the rest, and broadcasts them."""
        process_group = self.trainer.process_group
        if process_group.is_main:
            require_same_setup(path, self.setup)
        metadata = process_group.broadcast_object(read_metadata(path) if process_group.is_main else None)
        self.trainer.done, self.trainer.rate = Position(**metadata["done"]), metadata["rate"]
        self.trainer.optimizers.set_step_count(self.trainer.done.steps)
        self.batches, self.history = metadata["batches"], History.restored(metadata["history"])
        tensors, sharded = self.tensors(), self._sharded_tensors()
        if sharded:
            path = self.shared_folder(path).checkpoint
        if wanted := tensors | sharded if process_group.is_main else sharded:
            self._read(path, wanted, metadata.get("shards"))
        process_group.broadcast(each for key, each in tensors.items() if key not in sharded)

    def _read(self, path: Path, wanted: dict[str, torch.Tensor], shards: dict[str, Any] | None) -> None:
        """What is sharded now need not be what was sharded when the checkpoint was written."""
        tensors, rows = self.tensors(), self._sharded_rows()
        with safe_open(path, "pt") as file:
            in_shards = wanted.keys() - file.keys() if shards else set()
            for key in wanted.keys() - in_shards:
                tensors[key].copy_(file.get_slice(key)[rows[key]] if key in rows else file.get_tensor(key))
        if shards:
            from pipeline.training.sharding.checkpoint import load_shards

            folder = RunFolder(path.parent).shards / shards["folder"]
            load_shards(folder, shards["files"], {key: wanted[key] for key in in_shards})

    def _sharded_rows(self) -> dict[str, slice]:
        """By key. A sharded weight's state is sharded as it is, but for counters."""
        rows = sharded_rows(self.trainer.network)
        weights = {key: key.partition("/")[2] for key, each in self.tensors().items() if each.ndim} if rows else {}
        return {key: rows[name] for key, name in weights.items() if name in rows}

    def _sharded_tensors(self) -> dict[str, torch.Tensor]:
        """As DTensors."""
        if not (keys := self._sharded_rows()):
            return {}
        from pipeline.training.sharding.checkpoint import as_dtensor

        tensors, parameters = self.tensors(), self.trainer.network.graph.parameters
        whole_rows = {key: parameters[key.partition("/")[2]].shape[0] for key in keys}
        return {key: as_dtensor(tensors[key], whole_rows[key], self.trainer.process_group) for key in keys}

    def shared_folder(self, checkpoint: Path) -> RunFolder:
        """The folder of the main process's checkpoint, which all must see if they are to write their shards there."""
        process_group, probe = self.trainer.process_group, None
        with ExitStack() as cleanup:
            if process_group.is_main:
                probe = cleanup.enter_context(tempfile.TemporaryDirectory(UNFINISHED, ".", checkpoint.parent))
            found = Path(process_group.broadcast_object(probe and Path(probe).absolute()))
            is_seen = process_group.all_gather_object(found.exists())
        if not all(is_seen):
            message = (
                f"`train.shard` needs a run folder that all share, and process {is_seen.index(False)} cannot see it"
            )
            fix = "Give `--out` a folder on a shared disk, at the same path on every machine."
            raise PipelineError(Diagnostic(message, notes=(f"The folder is {found.parent}.",), fix=fix))
        return RunFolder(found.parent)


def read_metadata(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "numpy") as file:
            metadata = json.loads((file.metadata() or {}).get("pipeline", "{}"))
    except (SafetensorError, ValueError) as error:
        fix = "Start again with `--overwrite` in place of `--resume`."
        raise PipelineError(Diagnostic(f"{path} is damaged: {error}", fix=fix)) from None
    require_format(metadata, SHARDED_FORMAT, path)
    return metadata


def require_same_setup(path: Path, setup: dict[str, Any]) -> None:
    """Compares the entries that both have: `setup` may be partial, and older checkpoints have fewer."""
    stored, current = read_metadata(path)["setup"], json.loads(json.dumps(setup))
    if changes := [each for key in current if key in stored for each in _changes(stored[key], current[key], key)]:
        fix = "Undo that, or start a new run. Only `data.test` may change, and under `train`:"
        fix += " `epochs`, `steps`, `checkpoint_every`, `compile` and `shard`."
        message = f"cannot resume the run in {path.parent}: it was started otherwise"
        raise PipelineError(Diagnostic(message, notes=tuple(changes[:10]), fix=fix))


def _changes(old: Any, new: Any, key: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _changes(old.get(name), new.get(name), f"{key}.{name}")
    elif old != new:
        was, now = ("not set" if each is None else json.dumps(each)[:100] for each in (old, new))
        yield f"`{key}` was {was}, and is now {now}."
