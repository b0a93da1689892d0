"""`data.cache`: fitted encoders and encoded rows, kept under a digest of all that they depend on."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from pipeline.compiler.spec import Spec
from pipeline.data.encoders import Encoders
from pipeline.data.splits import SPLITS, files_of
from pipeline.data.spool import Spool
from pipeline.ir.types import Type
from pipeline.store.files import write_json

FORMAT = 4

Encoded = tuple[dict[str, Spool], dict[str, Any]]  # each split's rows, and a report of the pass that JSON can hold


@dataclass(frozen=True)
class Cache:
    folder: Path

    @classmethod
    def of(cls, spec: Spec, encoders: Encoders, *more: object) -> "Cache | None":
        if not spec.data.cache:
            return None
        files = [
            (split, str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns)
            for split in SPLITS
            for path in files_of(spec, split)
        ]
        stored = replace(encoders, profile={}).to_json()  # a profile comes from the rows, and does not change them
        key = json.dumps([FORMAT, files, stored, repr(spec.data.held_out), repr(more)])
        return cls(spec.path(spec.data.cache, "data", "cache") / hashlib.sha256(key.encode()).hexdigest()[:24])

    def encoders(self, fit: Callable[[], Encoders]) -> Encoders:
        """The cached encoders, or else those that `fit` gives."""
        with self._locked():
            with suppress(FileNotFoundError, ValueError):
                return Encoders.from_json(json.loads((self.folder / "encoders.json").read_bytes()))
            encoders = fit()
            write_json(self.folder / "encoders.json", encoders.to_json())
            return encoders

    def rows(self, types: Mapping[str, Type], encode: Callable[[dict[str, Spool]], dict[str, Any]]) -> Encoded:
        """The cached rows if they are whole. Otherwise `encode` fills the spools and gives the report."""
        paths, report_path = {split: self.folder / f"{split}.rows" for split in SPLITS}, self.folder / "report.json"
        with self._locked():
            with suppress(FileNotFoundError, ValueError, EOFError):
                report = json.loads(report_path.read_bytes())
                blocks = {split: np.load(path.with_suffix(".npy")) for split, path in paths.items()}
                spools = {split: Spool(types, path.open("rb"), blocks[split]) for split, path in paths.items()}
                if all(paths[split].stat().st_size == spool.block_bytes.sum() for split, spool in spools.items()):
                    return spools, report
            for path in (report_path, *paths.values()):
                path.unlink(missing_ok=True)  # a run that is still reading them keeps its own
            spools = {split: Spool(types, path.open("w+b")) for split, path in paths.items()}
            report = encode(spools)
            for split, spool in spools.items():
                os.fsync(spool.file.fileno())
                np.save(paths[split].with_suffix(".npy"), spool.blocks)
            write_json(report_path, report)  # last, so that it vouches for the rest
            return spools, report

    def _locked(self) -> FileLock:
        """Of several processes, one does the work, and the others wait for it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "lock")
