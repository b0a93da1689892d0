"""A model's configuration for Triton Inference Server."""

import json

from pipeline.runtime.packed import MERGED_BATCH_ROWS
from pipeline.runtime.signature import Signature, Tensor


def _can_batch(signature: Signature) -> bool:
    """Triton joins and cuts every tensor along its first axis, so that axis must count samples."""
    fields = (*signature.inputs, *signature.outputs)
    return not signature.mixes_rows and all(len(field.tiers) == 1 for field in fields)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _entry(role: str, tensor: Tensor, batched: bool) -> str:
    datatype = "STRING" if tensor.datatype == "BYTES" else tensor.datatype
    dims = list(tensor.shape) if batched else [-1, *tensor.shape]
    shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"  # Triton has no empty dims
    return f"{role} {{ name: {_quoted(tensor.name)} data_type: TYPE_{datatype} {shape} }}"


def triton_config(signature: Signature, name: str) -> str:
    batched = _can_batch(signature)
    lines = [
        f"name: {_quoted(name)}",
        'backend: "onnxruntime"',
        f"max_batch_size: {MERGED_BATCH_ROWS if batched else 0}",
        *(_entry("input", tensor, batched) for tensor in signature.input_tensors.values()),
        *(_entry("output", tensor, batched) for tensor in signature.output_tensors.values()),
        # Left to itself Triton takes any GPU, and a file for the CPU may hold cells that must not run on one.
        f"instance_group {{ kind: {'KIND_GPU' if signature.target == 'cuda' else 'KIND_CPU'} }}",
        *(["dynamic_batching { }"] if batched else []),
    ]
    return "\n".join(lines) + "\n"
