"""The files that go beside an export, for whoever is to serve it."""

from pathlib import Path
from typing import Any

import orjson

from pipeline.runtime.answers import to_json, to_rows
from pipeline.runtime.packed import Arrays
from pipeline.runtime.signature import FORMAT, Signature, Tensor


def _tensors(tensors: dict[str, Tensor], arrays: Arrays) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": each.datatype, "shape": arrays[name].shape, "data": list(arrays[name].flat)}
        for name, each in tensors.items()
    ]


def _sample(signature: Signature, feed: Arrays, answer: Arrays) -> dict[str, Any]:
    # A column that is read both as a number and as text is shown as text, which gives both.
    inputs = sorted(signature.inputs, key=lambda field: field.kind in ("category", "text"))
    return {
        "rows": to_rows(inputs, feed),
        "answers": to_rows(signature.outputs, answer),
        "inputs": _tensors(signature.input_tensors, feed),
        "outputs": _tensors(signature.output_tensors, answer),
    }


def write_companions(path: Path, signature: Signature, feed: Arrays, answer: Arrays) -> None:
    """The sample is itself a request, both for `/predict` and for `infer`: each ignores the other's keys."""
    path.with_suffix(".signature.json").write_bytes(orjson.dumps(signature.to_json(), option=orjson.OPT_INDENT_2))
    sample = {"format": FORMAT} | _sample(signature, feed, answer)
    lines = [to_json(key) + b": " + to_json(value) for key, value in sample.items()]
    path.with_suffix(".samples.json").write_bytes(b"{\n" + b",\n".join(lines) + b"\n}\n")
