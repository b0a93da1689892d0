"""`SequenceOps` on torch."""

from functools import cache
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.backends.torch.control import TorchControlOps
from pipeline.backends.torch.operators.crf import MOST_TRITON_TAGS, crf_log_partition
from pipeline.backends.torch.placement import is_gpu, never_compiled
from pipeline.backends.torch.recurrent import KERNEL_STEPS, SELF_TEST_LENGTHS, TorchRecurrentOps
from pipeline.backends.torch.self_test import gpu_kernels_are_on, passes_self_test, random_operands
from pipeline.ir import chains
from pipeline.ir.ops import Ops
from pipeline.ir.ops.sequences import SequenceOps
from pipeline.ir.segments import to_padded


class TorchSequenceOps(TorchRecurrentOps, TorchControlOps, SequenceOps):
    def log_partition(self, scores: Tensor, lengths: Tensor, weight: Tensor) -> Tensor:
        if self.optimize and not is_gpu(self.device):
            return self.on_device(_cpu_kernel, scores, weight, lengths)
        if self.optimize and self.dtype == torch.float32 and gpu_kernels_are_on(self.device):
            tags = weight.shape[1]
            if tags <= MOST_TRITON_TAGS and _triton_works(tags, self.device):
                return self.on_device(_kernel, scores, weight, lengths)
        return chains.log_partition(cast(Ops, self), scores, lengths, weight)

    def ctc(self, logs: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor, blank: int) -> Tensor:
        # torch's gradient is right only behind a log_softmax, so what that takes out is put back afterwards.
        totals = self.reduce("logsumexp", logs, 1, keep=True)
        padded, _ = to_padded(cast(Ops, self), logs - totals, lengths, time_major=True)
        costs = self.on_device(_ctc, padded, labels, blank, lengths=lengths, label_lengths=label_lengths)
        return costs - self.segment_reduce("sum", self.squeeze(totals, 1), lengths)


def _kernel(scores: Tensor, weight: Tensor, lengths: Tensor) -> Tensor:
    return crf_log_partition(scores.to(weight.dtype), weight, lengths)[0]


def _cpu_kernel(scores: Tensor, weight: Tensor, lengths: Tensor) -> Tensor:
    is_worth_loading = torch.compiler.is_dynamo_compiling() or len(scores) >= KERNEL_STEPS
    return (_kernel if is_worth_loading else _step_by_step)(scores, weight, lengths)


def _step_by_step(scores: Tensor, weight: Tensor, lengths: Tensor) -> Tensor:
    ops = TorchSequenceOps(scores.device, weight.dtype, training=False)
    return ops.log_partition(scores, lengths, weight)


@cache
def _triton_works(tags: int, device: torch.device) -> bool:
    lengths = torch.tensor(SELF_TEST_LENGTHS)
    return passes_self_test(
        "Triton's CRF kernel",
        device,
        random_operands([(sum(SELF_TEST_LENGTHS), tags), (tags + chains.TRANSITIONS, tags)]),
        kernel=lambda scores, weight: _kernel(scores, weight, lengths.to(device)),
        reference=lambda scores, weight: _step_by_step(scores, weight, lengths),
    )


@never_compiled
def _ctc(padded: Tensor, labels: Tensor, blank: int, lengths: Tensor, label_lengths: Tensor) -> Tensor:
    if not len(lengths):  # torch refuses it, and a step network over empty samples leaves none
        return padded.sum((0, 2))
    return F.ctc_loss(padded, labels, lengths, label_lengths, blank, reduction="none", zero_infinity=True)
