"""The update rules, against torch's optimisers and against each other."""

import numpy as np
import pytest
import torch

from pipeline.backends.torch.module import Network
from pipeline.backends.torch.operators.adagrad import adagrad_rows
from pipeline.compiler.checker import check
from pipeline.compiler.spec import parse_spec
from pipeline.training import Trainer
from tests.support.rows import pack, random_rows

SPEC = """
inputs:
  x: {type: dense, size: 5}
  bag: {type: sparse, size: 40}
  word: {type: ids, size: 40}
  label: {type: ids, size: 3}
layers:
  vector: {op: embedding, input: word, size: 4, weight: {name: table}}
  bagged: {op: fc, input: bag, size: 4, weight: {name: bags}}
  hidden: {op: fc, input: [x, vector, bagged], size: 8, act: tanh}
  guess: {op: fc, input: hidden, size: 3, act: softmax}
  cost: {op: cross_entropy, input: guess, label: label}
"""
LAZY = ["layers.vector.weight.update=lazy", "layers.bagged.weight.update=lazy"]
RULES = ["sgd", "adagrad", "rmsprop", "adadelta", "adam", "adamw", "adamax"]


def trainer_of(*overrides, **options):
    spec = parse_spec(SPEC, overrides)
    return Trainer(check(spec), spec.train, **options)


def batches(graph, count=6, size=8):
    rng = np.random.default_rng(0)
    return [pack(graph.inputs, random_rows(graph, size, rng)) for _ in range(count)]


def trained(trainer):
    for batch in batches(trainer.network.graph):
        trainer.step(batch, 8)
    return trainer.network.arrays()


def assert_same(got, want, tolerance=2e-6):
    for name in want:
        np.testing.assert_allclose(got[name], want[name], atol=tolerance, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        ("sgd", "SGD", {}),
        ("adagrad", "Adagrad", {}),
        ("rmsprop", "RMSprop", {}),
        ("adadelta", "Adadelta", {}),
        ("adam", "Adam", {}),
        ("adamw", "AdamW", {}),
        ("adamax", "Adamax", {}),
        ("{name: sgd, momentum: 0.9, l2: 0.1}", "SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("{name: sgd, momentum: 0.9, nesterov: true}", "SGD", {"momentum": 0.9, "nesterov": True}),
        ("{name: adagrad, l2: 0.1}", "Adagrad", {"weight_decay": 0.1}),
        ("{name: rmsprop, centered: true, momentum: 0.5}", "RMSprop", {"centered": True, "momentum": 0.5}),
        ("{name: adadelta, l2: 0.1, rho: 0.5}", "Adadelta", {"weight_decay": 0.1, "rho": 0.5}),
        ("{name: adam, l2: 0.1, betas: [0.5, 0.9]}", "Adam", {"weight_decay": 0.1, "betas": (0.5, 0.9)}),
        ("{name: adamw, l2: 2}", "AdamW", {"weight_decay": 2}),
        ("{name: adamax, l2: 0.1}", "Adamax", {"weight_decay": 0.1}),
        ("{name: sgd, learning_rate: 1, clip_norm: 0.1}", "SGD", {"lr": 1}),
    ],
)  # fmt: skip
def test_native_rules_are_torchs_and_the_extended_optimizer_agrees(ours, theirs, options, monkeypatch):
    trainer = trainer_of(f"train.optimizer={ours}")
    network = Network(trainer.network.graph)
    optimizer = getattr(torch.optim, theirs)(network.parameters(), **options)
    for batch in batches(network.graph):
        optimizer.zero_grad()
        (network.loss(batch) / 8).backward()
        if "clip_norm" in ours:
            torch.nn.utils.clip_grad_norm_(network.parameters(), 0.1)
        optimizer.step()
    assert_same(trained(trainer), network.arrays(), 1e-5)
    assert type(trainer.optimizers.native) is type(optimizer) and trainer.optimizers.extended is None

    monkeypatch.setattr("pipeline.training.optim.optimizers._torch_supports", lambda *_: False)
    assert_same(trained(trainer_of(f"train.optimizer={ours}")), network.arrays(), 1e-5)


def test_a_gradient_within_the_norm_limit_is_left_alone():
    limited = trainer_of("train.optimizer={name: sgd, clip_norm: 1000}")
    assert_same(trained(limited), trained(trainer_of("train.optimizer=sgd")), 1e-6)


def test_gradients_reach_the_hooks_of_registered_parameters():
    trainer, seen = trainer_of(*LAZY), []
    for param in trainer.network.parameters():
        param.register_post_accumulate_grad_hook(seen.append)
    trainer.step(batches(trainer.network.graph, 1)[0], 8)
    assert sorted(map(id, seen)) == sorted(map(id, trainer.network.parameters()))


@pytest.mark.parametrize("options", ["formula: torch", "formula: classic", "formula: classic, l1: 0.2, l2: 0.5"])
def test_the_adagrad_kernel_agrees_with_torch_operations(options, monkeypatch):
    monkeypatch.setattr("pipeline.training.optim.extended.KERNEL_ENTRIES", 0)
    optimizer = f"train.optimizer={{name: adagrad, epsilon: 0.01, {options}}}"
    kernel, plain = (trainer_of(optimizer, *LAZY, optimize=each) for each in (True, False))
    for trainer in (kernel, plain):
        trained(trainer)
        trainer.finish_epoch()
    assert_same(kernel.network.arrays(), plain.network.arrays())


def test_the_adagrad_operator_is_registered_properly():
    tensors = torch.randn(5, 2), torch.rand(5, 2), torch.tensor([1, 4]), torch.randn(2, 2)
    torch.library.opcheck(adagrad_rows, (*tensors, torch.tensor([1, 3]), [0.1, 0.0, 1e-10, 0.1, 0.1]))


def test_a_compiled_step_agrees_with_an_eager_one(monkeypatch):
    compiled, compile = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda step, **_: compiled.append(step) or compile(step, backend="aot_eager"))
    assert_same(trained(trainer_of("train.compile=true")), trained(trainer_of()), 1e-5)
    assert compiled


@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_only_tf32_lets_the_backward_pass_use_tf32(precision):
    trainer, seen = trainer_of(f"train.precision={precision}", device="meta"), set()
    flags = torch.backends.cuda.matmul, torch.backends.cudnn
    next(trainer.network.parameters()).register_hook(lambda _: seen.update(each.allow_tf32 for each in flags))
    trainer.step(batches(trainer.network.graph, 1)[0], 8)
    assert seen == {precision == "tf32"}


@pytest.mark.parametrize("rule", ["sgd", "adagrad", "{name: adagrad, formula: classic, clip: 0.01, clip_norm: 0.2}"])
def test_large_tables_step_by_row_where_that_is_exact(rule, monkeypatch):
    monkeypatch.setattr("pipeline.training.optim.optimizers.LARGE", 100)
    by_row, whole = (trainer_of(f"train.optimizer={rule}", optimize=each) for each in (True, False))
    assert by_row.network.sparse_gradients == {"table", "bags"} and not whole.network.sparse_gradients
    assert_same(trained(by_row), trained(whole))


@pytest.mark.parametrize("rule", ["adam", "{name: sgd, momentum: 0.5}", "{name: adagrad, l2: 0.1}"])
def test_tables_step_whole_where_rows_would_differ(rule, monkeypatch):
    monkeypatch.setattr("pipeline.training.optim.optimizers.LARGE", 100)
    assert not trainer_of(f"train.optimizer={rule}").network.sparse_gradients


@pytest.mark.parametrize("formula", ["torch", "classic"])
@pytest.mark.parametrize("rule", RULES)
def test_lazy_updates_move_only_used_rows_and_move_them_as_exact_ones_do(rule, formula):
    optimizer = f"train.optimizer={{name: {rule}, formula: {formula}, l2: 0}}"
    lazy, exact = trainer_of(optimizer, *LAZY), trainer_of(optimizer)
    first, second = batches(lazy.network.graph, 2)
    for trainer in (lazy, exact):
        for _ in range(3):
            trainer.step(first, 8)
    assert_same(lazy.network.arrays(), exact.network.arrays())
    before = lazy.network.arrays()["table"].copy()
    lazy.step(second, 8)
    moved = (lazy.network.arrays()["table"] != before).any(1)
    assert set(np.flatnonzero(moved)) == set(second["word"])


@pytest.mark.parametrize("rule", ["sgd", "adam", "adamw", "adamax"])
def test_an_unused_row_gets_its_decay_at_the_end_of_the_epoch(rule):
    trainer = trainer_of(f"train.optimizer={{name: {rule}, learning_rate: 0.1, l2: 0.5}}", *LAZY)
    (batch,) = batches(trainer.network.graph, 1)
    unused = sorted(set(range(40)) - set(batch["word"]))
    start = trainer.network.arrays()["table"][unused]
    for epoch in (1, 2):
        for _ in range(4):
            trainer.step(batch, 8)
        trainer.finish_epoch()
        np.testing.assert_allclose(trainer.network.arrays()["table"][unused], start / 1.2**epoch, rtol=1e-6)


def test_classic_lazy_rmsprop_counts_steps_for_each_row():
    spec = parse_spec(
        "inputs: {word: {type: ids, size: 2}}\n"
        "layers: {v: {op: embedding, input: word, size: 1, weight: {init: 0, update: lazy}},"
        " cost: {op: sum_loss, input: v}}\n"
        "train: {optimizer: {name: rmsprop, formula: classic, rho: 0.5, epsilon: 0, learning_rate: 1}}"
    )
    trainer = Trainer(check(spec), spec.train)
    for word in (0, 1, 1, 0):
        trainer.step({"word": np.array([word])}, 1)
    # Each gradient is 1. A row's average starts at its first square, and fades with each step that passes it by.
    assert trainer.network.arrays()["v.weight"][:, 0] == pytest.approx([-1 - (0.5**3 + 0.5) ** -0.5, -2])


def test_a_large_table_that_steps_early_is_stepped_whole(monkeypatch):
    monkeypatch.setattr("pipeline.training.optim.optimizers.LARGE", 100)
    trainer = trainer_of("train.optimizer=sgd", "layers.vector.weight.update=early")
    assert trainer.network.sparse_gradients == {"bags"}


def test_frozen_weights_stay():
    trainer = trainer_of("layers.vector.weight.frozen=true", "train.optimizer=adamw")
    start = {name: each.copy() for name, each in trainer.network.arrays().items()}
    assert {name for name, each in trained(trainer).items() if np.array_equal(each, start[name])} == {"table"}


def test_bf16_stays_near_float32_and_keeps_float32_weights():
    half, full = (trained(trainer_of(f"train.precision={each}", "train.optimizer=sgd")) for each in ("bf16", "float32"))
    assert {each.dtype for each in half.values()} == {np.dtype("float32")}
    assert_same(half, full, 1e-4)
    assert not np.array_equal(half["guess.weight"], full["guess.weight"])


@pytest.mark.parametrize("rule", RULES)
def test_a_step_never_reads_from_the_device(rule):
    """A meta tensor has no values, so any wait for one raises, as does a tensor left on the host."""
    options = f"train.optimizer={{name: {rule}, l1: 0.1, l2: 0.1, clip: 1, clip_norm: 1}}"
    trainer = trainer_of(options, "train.average=0.5", LAZY[0], device="meta")
    for batch in batches(trainer.network.graph, 2):
        assert trainer.step(batch, 8).is_meta
    trainer.finish_epoch()
    assert {key for key, each in trainer.state_tensors().items() if not each.is_meta} == {"average_counts"}


@pytest.mark.gpu
@pytest.mark.parametrize("rule", RULES)
def test_a_gpu_step_does_not_wait_and_agrees_with_the_cpu(rule):
    gpu, cpu = (trainer_of(f"train.optimizer={rule}", *LAZY, device=each) for each in ("cuda", "cpu"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in batches(gpu.network.graph):
            gpu.step(batch, 8)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(gpu.network.arrays(), trained(cpu), 1e-3)


@pytest.mark.parametrize("optimize", [False, True])
def test_an_early_weight_passes_the_gradient_back_through_its_new_value(optimize):
    text = """
    inputs: {x: {type: dense, size: 1}, y: {type: dense, size: 1}}
    layers:
      first: {op: affine, input: x, bias: false}
      second: {op: affine, input: first, bias: false, weight: {init: 2, update: early}}
      cost: {op: squared_error, input: second, label: y}
    train: {optimizer: {name: sgd, learning_rate: 0.125, momentum: 0.5}}
    """
    spec = parse_spec(text)
    trainer = Trainer(check(spec), spec.train, optimize=optimize)
    trainer.step({"x": np.ones((1, 1), np.float32), "y": np.zeros((1, 1), np.float32)}, 1)
    # The gradient at the output is 4. `second` goes to 2 - 4/8, and `first` to 1 - 4 * 1.5/8, not 1 - 4 * 2/8.
    assert_same(trainer.network.arrays(), {"second.weight": [1.5], "first.weight": [0.25]})


def test_early_weights_step_from_the_last_to_the_first():
    text = """
    inputs: {x: {type: dense, size: 1}}
    layers:
      a: {op: affine, input: x, bias: false}
      b: {op: affine, input: a, bias: false, weight: {update: early}}
      c: {op: affine, input: b, bias: false, weight: {update: early}}
      cost: {op: sum_loss, input: c}
    train: {optimizer: {name: sgd, learning_rate: 0.5}}
    """
    spec = parse_spec(text)
    trainer = Trainer(check(spec), spec.train)
    trainer.step({"x": np.ones((1, 1), np.float32)}, 1)
    want = {"c.weight": [1 - 0.5], "b.weight": [1 - 0.5 * 0.5], "a.weight": [1 - 0.5 * 0.5 * 0.75]}
    assert_same(trainer.network.arrays(), want)
