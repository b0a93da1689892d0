"""The sidecar files of an export: its signature, and a sample request with its answer."""

from pathlib import Path
from typing import Any

import orjson

from pipeline.runtime.answers import to_json, to_rows
from pipeline.runtime.packed import Arrays
from pipeline.runtime.signature import FORMAT, Signature, Tensor


def _tensors(tensors: dict[str, Tensor], arrays: Arrays, scalars_as_columns: bool) -> list[dict[str, Any]]:
    entries = []
    for name, tensor in tensors.items():
        array = arrays[name][:, None] if scalars_as_columns and not tensor.shape else arrays[name]
        entries.append({"name": name, "datatype": tensor.datatype, "shape": array.shape, "data": list(array.flat)})
    return entries


def _sample(signature: Signature, feed: Arrays, answer: Arrays, scalars_as_columns: bool) -> dict[str, Any]:
    # A column that is read both as a number and as text is shown as text, which gives both.
    inputs = sorted(signature.inputs, key=lambda field: field.kind in ("category", "text"))
    return {
        "rows": to_rows(inputs, feed),
        "answers": to_rows(signature.outputs, answer),
        "inputs": _tensors(signature.input_tensors, feed, scalars_as_columns),
        "outputs": _tensors(signature.output_tensors, answer, scalars_as_columns),
    }


def write_sidecars(
    path: Path, signature: Signature, feed: Arrays, answer: Arrays, scalars_as_columns: bool = False
) -> None:
    """Write the signature, and a sample that is a valid request both for `/predict` and for `infer`.

    With `scalars_as_columns`, a tensor of one value for each row has the shape [rows, 1], as Triton's batching needs.
    """
    path.with_suffix(".signature.json").write_bytes(orjson.dumps(signature.to_json(), option=orjson.OPT_INDENT_2))
    sample = {"format": FORMAT} | _sample(signature, feed, answer, scalars_as_columns)
    lines = [to_json(key) + b": " + to_json(value) for key, value in sample.items()]
    path.with_suffix(".samples.json").write_bytes(b"{\n" + b",\n".join(lines) + b"\n}\n")
