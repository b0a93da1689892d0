"""Each pass alone: what it changes in the graph, and that the answers stay torch's."""

from collections import Counter

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import torch

from pipeline.backends.onnx.model import Emitter, build_model
from pipeline.backends.onnx.passes import OPTIONAL, PASSES, run_passes
from pipeline.backends.onnx.passes.fuse_factorization_machine import fuse_factorization_machine
from pipeline.backends.torch.ops import TorchOps
from pipeline.compiler.passes import optimized
from pipeline.ir.ops.control import Iteration
from tests.support.engines import graph_of, on_onnx, on_torch, random_weights
from tests.support.rows import assert_close, random_rows

NAMES = {each.__name__ for each in PASSES}
LSTM = "{op: lstm, input: xs, size: 3}"
SEARCH = """{op: beam_search, word: word, start: 0, end: 1, beam: 2, max_length: 3, memories: {before: state}, layers: {
    state: {op: fc, input: [word, before, x], size: 6, act: tanh},
    seen: {op: attention, input: xs, query: state},
    choice: {op: fc, input: seen, size: 6, act: softmax}}}"""


def joined(inputs):
    return f"both: {{op: concat, input: [{inputs}]}}\nout: {{op: embedding, input: both, size: 3}}"


def case(name, text, fewer=None, more=None, target="cpu", after=()):
    """`fewer` and `more` are operators whose count the pass changes. `after` are passes that make its nodes."""
    return pytest.param(name, text, fewer, more, target, set(after), id=f"{name}-{fewer or more}")


CELLS = ["use_recurrent_operators"]
CASES = [
    case("simplify", "a: {op: pool, input: xs, how: sum}\nout: {op: expand, input: a, like: xs}", "CumSum"),
    case("join_fixed_counts", joined("id, flag"), "ScatterElements"),
    case("sum_without_joining", joined("bag, amounts, id"), "Transpose"),
    case("reduce_fixed_lengths", joined("id, flag"), "ScatterElements", after=["join_fixed_counts"]),
    case("branch_on_lengths", "{op: pool, input: xs, how: max}", more="If"),
    case(
        "merge_sparse_sums",
        "a: {op: embedding, input: bag, size: 3}\nout: {op: fc, input: [a, bag], size: 2}",
        "If",
        after=["branch_on_lengths"],
    ),
    case("score_one_sample_by_pairs", "{op: factorization_machine, input: bag, factors: 3}", more="Gemm"),
    case("use_recurrent_operators", LSTM, "Loop", "LSTM"),
    case("use_recurrent_operators", "{op: gru, input: xs, size: 3, reverse: true}", more="GRU", target="cuda"),
    case("pad_earlier", f"h: {LSTM}\nout: {{op: gru, input: h, size: 2}}", "Where", after=CELLS),
    case(
        "reshape_fixed_lengths",
        "steps: {op: to_sequence, input: x, width: 2}\nout: {op: lstm, input: steps, size: 3}",
        "Where",
        after=CELLS,
    ),
    case("skip_padding_one_sequence", "{op: lstm, input: xs, size: 3, reverse: true}", more="If", after=CELLS),
    case("guard_empty_top_k", SEARCH, more="Size"),
    case("keep_reduced_axes", SEARCH, more="Squeeze", target="cuda"),
    case("pad_integers_by_concat", LSTM, "Pad", target="cuda", after=CELLS),
    case("read_sizes_from_shape", "{op: pool, input: xs, how: sum}", "Unsqueeze"),
    case("hoist_loop_invariants", SEARCH, "CumSum in a body"),
    case("recompute_sizes_in_loops", SEARCH, more="Shape in a body", target="cuda", after=["hoist_loop_invariants"]),
    case("copy_constants_into_subgraphs", SEARCH, more="Constant in a body"),
]
TESTED_ON_NODES = {"gather_before_widening", "guard_negative_axes"}


def counts(graph, weights, target, skip):
    main = ir.from_proto(build_model(graph, weights, target, skip)).graph
    in_bodies = (f"{node.op_type} in a body" for body in main.subgraphs() for node in body)
    return Counter(node.op_type for node in main.all_nodes()) + Counter(in_bodies)


def test_every_pass_has_a_test():
    assert {each.values[0] for each in CASES} | TESTED_ON_NODES | {"lower_composites"} == NAMES


@pytest.mark.parametrize(("name", "text", "fewer", "more", "target", "after"), CASES)
def test_pass(name, text, fewer, more, target, after):
    graph = graph_of(text)
    weights = random_weights(graph)
    fused = fuse_factorization_machine(graph, weights)
    others = NAMES - after - {name, "lower_composites"}
    without, alone = counts(*fused, target, others | {name}), counts(*fused, target, others)
    assert fewer is None or alone[fewer] < without[fewer]
    assert more is None or alone[more] > without[more]
    want = on_torch(graph, weights)
    for skip in (others, {name}):
        got = on_onnx(*fused, target=target, skip=skip)
        for count in (1, 5):
            rows = random_rows(graph, count, np.random.default_rng(count), 0, 4)
            assert_close(got(rows)["out"], want(rows)["out"])


def run(compute, *arrays, target="cpu", skip=()):
    """The result of a function of the ops and some inputs, and the model's nodes."""
    ops, feed = Emitter(target), {f"in{number}": each for number, each in enumerate(arrays)}
    ops.output(compute(ops, *(ops.input(name, x.dtype, [None] * x.ndim) for name, x in feed.items())), "out")
    model = run_passes(ops.model, skip)
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, feed)[0], list(model.graph)


@pytest.mark.parametrize("scale", [None, np.float32([[2], [3], [4]]), np.float32([[2, 3]])])
def test_gather_before_widening(scale):
    table, ids = np.arange(6, dtype=np.int8).reshape(3, 2), np.array([[2, 0], [1, 1]])

    def look_up(ops, ids):
        wide = ops.cast(ops.initializer(table, "table"), "float")
        return ops.lookup(wide if scale is None else wide * ops.initializer(scale, "scale"), ids)

    found, nodes = run(look_up, ids, skip=OPTIONAL - {"gather_before_widening"})
    assert found.tolist() == (table * (1 if scale is None else scale))[ids].tolist()
    assert [node.op_type for node in nodes[:2]] == ["Gather", "Cast"]


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize(
    ("compute", "want"),
    [
        (lambda ops, x: ops.argmax(x), lambda x: x.argmax(-1)),
        (lambda ops, x: ops.reduce("sum", x, -2), lambda x: x.sum(-2)),
        (lambda ops, x: ops.reduce("max", x, -1, keep=True), lambda x: x.max(-1, keepdims=True)),
    ],
)
def test_guard_negative_axes(compute, want, rows):
    x = np.random.default_rng(0).integers(9, size=(rows, 3, 4)).astype(np.float32)
    found, nodes = run(compute, x, skip=OPTIONAL)
    np.testing.assert_array_equal(found, want(x), strict=True)
    assert nodes[-1].op_type == "Reshape"


@pytest.mark.parametrize("shape", [(0, 3), (2, 3), (3,)])
def test_top_k_outside_a_search_is_given_a_row(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    found, nodes = run(lambda ops, x: ops.top_k(x, 2)[1], x)
    np.testing.assert_array_equal(found, np.argsort(-x)[..., :2], strict=True)
    assert next(node for node in nodes if node.op_type == "TopK").inputs[0].producer().op_type == "Pad"


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_integers_are_padded_exactly_for_cuda(axis):
    x = np.arange(6).reshape(2, 3) + 2**60
    found, nodes = run(lambda ops, x: ops.pad(x, 1, 2, axis, value=-7), x, target="cuda")
    assert found.tolist() == np.pad(x, [(0, 0), (1, 2)][:: 1 if axis else -1], constant_values=-7).tolist()
    assert "Pad" not in {node.op_type for node in nodes}


def test_random_numbers_are_neither_merged_nor_hoisted():
    def draws(ops):
        _, [drawn] = ops.while_loop(3, lambda *_: Iteration([], [ops.concat([ops.uniform([4]), ops.uniform([4])])]), [])
        return drawn

    assert len(np.unique(run(draws)[0])) > 20


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
@pytest.mark.parametrize("steps", ["{op: scale, input: xs, by: 2}", "{op: to_sequence, input: x, width: 2}"])
@pytest.mark.parametrize("out", ["{op: scale, input: h, by: 2}", "{op: pool, input: h, how: last}"])
def test_a_cell_takes_a_batch_of_no_rows(cell, steps, out, target):
    graph = optimized(graph_of(f"steps: {steps}\nh: {{op: {cell}, input: steps, size: 3}}\nout: {out}"))
    assert len(on_onnx(graph, random_weights(graph), target=target)([])["out"]) == 0


def test_a_query_that_sees_no_key_gets_zeros_on_both_backends():
    queries, keys, values = np.random.default_rng(0).normal(size=(3, 2, 2, 3, 4)).astype(np.float32)
    mask = np.array([[[1, 1, 0], [0, 0, 0], [0, 0, 1]], [[0, 0, 0]] * 3], bool)[:, None]
    weights = np.exp(queries @ keys.swapaxes(2, 3) * 0.5) * mask
    want = weights / np.maximum(weights.sum(3, keepdims=True), 1e-30) @ values
    assert not want[0, :, 1].any() and not want[1].any()

    def attend(ops, *tensors):
        return ops.attend(*tensors, 0.5, 0.0)

    given = queries, keys, values, mask
    np.testing.assert_allclose(run(attend, *given)[0], want, atol=1e-5)
    np.testing.assert_allclose(
        attend(TorchOps(torch.device("cpu"), torch.float32, False), *map(torch.from_numpy, given)), want, atol=1e-5
    )
