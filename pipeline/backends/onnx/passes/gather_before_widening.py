"""Widens only those rows of an fp16 or int8 table that are read, so that the table stays small in memory too."""

from typing import Any

import numpy as np

from pipeline.backends.onnx.builder import OpCall, Symbol
from pipeline.backends.onnx.ops import OnnxOps
from pipeline.backends.onnx.passes.rewriting import rule

NARROW = (np.float16, np.int8)


@rule("Gather")
def gather_before_widening(ops: OnnxOps, table: Symbol, ids: Symbol, axis: int = 0) -> Symbol | None:
    scale: Any = None
    match table.source:
        case OpCall("Mul", [values, Symbol(array=np.ndarray()) as scale]):
            table = values
    match table.source:
        case OpCall("Cast", [Symbol(array=np.ndarray() as stored) as narrow]) if axis == 0 and stored.dtype in NARROW:
            rows = ops.convert(ops.gather(narrow, ids), table.dtype)
            if scale is None:
                return rows
            if scale.array.ndim == stored.ndim:
                return rows * (ops.gather(scale, ids) if len(scale.array) > 1 else ops.squeeze(scale, 0))
    return None
