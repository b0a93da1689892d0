"""Each way in which an exported graph sums packed rows, against numpy."""

import numpy as np
import onnx_ir as ir
import pytest

from pipeline.backends.onnx.model import build_model
from pipeline.compiler.passes import optimized
from tests.support.engines import graph_of, on_onnx, on_torch, random_weights

LENGTHS = {
    "no samples": [], "one": [5], "one empty": [0], "even": [3, 3, 3], "all empty": [0, 0], "padded": [2, 0, 5, 1],
    "scattered": [*[0, 1] * 30, 200], "large": [*range(300)],
}  # fmt: skip


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("how", ["sum", "max"])
@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
def test_pooling(lengths, how, target):
    rng = np.random.default_rng(0)
    samples = [rng.integers(-9, 3, (each, 6)).astype(np.float32) for each in lengths]
    run = on_onnx(graph_of(f"{{op: pool, input: xs, how: {how}}}"), {}, target=target)
    want = [getattr(each, how)(0).tolist() if len(each) else [0] * 6 for each in samples]
    assert np.array(run([{"xs": each.tolist()} for each in samples])["out"]).tolist() == want


def test_a_sample_that_is_not_finite_leaves_the_others_alone():
    rows = [{"xs": [[np.nan] * 6, [np.inf] * 6]}, {"xs": [[1] * 6]}, {"xs": []}, {"xs": [[np.nan] * 6]}]
    found = on_onnx(graph_of("{op: pool, input: xs, how: sum}"), {})(rows)["out"]
    assert np.array(found[1:3]).tolist() == [[1] * 6, [0] * 6]


def operators(text, **options):
    graph = graph_of(text)
    found = ir.from_proto(build_model(graph, random_weights(graph), **options)).graph
    return [each.op_type for each in found], {each.op_type for each in found.all_nodes()}


def test_counts_that_are_known_need_no_branch_and_no_scatter():
    _, found = operators("both: {op: concat, input: [id, flag]}\nout: {op: embedding, input: both, size: 3}")
    assert "ReduceSum" in found and not found & {"If", "ScatterElements"}


def test_tables_of_one_sparse_value_share_a_branch_and_a_gpu_has_none():
    text = "a: {op: embedding, input: bag, size: 3}\nb: {op: fc, input: [a, bag], size: 2}"
    assert operators(text)[0].count("If") == 1
    assert "If" not in operators(text, target="cuda")[1]


def test_towers_share_their_padding():
    towers = "".join(
        f"x{n}: {{op: scale, input: xs, by: {n}}}\nh{n}: {{op: lstm, input: x{n}, size: 2}}\n" for n in range(5)
    )
    found, _ = operators(towers + "out: {op: concat, input: [h0, h1, h2, h3, h4]}")
    assert (found.count("LSTM"), found.count("If")) == (5, 0)


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_a_cell_whose_last_state_alone_is_read_writes_no_steps(cell):
    graph = optimized(graph_of(f"h: {{op: {cell}, input: xs, size: 3}}\nout: {{op: pool, input: h, how: last}}"))
    weights = random_weights(graph)
    (node,) = (each for each in build_model(graph, weights).graph.node if each.op_type == cell.upper())
    assert node.output[0] == ""
    for lengths in ([3], [0], [0, 0], [2, 0, 5, 1], [*range(70)]):
        rows = [{"xs": np.random.default_rng(each).normal(size=(each, 6)).tolist()} for each in lengths]
        got, want = (engine(graph, weights)(rows)["out"] for engine in (on_onnx, on_torch))
        np.testing.assert_allclose(got, want, atol=1e-4)
