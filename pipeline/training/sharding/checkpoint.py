"""A checkpoint's sharded tensors, through `torch.distributed.checkpoint`: a safetensors file for each process."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard

from pipeline.store.weights import write_tensors
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.training.distributed import ProcessGroup


class _ShardWriter(dcp.HuggingFaceStorageWriter):
    """Writes a process's shards as safetensors, which unlike the default format hold no pickle.

    torch's own `write_data` would copy all shards in memory first.
    """

    def __init__(self, folder: Path, rank: int) -> None:
        super().__init__(str(folder), save_distributed=True)
        self.file = folder / f"{rank}.safetensors"

    def write_data(self, plan: dcp.SavePlan, planner: Any) -> torch.futures.Future:
        arrays = {item.index.fqn: planner.resolve_data(item).cpu().numpy() for item in plan.items}
        offsets = {item.index.fqn: {"saved_offsets": item.index.offset} for item in plan.items}
        write_tensors(self.file, arrays, {"DCP_SHARDING_INFO": json.dumps(offsets)})
        done: torch.futures.Future = torch.futures.Future()
        done.set_result([])
        return done


def as_dtensor(shard: Tensor, whole_rows: int, process_group: ProcessGroup) -> Tensor:
    """The whole tensor, as a DTensor that shares this shard's memory."""
    assert process_group.group
    mesh = DeviceMesh.from_group(process_group.group, shard.device.type)
    whole = torch.empty(whole_rows, *shard.shape[1:], device="meta")
    return DTensor.from_local(shard, mesh, [Shard(0)], shape=whole.shape, stride=whole.stride())


def save_shards(folder: Path, tensors: Mapping[str, Tensor], process_group: ProcessGroup) -> None:
    """Write each process's part of these DTensors. If one cannot write its file, all raise its error."""
    writer = _ShardWriter(folder, process_group.rank)
    try:
        dcp.save(dict(tensors), storage_writer=writer, process_group=process_group.waiting_group)
    except dcp.CheckpointException as error:
        cause, _ = next(iter(error.failures.values()))
        raise cause from None


def load_shards(folder: Path, files: int, tensors: Mapping[str, Tensor]) -> None:
    """Fill DTensors or whole tensors, whatever the number of processes that wrote them."""
    fix = "Start again with `--overwrite` in place of `--resume`."
    for rank in range(files):
        if not (path := folder / f"{rank}.safetensors").is_file():
            raise PipelineError(Diagnostic(f"the checkpoint is not whole: {path} is missing", fix=fix))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")  # each process reads on its own
            dcp.load(dict(tensors), storage_reader=dcp.HuggingFaceStorageReader(str(folder)), no_dist=True)
    except dcp.CheckpointException as error:
        cause, _ = next(iter(error.failures.values()))
        raise PipelineError(Diagnostic(f"{folder} is damaged: {cause}", fix=fix)) from None
