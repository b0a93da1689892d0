"""The CPU form of `pipeline::recurrent`: lays out the operands of the kernels in `cpu_cells.py`, and runs them."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.backends.torch.kernels import cpu_cells
from pipeline.backends.torch.kernels.launch import launch, place
from pipeline.backends.torch.kernels.matmul import outer_scratch
from pipeline.backends.torch.memory import empty_floats, pooled_floats
from pipeline.backends.torch.operators.recurrent import LANES, LSTM, Operands, cpu_strides, rounded

CACHED_FLOATS = 80_000  # a small cell's task is cut to this size, to stay in the second-level cache
FEWEST_SEQUENCES = 24  # in a task cut for the cache


class _Job:
    """The kernels' operands for a batch: weights padded to whole vectors, and sequences divided among tasks."""

    def __init__(self, operands: Operands) -> None:
        x, input_weight, weight, _, schedule, settings = operands
        self.towers, self.size, columns = weight.shape
        self.inputs = 0 if input_weight is None else input_weight.shape[1]
        self.extra_start = (4 if settings.kind == LSTM else 3) * rounded(self.size)  # among the vectors
        order, lengths, starts = schedule.contiguous()
        sorted_lengths = lengths.numpy()
        steps, sequences = int(sorted_lengths.sum()), len(lengths)
        wanted = self.towers * steps, self.inputs or columns
        if x.shape != wanted or sorted_lengths.min(initial=0) < 0:  # the kernels check no bounds
            raise ValueError(f"the steps of a sequence are {tuple(x.shape)}, but its lengths and type give {wanted}")

        matrices = [weight] if input_weight is None else [input_weight, weight]
        self.matrix = torch.cat([self._padded_matrix(each) for each in matrices], 1)
        size, width = rounded(self.size), rounded(self.inputs)
        state_stride, gate_stride = cpu_strides(self.inputs, self.size)
        shares = math.ceil(torch.get_num_threads() / self.towers)
        if width + size <= cpu_cells.HOIST_ABOVE:
            for_cache = min(steps * (state_stride + gate_stride) // CACHED_FLOATS, sequences // FEWEST_SEQUENCES)
            shares *= max(1, for_cache // shares)
        shares = max(1, min(shares, sequences))
        share_steps = np.bincount(np.arange(sequences) % shares + 1, sorted_lengths, 2).astype(np.int64)
        self.tasks = self.towers * shares if sequences else 0
        self.longest_share = int(share_steps.max())
        self.fields: dict[str, Any] = settings._asdict() | {
            "size": size, "width": width, "inputs": self.inputs or self.matrix.shape[2],
            "tasks": self.tasks, "shares": shares, "sequences": sequences, "steps": steps,
            "order": order, "lengths": lengths, "starts": starts,
            "share_starts": torch.from_numpy(share_steps.cumsum()),
            "state_stride": state_stride, "gate_stride": gate_stride,
            "carry": x.new_empty(self.tasks * (sequences // shares + 1) * 3 * size),
        }  # fmt: skip

    def padded(self, tensor: Tensor) -> Tensor:
        """Each block of `size` columns, padded with zeros to whole vectors."""
        if self.size % LANES == 0:
            return tensor.contiguous()
        return F.pad(tensor.unflatten(-1, (-1, self.size)), (0, -self.size % LANES)).flatten(-2)

    def unpadded(self, tensor: Tensor) -> Tensor:
        if self.size % LANES == 0:
            return tensor
        blocks = tensor.unflatten(-1, (-1, rounded(self.size)))[..., : self.size]
        return blocks.clone(memory_format=torch.contiguous_format).flatten(-2)

    def _padded_matrix(self, matrix: Tensor) -> Tensor:
        missing = -matrix.shape[1] % LANES
        return F.pad(self.padded(matrix), (0, 0, 0, missing)) if missing else self.padded(matrix)

    def vectors(self, bias: Tensor | None, extra: Tensor | None) -> Tensor:
        joined = self.matrix.new_zeros(self.towers, cpu_cells.VECTORS * rounded(self.size))
        for start, given in ((0, bias), (self.extra_start, extra)):
            if given is not None:
                padded = self.padded(given)
                joined[:, start : start + padded.shape[1]] = padded
        return joined

    def run(self, kernel: Any, saved: Tensor, **fields: Any) -> None:
        gates = place(saved) + self.towers * self.fields["steps"] * self.fields["state_stride"]
        launch(kernel, cpu_cells.JOB, **self.fields, **fields, states=saved, gates=gates)


def forward(operands: Operands, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    x, _, _, extra, schedule, settings = operands
    job = _Job(operands)
    size = rounded(job.size)
    saved = pooled_floats(len(x) * sum(cpu_strides(job.inputs, job.size)) + LANES)
    result = x.new_zeros(job.towers * schedule.shape[1], size) if settings.final else empty_floats([len(x), size])
    x = x.contiguous() if job.inputs else job.padded(x)
    panels = job.matrix.unflatten(2, (-1, LANES)).transpose(1, 2).contiguous()  # [towers, columns / 16, depth, 16]
    job.run(cpu_cells.forward, saved, x=x, result=result, panels=panels, vectors=job.vectors(bias, extra))
    return job.unpadded(result), saved


def backward(operands: Operands, gradient: Tensor, saved: Tensor, wants_x: bool) -> tuple[Tensor | None, ...]:
    x, extra, job = operands.x, operands.extra, _Job(operands)
    _, depth, columns = job.matrix.shape
    width, vectors = rounded(job.inputs), job.vectors(None, extra)
    d_x = empty_floats([len(x), job.inputs or columns]) if wants_x else None
    d_matrix, d_vectors = x.new_empty(job.tasks, depth, columns), x.new_zeros(job.tasks, vectors.shape[1])
    scratch_size = job.longest_share * (job.fields["gate_stride"] + width) + outer_scratch(depth) + LANES
    job.run(
        cpu_cells.backward,
        saved,
        result=job.padded(gradient),
        panels=job.matrix.unflatten(1, (-1, LANES)).transpose(2, 3).contiguous(),
        vectors=vectors,
        zeros=x.new_zeros(depth),
        scratch=pooled_floats(min(job.tasks, torch.get_num_threads()) * scratch_size),
        scratch_size=scratch_size,
        x_gradient=0 if d_x is None else d_x,
        weight_gradient=d_matrix,
        vector_gradient=d_vectors,
    )

    def summed(by_task: Tensor) -> Tensor:
        return job.unpadded(by_task.unflatten(0, (job.towers, job.tasks // job.towers)).sum(1))

    extra_columns = 0 if extra is None else extra.shape[1] // job.size * rounded(job.size)
    return (
        d_x if d_x is None or job.inputs else job.unpadded(d_x),
        summed(d_matrix[:, : job.inputs]) if job.inputs else None,
        summed(d_matrix[:, width : width + job.size]),
        summed(d_vectors[:, :columns]),
        None if extra is None else summed(d_vectors[:, job.extra_start : job.extra_start + extra_columns]),
    )
