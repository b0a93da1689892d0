"""A model's configuration for Triton Inference Server."""

import json

from pipeline.runtime.packed import MERGED_BATCH_ROWS
from pipeline.runtime.signature import Signature, Tensor


def can_batch(signature: Signature) -> bool:
    """Whether Triton may merge requests. It joins tensors along their first axis, so that must count samples."""
    fields = (*signature.inputs, *signature.outputs)
    return not signature.mixes_rows and all(len(field.tiers) == 1 for field in fields)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _entry(role: str, tensor: Tensor, batched: bool) -> str:
    datatype = "STRING" if tensor.datatype == "BYTES" else tensor.datatype
    dims = list(tensor.shape) if batched else [-1, *tensor.shape]
    shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"  # Triton has no empty dims
    return f"{role} {{ name: {_quoted(tensor.name)} data_type: TYPE_{datatype} {shape} }}"


def triton_config(signature: Signature, name: str, tf32: bool) -> str:
    batched = can_batch(signature)
    lines = [
        f"name: {_quoted(name)}",
        'backend: "onnxruntime"',
        f"max_batch_size: {MERGED_BATCH_ROWS if batched else 0}",
        *(_entry("input", tensor, batched) for tensor in signature.input_tensors.values()),
        *(_entry("output", tensor, batched) for tensor in signature.output_tensors.values()),
    ]
    if signature.target == "cuda":
        provider = f'name: "cuda" parameters {{ key: "use_tf32" value: "{int(tf32)}" }}'
        lines.append("instance_group { kind: KIND_GPU }")
        lines.append("optimization { execution_accelerators { gpu_execution_accelerator { " + provider + " } } }")
    else:  # by default Triton takes any GPU, and a file for the CPU may hold cells that must not run on one
        lines.append("instance_group { kind: KIND_CPU }")
    if batched:
        lines.append("dynamic_batching { }")
    return "\n".join(lines) + "\n"
