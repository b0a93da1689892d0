"""The CPU kernels for sparse rows and for a CRF, against plain torch in float64."""

import numpy as np
import pytest
import torch

from pipeline.backends.torch.module import Network
from pipeline.backends.torch.operators.crf import crf_log_partition
from pipeline.backends.torch.operators.sparse import sparse_sums
from pipeline.backends.torch.ops import TorchOps
from pipeline.backends.torch.sparse_gradients import distinct_ids
from pipeline.compiler.checker import check
from pipeline.compiler.spec import parse_spec
from pipeline.training import Trainer
from tests.support.engines import graph_of, random_weights
from tests.support.rows import pack, random_rows

PLAIN = TorchOps(torch.device("cpu"), torch.float64, True)


def assert_same(got, want, leaves):
    torch.testing.assert_close(got.double(), want, atol=1e-5, rtol=1e-5)
    push = torch.randn_like(got)
    for a, b in zip(
        torch.autograd.grad(got, leaves, push), torch.autograd.grad(want, leaves, push.double()), strict=True
    ):
        torch.testing.assert_close(a, b, atol=2e-5 * float(b.abs().max()), rtol=0)


@pytest.mark.parametrize("width", [1, 16, 37])
@pytest.mark.parametrize("valued", [False, True])
def test_sparse_sums(width, valued):
    torch.manual_seed(0)
    table, counts = torch.randn(50, width).mul(0.3).requires_grad_(), torch.tensor([0, 40, 1, 0, 9, 0])
    ids, values = torch.randint(50, [50]), torch.randn(50, requires_grad=True) if valued else None
    got = torch.cat(sparse_sums(table, ids, counts, values), 1)
    want = PLAIN.sparse_moments(ids, counts, values.double() if valued else None, table.double())
    assert_same(got, torch.cat(want, 1), [table, values] if valued else [table])


@pytest.mark.parametrize(("ids", "counts"), [([0, 5], [2]), ([-1, 0], [2]), ([0, 1], [3]), ([0, 1], [3, -1])])
def test_sparse_sums_refuse_what_would_be_read_out_of_bounds(ids, counts):
    with pytest.raises((IndexError, ValueError)):
        sparse_sums(torch.ones(5, 2), torch.tensor(ids), torch.tensor(counts), torch.ones(2))


@pytest.mark.parametrize("spread", [1, 400])
def test_crf_with_small_and_with_huge_transitions(spread):
    torch.manual_seed(0)
    scores, weight = torch.randn(12, 4, requires_grad=True), torch.randn(6, 4).mul(spread).requires_grad_()
    lengths = torch.tensor([0, 9, 1, 0, 2])
    got = crf_log_partition(scores, weight, lengths)[0]
    assert_same(got, PLAIN.log_partition(scores.double(), lengths, weight.double()), [scores, weight])


def test_the_tanh_of_a_large_training_batch():
    x = torch.linspace(-50, 50, 2**15).mul(torch.rand(2**15) ** 8).unsqueeze(1).requires_grad_()
    got = TorchOps(x.device, x.dtype, True, optimize=True).linear(x, torch.ones(1, 1), act="tanh")
    want = x.double().tanh()
    assert not torch.equal(got, x.tanh())
    torch.testing.assert_close(got.double(), want, atol=3e-7, rtol=0)
    assert_same(got, want, [x])


@pytest.mark.parametrize("shape", [[0], [1], [2048], [30, 7]])
def test_distinct_ids_are_torchs(shape):
    ids = torch.randint(300, shape) * 2**30
    torch.testing.assert_close(distinct_ids(ids), tuple(torch.unique(ids, return_inverse=True)))


@pytest.mark.parametrize(
    "layer", ["embedding, input: words, size: 3", "factorization_machine, input: amounts, factors: 2"]
)
@pytest.mark.parametrize(("optimize", "longest"), [(False, 4), (True, 4), (True, 0)])
def test_a_sparse_gradient_is_coalesced_and_equals_the_dense_one(layer, optimize, longest):
    graph = graph_of(f"{{op: {layer}}}")
    batch, gradients = pack(graph.inputs, random_rows(graph, 9, np.random.default_rng(0), 0, longest)), []
    for tables in ({"out.weight"}, set()):
        network = Network(graph, random_weights(graph), optimize=optimize)
        network.sparse_gradients = tables
        gradients += torch.autograd.grad(network(batch)["out"].square().sum(), list(network.parameters()))
    assert gradients[0].is_coalesced()
    torch.testing.assert_close(gradients[0].to_dense(), gradients[1])


@pytest.mark.parametrize("optimizer", ["sgd", "{name: adagrad, epsilon: 1e-3}", "{name: adagrad, formula: classic}"])
def test_a_table_stepped_by_kernels_ends_where_a_dense_one_does(optimizer):
    spec = parse_spec(f"""
        inputs: {{bag: {{type: sparse, size: 200000, values: true}}, label: {{type: ids, size: 2}}}}
        layers:
          pairs: {{op: factorization_machine, input: bag, factors: 20}}
          linear: {{op: fc, input: bag, size: 1}}
          guess: {{op: add, input: [pairs, linear], act: sigmoid}}
          cost: {{op: binary_cross_entropy, input: guess, label: label}}
        train: {{optimizer: {optimizer}}}
    """)
    fast, plain = (Trainer(check(spec), spec.train, optimize=flag) for flag in (True, False))
    assert fast.network.sparse_gradients == {"pairs.weight", "linear.weight"}
    start, rng = plain.network.arrays()["pairs.weight"].copy(), np.random.default_rng(0)
    for _ in range(3):
        counts = rng.integers(0, 30, 300)
        batch = {"bag.counts": counts, "bag.ids": rng.integers(5000, size=counts.sum()) * 40}
        batch |= {"bag.values": rng.normal(size=counts.sum()).astype(np.float32), "label": rng.integers(2, size=300)}
        assert fast.step(batch, 300).item() == pytest.approx(plain.step(batch, 300).item(), rel=1e-5)
    assert not np.array_equal(start, plain.network.arrays()["pairs.weight"])
    for name, array in plain.network.arrays().items():
        np.testing.assert_allclose(fast.network.arrays()[name], array, atol=1e-6)
