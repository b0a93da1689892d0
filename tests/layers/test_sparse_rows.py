"""A factorization machine and a linear term over joined sparse inputs, against the formula on dense rows."""

import numpy as np
import pytest

from tests.support.engines import graph_of, on_onnx, on_torch, random_weights

TEXT = """
    some: {op: concat, input: [id, amounts]}
    all: {op: concat, input: [bag, x, some]}
    pairs: {op: factorization_machine, input: all, factors: 3}
    linear: {op: fc, input: all, size: 1, bias: false}
    out: {op: concat, input: [pairs, linear]}
"""
FULL = {"id": 2, "bag": [0, 3, 4, 5], "amounts": [[n, n - 3.5] for n in range(9)], "x": [1, -2, 0, 0.5, 3, 1]}
EMPTY = {"id": 5, "bag": [], "amounts": [], "x": [0] * 6}
# The exported graph has a way for one row, for equal counts, for padding, and for where that would be mostly waste.
BATCHES = {
    "one": [FULL], "one empty": [EMPTY], "even": [FULL] * 3, "padded": [FULL, EMPTY, FULL],
    "skewed": [*[EMPTY] * 60, FULL],
}  # fmt: skip


def dense(row):
    found = np.zeros(27)
    found[row["bag"]], found[6:12], found[12 + row["id"]] = 1, row["x"], 1
    for place, value in row["amounts"]:
        found[18 + place] = value
    return found


@pytest.mark.parametrize("engine", [on_torch, on_onnx, lambda *given: on_onnx(*given, target="cuda")])
@pytest.mark.parametrize("rows", BATCHES.values(), ids=BATCHES)
def test_values(engine, rows):
    graph = graph_of(TEXT)
    weights = random_weights(graph)
    products = np.triu(weights["pairs.weight"] @ weights["pairs.weight"].T, 1)
    want = [[x @ products @ x, x @ weights["linear.weight"][:, 0]] for x in map(dense, rows)]
    np.testing.assert_allclose(engine(graph, weights)(rows)["out"], want, rtol=1e-5, atol=1e-5)
