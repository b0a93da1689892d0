"""`pipeline::crf_log_partition`: the forward-backward algorithm. `ir.chains` gives the layout of the weight."""

from typing import Any

import torch
from torch import Tensor

MOST_TRITON_TAGS = 128  # a program keeps all transitions in registers


@torch.library.custom_op("pipeline::crf_log_partition", mutates_args=(), device_types="cpu")
def crf_log_partition(scores: Tensor, weight: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each sequence's log partition, and its gradients: [steps, tags] and [sequences, tags + 2, tags]."""
    from pipeline.backends.torch.kernels.cpu_crf import forward_backward

    if int(lengths.sum()) != len(scores) or (lengths < 0).any():  # the kernel checks no bounds
        raise ValueError(f"the lengths of a sequence do not add up to its {len(scores)} steps")
    given = scores.detach().double(), lengths.long(), weight.detach().double()
    found = forward_backward(*(each.contiguous().numpy() for each in given))
    return tuple(torch.from_numpy(each).to(scores.dtype) for each in found)  # type: ignore[return-value]


@crf_log_partition.register_kernel("cuda")
def crf_by_triton(scores: Tensor, weight: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    from pipeline.backends.torch.kernels import triton_crf

    totals, d_scores, d_weight = _empty_results(scores, weight, lengths)
    tags, operands = scores.shape[1], (scores.contiguous(), weight.contiguous(), lengths.cumsum(0))
    if len(lengths):
        with torch.cuda.device_of(scores):
            launch = triton_crf.forward_backward[(len(lengths),)]
            launch(*operands, totals, d_scores, d_weight, **triton_crf.settings_for(tags))
    return totals, d_scores, d_weight


def _empty_results(scores: Tensor, weight: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    sequences = lengths.shape[0]
    return scores.new_empty(sequences), scores.new_empty(scores.shape), scores.new_empty(sequences, *weight.shape)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(inputs[2], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, gradient: Tensor, *_: None) -> tuple[Tensor, Tensor, None]:
    lengths, d_scores, d_weight = ctx.saved_tensors
    at_steps = gradient.repeat_interleave(lengths, output_size=d_scores.shape[0])
    return d_scores * at_steps.unsqueeze(1), (d_weight * gradient.view(-1, 1, 1)).sum(0), None


crf_log_partition.register_fake(_empty_results)
crf_log_partition.register_autograd(_backward, setup_context=_save)
